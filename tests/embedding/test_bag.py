import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from gofetch.embedding import EmbeddingBag, Stats, TableError, _server, save_table

ROWS = 300
WEIGHT = torch.randn(ROWS, 7, generator=torch.Generator().manual_seed(0))
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]

pytestmark = pytest.mark.filterwarnings("ignore:.*get no gradient")


@pytest.fixture(params=["memory", "file"])
def store(request, tmp_path):
    if request.param == "memory":
        return WEIGHT
    save_table(WEIGHT, tmp_path / "table.npy")
    return tmp_path / "table.npy"


def batches(count, seed=0):
    """Skewed indices in bags of which some are empty, as is the first batch."""
    generator = torch.Generator().manual_seed(seed)
    for at in range(count):
        lengths = torch.randint(9 if at else 1, (1 + at % 13,), generator=generator)
        indices = (torch.rand(int(lengths.sum()), generator=generator) ** 3 * ROWS).long()
        yield indices, lengths.cumsum(0) - lengths


def check(bag, count=10, seed=0):
    for indices, offsets in batches(count, seed):
        assert torch.equal(bag(indices, offsets), nn.functional.embedding_bag(indices, WEIGHT, offsets))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", ["sum", "mean", "max", "weighted"])
@pytest.mark.parametrize(("policy", "rows"), [("lru", 1), ("s3fifo", 20), ("arc", 40), ("lfu", 9), ("fifo", 10**12)])
def test_outputs_equal_pytorch_bit_for_bit(store, device, mode, policy, rows):
    weighted, mode = mode == "weighted", mode.replace("weighted", "sum")
    theirs = nn.EmbeddingBag.from_pretrained(WEIGHT, mode=mode).to(device)
    ours = EmbeddingBag(store, rows, mode=mode, policy=policy, prefetcher="markov", confidence=0, device=device)
    work = list(batches(40))
    for at, (indices, offsets) in enumerate(work):
        if at % 3:
            ours.prefetch(work[(at + at % 3) % 40][0])
        arguments = (
            indices.to(device),
            offsets.to(device),
            torch.rand(len(indices), device=device) if weighted else None,
        )
        assert torch.equal(ours(*arguments), theirs(*arguments))
    assert ours.stats.prefetched > 0


@pytest.mark.parametrize(
    "options",
    [
        {"include_last_offset": True},
        {"padding_idx": 0},
        {"padding_idx": -1},
        {"max_norm": 1.0},
        {"dtype": torch.bfloat16},
    ],
    ids=str,
)
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_it_stands_in_for_a_module(mode, options):
    theirs = nn.EmbeddingBag(ROWS, 7, mode=mode, **options)
    ours = EmbeddingBag.from_module(copy.deepcopy(theirs), 16)
    tolerance = 1e-5 if "max_norm" in options else 0  # PyTorch rescales its rows in place, again at each use.
    for indices, offsets in list(batches(20))[1:]:
        if theirs.include_last_offset:
            offsets = torch.cat([offsets, torch.tensor([len(indices)])])
        matrix = indices[: len(indices) // 2 * 2].view(-1, 2)
        for arguments in [(indices, offsets), (indices.int(), offsets.int()), (matrix,), (matrix.flip(1)[::2],)]:
            torch.testing.assert_close(ours(*arguments), theirs(*arguments), atol=tolerance, rtol=0)


def test_jagged_input():
    bags = torch.nested.nested_tensor([torch.tensor([1, 2]), torch.tensor([9])], layout=torch.jagged)
    assert torch.equal(EmbeddingBag(WEIGHT, 2)(bags), nn.EmbeddingBag.from_pretrained(WEIGHT)(bags))


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_any_npy_matrix_serves(tmp_path, dtype):
    np.save(tmp_path / "t.npy", WEIGHT.numpy().astype(dtype))
    every_row = torch.arange(ROWS).view(-1, 1)
    assert np.array_equal(EmbeddingBag(tmp_path / "t.npy", 5)(every_row), WEIGHT.numpy().astype(dtype))


def test_announced_batches_wait_for_nothing_and_take_one_call_each(store, monkeypatch):
    bag = EmbeddingBag(store, 4, policy="lru", prefetch_rows=20)
    calls = []
    monkeypatch.setattr(_server.os, "write", lambda *a, write=os.write: calls.append(1) or write(*a))
    work = torch.arange(100).view(10, 2, 5)
    bag.prefetch(work[1])
    for at, batch in enumerate(work):
        if at + 2 < len(work):
            bag.prefetch(work[at + 2])
        bag(batch)
    bag(torch.tensor([[99, 99, 0]]))
    assert bag.stats == Stats(batches=11, indices=103, hits=1, prefetched=90, on_demand=11)
    assert len(calls) == 11


def test_a_refused_batch_leaves_the_table_usable(store):
    bag = EmbeddingBag(store, 8)
    for index in (-1, ROWS, 2**62):
        with pytest.raises(IndexError, match=f"index {index} is out of range for a table of 300 rows"):
            bag(torch.tensor([[1, index]]))
    with pytest.raises(TypeError, match="int32 or int64"):
        bag(torch.tensor([[1.0]]))
    with pytest.raises(ValueError, match="offsets"):
        bag(torch.tensor([1, 2]))
    check(bag)


@pytest.mark.parametrize(
    ("options", "error", "reason"),
    [
        ({"cache_rows": 0}, ValueError, "capacity of 0"),
        ({"weight": WEIGHT[:0]}, ValueError, "not empty"),
        ({"weight": __file__}, ValueError, "not a .npy file"),
        ({"mode": "min"}, ValueError, "mode must be"),
        ({"policy": "opt"}, TableError, "whole trace"),
        ({"model": __file__}, TableError, "not a file from torch.save"),
        ({"prefetcher": "missing.pt"}, TableError, "no such file"),
    ],
)
def test_bad_settings_are_refused_at_once(options, error, reason):
    with pytest.raises(error, match=reason):
        EmbeddingBag(**({"weight": WEIGHT, "cache_rows": 5} | options))


def test_a_truncated_file_is_an_error_and_never_a_wrong_row(tmp_path):
    path = tmp_path / "t.npy"
    save_table(WEIGHT, path)
    bag = EmbeddingBag(path, 5)
    os.truncate(path, 4096 + 100)
    with pytest.warns(RuntimeWarning), pytest.raises(TableError, match="ends before row 3"):
        bag(torch.tensor([[3]]))
    with pytest.raises(ValueError, match="truncated"):
        EmbeddingBag(path, 5)


def test_a_killed_server_is_replaced(store):
    bag = EmbeddingBag(store, 20)
    check(bag)
    bag._cache._latest.rows.server.process.kill()
    with pytest.warns(RuntimeWarning, match="empty cache"):
        check(bag, seed=1)


def test_an_interrupted_lookup_corrupts_nothing(store, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    bag = EmbeddingBag(store, 20)
    with monkeypatch.context() as patch:
        patch.setattr(bag._cache._latest.rows, "_load", interrupt)
        with pytest.raises(KeyboardInterrupt):
            bag(torch.arange(20).view(1, -1))
    check(bag)


@pytest.mark.parametrize("change", [copy.deepcopy, lambda bag: bag.double().float()])
def test_a_table_that_was_copied_or_converted_in_inference_mode_works_outside_it(change):
    with torch.inference_mode():
        bag = change(EmbeddingBag(WEIGHT, 20))
    check(bag)


def test_threads_copies_and_conversions(store):
    bag = EmbeddingBag(store, 20)
    with torch.inference_mode():
        check(bag)
    copies = [bag, bag, copy.copy(bag), copy.deepcopy(bag), pickle.loads(pickle.dumps(bag))]
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(check, copies, [30] * 5, range(5)))
    check(bag.half().float())
    row = bag.double()(torch.tensor([[299]]))
    assert torch.equal(row[0], WEIGHT[299].double())


def test_a_forked_child_gets_a_table_of_its_own(store):
    bag = EmbeddingBag(store, 20).share_memory()
    check(bag)
    child = torch.multiprocessing.get_context("fork").Process(
        target=lambda: (torch.set_num_threads(1), check(bag, 20, 1))
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
    check(bag)


def test_the_server_ends_with_its_table():
    bag = EmbeddingBag(WEIGHT, 5)
    process = bag._cache._latest.rows.server.process
    del bag
    assert process.poll() is not None


@pytest.mark.full
def test_the_example_runs(trainer_environment):
    example = Path(__file__).resolve().parents[2] / "examples" / "dlrm_inference.py"
    environment = trainer_environment | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, example, "--rows", "2000", "--batches", "5"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "5 of 5 batches are identical" in done.stdout
