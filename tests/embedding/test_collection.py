"""Collections and converted models give what PyTorch's tables give."""

import copy
import os
import pickle
import random
import threading
import warnings
from pathlib import Path

import pytest
import torch
from keyed import Jagged
from torch import nn

from gofetch.embedding import EmbeddingBagCollection, Table, TableError, _server, quantize, save_table

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
SHAPES = {"user": (50, 4), "item": (90, 6), "tag": (7, 4)}
OLD, NEW = ({name: torch.randn(shape) for name, shape in SHAPES.items()} for _ in range(2))
EVERY_ROW = {name: torch.arange(rows).view(-1, 1) for name, (rows, _) in SHAPES.items()}


def gives(collection, weights):
    with torch.no_grad():
        return all(torch.equal(rows, weights[name]) for _ in range(2) for name, rows in collection(EVERY_ROW).items())


def bags(draw, rows, count):
    lengths = torch.tensor([draw.randrange(5) for _ in range(count)], dtype=torch.int64)
    return (torch.rand(int(lengths.sum())) ** 3 * rows).long(), lengths


def random_tables(draw, folder):
    """Plain modules, and the same as a collection's tables."""
    plain, tables = {}, {}
    for name in map(str, range(draw.randint(1, 7))):
        rows, width = draw.choice([1, 5, 300]), draw.choice([1, 3, 16, 40])
        dtype = draw.choice([torch.float32] * 4 + [torch.float16, torch.bfloat16, torch.float64])
        options = {
            "mode": draw.choice(["sum", "sum", "mean", "max"]),
            "include_last_offset": draw.random() < 0.5,
            "padding_idx": draw.choice([None] * 6 + [0]),
        }
        weight = torch.randn(rows, width, dtype=dtype)
        plain[name] = nn.EmbeddingBag.from_pretrained(weight, **options)
        save_table(weight, folder / name)
        tables[name] = draw.choice([plain[name], Table(folder / name, **options)])
    return plain, tables


def random_feature(draw, table, device):
    indices, lengths = bags(draw, table.num_embeddings, draw.randint(1, 20))
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])[: None if table.include_last_offset else -1]
    if draw.random() < 0.3:
        indices, offsets = torch.randint(table.num_embeddings, (draw.randint(1, 6), 3)).flip(1), None
    if draw.random() < 0.3:
        indices, offsets = indices.int(), None if offsets is None else offsets.int()
    weighted = table.mode == "sum" and draw.random() < 0.3
    weights = torch.rand(indices.shape, dtype=table.weight.dtype) if weighted else None
    return [None if tensor is None else tensor.to(device) for tensor in (indices, offsets, weights)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(30))
@torch.no_grad()
def test_random_collections_equal_pytorch_bit_for_bit(tmp_path, device, seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    plain, tables = random_tables(draw, tmp_path)
    policy, size = draw.choice(["s3fifo", "lru", "lfu", "arc", "tinylfu", "lirs"]), draw.choice([4500, 9000, 10**9])
    ours = EmbeddingBagCollection(tables, size, policy=policy, prefetcher=draw.choice([None, "markov"]), device=device)
    work = [
        {name: random_feature(draw, table, device) for name, table in plain.items() if draw.random() < 0.9}
        for _ in range(30)
    ]
    for at, batch in enumerate(work):
        if draw.random() < 0.5:
            ours.prefetch(work[(at + 1) % len(work)])
        pooled = ours(batch)
        assert list(pooled) == list(batch)
        for name, feature in batch.items():
            torch.testing.assert_close(pooled[name], plain[name].to(device)(*feature), rtol=0, atol=0)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("options", [{}, {"padding_idx": 0}, {"padding_idx": 1, "max_norm": 99.0}], ids=str)
@torch.no_grad()
def test_a_keyed_jagged_batch(weighted, options):
    features = {"user": ["viewer", "tag"], "item": ["item"], "tag": ["tag"]}
    tables = {name: Table(OLD[name], features=keys, **options) for name, keys in features.items()}
    ours, draw = EmbeddingBagCollection(tables, 600), random.Random(0)
    outputs = [("viewer", "user"), ("tag@user", "user"), ("item", "item"), ("tag@tag", "tag")]
    for _ in range(10):
        given = {key: bags(draw, 7, 5) for key in draw.sample(["tag", "unused", "item", "viewer"], 4)}
        weights = {key: torch.rand(len(indices)) for key, (indices, _) in given.items()}
        batch = Jagged(given, weights if weighted else None)
        ours.prefetch(batch)
        pooled, expected = ours(batch), []
        assert (pooled.keys(), pooled.length_per_key()) == ([name for name, _ in outputs], [4, 4, 6, 4])
        for name, table in outputs:
            indices, lengths = given[key := name.partition("@")[0]]
            bag = nn.EmbeddingBag.from_pretrained(OLD[table], mode="sum", **options)
            expected.append(bag(indices, lengths.cumsum(0) - lengths, weights[key] if weighted else None))
            assert torch.equal(pooled[name], expected[-1])
        assert torch.equal(pooled.values(), torch.cat(expected, 1))


@torch.no_grad()
def test_hundreds_of_tables_take_one_process_one_exchange_and_one_budget(tmp_path, monkeypatch):
    weights = {f"t{n}": torch.randn(100, 1 + n % 5) for n in range(300)}
    torch.save(weights, tmp_path / "all.pt")
    children = Path(f"/proc/self/task/{threading.get_native_id()}/children")
    before, calls = set(children.read_text().split()), []
    ours = EmbeddingBagCollection(dict.fromkeys(weights, tmp_path / "all.pt"), 50_000)
    monkeypatch.setattr(_server.os, "write", lambda *a, write=os.write: calls.append(1) or write(*a))
    for _ in range(3):
        pooled = ours(dict.fromkeys(weights, torch.tensor([[3], [99]])))
    assert all(torch.equal(pooled[name], weight[[3, 99]]) for name, weight in weights.items())
    assert len(calls) == 3 and len(set(children.read_text().split()) - before) == 1
    assert {(stats.batches, stats.on_demand, stats.hits) for stats in ours.stats.values()} == {(3, 2, 4)}
    assert {view.untyped_storage().nbytes() for view in ours.cache._latest.rows._views} == {50_000}


@pytest.mark.parametrize("mode", ["sum", "mean"])
@torch.no_grad()
def test_int8_rows_are_close_to_their_originals_and_equal_to_pytorchs(tmp_path, mode):
    packed = quantize(OLD["item"])
    save_table(packed, tmp_path / "item.npy")
    ours = EmbeddingBagCollection({"a": packed, "b": tmp_path / "item.npy", "c": OLD["item"]}, 500, mode=mode)
    indices = torch.randint(90, (40, 4))
    sums = torch.ops.quantized.embedding_bag_byte_rowwise_offsets(packed, indices.flatten(), torch.arange(0, 160, 4))
    pooled = ours(dict.fromkeys("abc", indices))
    assert torch.equal(pooled["a"], pooled["b"]) and (mode == "mean" or torch.equal(pooled["a"], sums))
    torch.testing.assert_close(pooled["a"], pooled["c"], atol=0.05, rtol=0)
    with pytest.raises(ValueError, match=r"'a': it is quantized; pass the new rows through quantize"):
        ours.swap({"a": OLD["item"]})


ONE = torch.tensor([1])


@pytest.mark.parametrize(
    ("feature", "error", "reason"),
    [
        (torch.tensor([[90]]), IndexError, "index 90 is out of range for a table of 90 rows"),
        (torch.tensor([[1.0]]), TypeError, "indices must be a tensor of int32 or int64"),
        (ONE, ValueError, "the indices must be a matrix"),
        ((ONE, ONE), ValueError, "the first offset must be 0"),
        ((ONE, torch.tensor([0, 2])), ValueError, "offset 2 follows 0, and there are 1 indices"),
        ((ONE, ONE[:0]), ValueError, "1 indices are in no bag"),
        ((ONE, ONE - 1, torch.ones(2)), ValueError, "the weights must be"),
        ([1, 2], TypeError, "indices must be a tensor"),
        (None, TypeError, "a feature is a matrix"),
    ],
)
@torch.no_grad()
def test_a_wrong_feature_names_its_table_and_changes_nothing(feature, error, reason):
    ours = EmbeddingBagCollection(OLD, 10**6)
    with pytest.raises(error, match=f"table 'item': {reason}"):
        ours({"user": ONE.view(1, 1), "item": feature})
    assert ours.stats["user"].batches == 0
    assert gives(ours, OLD) and ours.stats["user"].on_demand == 50


@torch.no_grad()
def test_a_wrong_key_or_size_is_named():
    ours = EmbeddingBagCollection(OLD, 1000)
    with pytest.raises(KeyError, match="no table takes the feature 'usr'; they take item, tag, user"):
        ours({"usr": ONE.view(1, 1)})
    with pytest.raises(KeyError, match="table 'tag': the batch lacks its feature 'tag'"):
        ours(Jagged({"user": (ONE, ONE), "item": (ONE, ONE)}))
    with pytest.raises(ValueError, match="offsets must rise from 0 to at most its 3 indices"):
        ours(Jagged(dict.fromkeys(OLD, (ONE, ONE + 1))))
    with pytest.raises(TableError, match="64 bytes is too small for these tables, which need at least 96"):
        EmbeddingBagCollection(OLD, 64)
    with pytest.raises(ValueError, match="cache_bytes must be a number"):
        EmbeddingBagCollection(OLD, "2GB")
    with pytest.raises(ValueError, match=r"table 'bytes'.*have no scales"):
        EmbeddingBagCollection({"bytes": torch.full((9, 20), 200, dtype=torch.uint8)}, 1000)


def state_of(weights):
    return {f"embedding_bags.{name}.weight": weight for name, weight in weights.items()}


@pytest.mark.parametrize(
    "change", [lambda ours, weights: ours.swap(weights), lambda ours, weights: ours.load_state_dict(state_of(weights))]
)
def test_new_rows_are_taken_all_at_once_or_not_at_all(change):
    ours, seen, done = EmbeddingBagCollection(OLD, 1500).eval(), [], threading.Event()
    with pytest.raises((ValueError, RuntimeError), match=r"tag.*\(7, 3\)"):
        change(ours, NEW | {"tag": NEW["tag"][:, :3]})
    assert gives(ours, OLD)

    def serve():
        while not done.is_set():
            pooled = ours(EVERY_ROW)
            seen.append([all(map(torch.equal, pooled.values(), weights.values())) for weights in (OLD, NEW)])

    with_threads = [threading.Thread(target=serve) for _ in range(2)]
    for thread in with_threads:
        thread.start()
    try:
        for weights in [NEW, OLD] * 4:
            change(ours, weights)
            assert gives(ours, weights)
    finally:
        done.set()
        for thread in with_threads:
            thread.join()
    assert seen and all(map(any, seen))


def test_a_swap_takes_a_checkpoint_and_waits_for_no_pinned_thread(tmp_path):
    torch.save({"step": 3, "state_dict": state_of(NEW)}, tmp_path / "new.pt")
    ours = EmbeddingBagCollection(OLD, 1500)
    with ours.cache.pinned():
        ours.swap(tmp_path / "new.pt")
        assert gives(ours, OLD)
    assert gives(ours, NEW)
    save_table(OLD["tag"], tmp_path / "tag.npy")
    ours.swap({"tag": tmp_path / "tag.npy"})
    assert gives(ours, NEW | {"tag": OLD["tag"]})
    with pytest.raises(KeyError, match="no table 'tags'"):
        ours.swap({"user": OLD["user"], "tags": OLD["tag"]})
    with pytest.raises(ValueError, match="holds one table"):
        ours.swap(tmp_path / "tag.npy")
    assert gives(ours, NEW | {"tag": OLD["tag"]})


def test_checkpoints_copies_and_conversions_keep_every_table(tmp_path):
    save_table(OLD["item"], tmp_path / "item.npy")
    ours = EmbeddingBagCollection(OLD | {"item": tmp_path / "item.npy"}, 1500)
    torch.testing.assert_close(dict(ours.state_dict()), state_of(OLD), rtol=0, atol=0)
    copies = [copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))]
    with pytest.raises(RuntimeError, match=r'Missing key.*"embedding_bags.tag.weight"'):
        ours.load_state_dict(state_of({"user": NEW["user"], "item": NEW["item"]}))
    with pytest.raises(RuntimeError, match=r'Unexpected key.*"embedding_bags.more.weight"'):
        ours.load_state_dict(state_of(NEW | {"more": NEW["tag"]}))
    assert all(gives(each, OLD) for each in copies)
    assert gives(copies[0].bfloat16(), {name: weight.bfloat16() for name, weight in OLD.items()})


def test_training_warns_once_that_the_tables_stay_frozen_and_weights_still_get_gradients():
    ours, weights = EmbeddingBagCollection(OLD, 1500), torch.ones(1, 2, requires_grad=True)
    with pytest.warns(UserWarning, match="get no gradient") as caught:
        pooled = ours({"user": (torch.tensor([[1, 2]]), None, weights)})["user"]
        ours(EVERY_ROW)
    pooled.sum().backward()
    assert len(caught) == 1
    torch.testing.assert_close(weights.grad[0], OLD["user"][1:3].sum(1))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        EmbeddingBagCollection(OLD, 1500).requires_grad_(False)(EVERY_ROW)
        EmbeddingBagCollection(OLD, 1500).eval()(EVERY_ROW)


def test_an_output_can_be_changed_in_place_by_a_layer_that_trains():
    scale = torch.ones(1, requires_grad=True)
    pooled = EmbeddingBagCollection(OLD, 1500).eval()(EVERY_ROW)
    (pooled["user"].mul_(scale).sum() + (pooled["tag"] * scale).sum()).backward()
    torch.testing.assert_close(scale.grad[0], OLD["user"].sum() + OLD["tag"].sum())
