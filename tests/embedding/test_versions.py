"""A table gives the rows of one version, whatever happens to its source, its checkpoints and its copies."""

import copy
import io
import os
import pickle

import numpy as np
import pytest
import torch
from torch import nn

from gofetch.embedding import EmbeddingBag, TableError, save_table
from harness import REPOSITORY

ROWS = 60
OLD, NEW = torch.randn(2, ROWS, 5, generator=torch.Generator().manual_seed(0))
EVERY_ROW = torch.arange(ROWS).view(-1, 1)

pytestmark = pytest.mark.filterwarnings("ignore:.*get no gradient")


def gives(table, weight):
    """The first lookup leaves some rows cached, so the second has both hits and misses."""
    return all(torch.equal(table(EVERY_ROW), weight) for _ in range(2))


def overwrite(path, weight):
    """Writes in place, with another header than save_table's, and later than the file system's clock tick."""
    before = path.stat().st_mtime_ns
    np.save(path, weight.numpy())
    os.utime(path, ns=(before + 10**9,) * 2)


@pytest.fixture
def path(tmp_path):
    save_table(OLD, tmp_path / "table.npy")
    return tmp_path / "table.npy"


@pytest.fixture(params=["memory", "file"])
def table(request, path):
    """A table of the old rows, with a warm cache."""
    table = EmbeddingBag(OLD.clone() if request.param == "memory" else path, 20)
    assert gives(table, OLD)
    return table


def test_code_that_copies_buffers_or_replicates_modules_cannot_reach_the_cache(table):
    assert not list(table.buffers())
    assert gives(table._replicate_for_data_parallel(), OLD)
    averaged = torch.optim.swa_utils.AveragedModel(nn.Sequential(table, nn.Linear(5, 1)), use_buffers=True)
    averaged.module[0](EVERY_ROW[40:])
    averaged.update_parameters(nn.Sequential(table, nn.Linear(5, 1)))
    assert gives(averaged.module[0], OLD)


def test_every_rank_gets_its_own_rows_under_distributed_data_parallel(work):
    body = """
        import os, torch
        from gofetch.embedding import EmbeddingBag
        rank = int(os.fork() == 0)
        torch.distributed.init_process_group("gloo", "file://" + os.path.abspath("ranks"), rank=rank, world_size=2)
        weight = torch.arange(400.0).view(100, 4)
        table, seen = EmbeddingBag(weight, 30), []
        table.register_forward_hook(lambda module, inputs, rows: seen.append(rows))
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(table, torch.nn.Linear(4, 1)))
        rows = torch.arange(20) + 50 * rank
        for _ in range(4):
            model(rows.view(-1, 1)).sum().backward()
        torch.distributed.destroy_process_group()
        assert table.stats.hits and all(torch.equal(got, weight[rows]) for got in seen)
        assert rank or os.wait()[1] == 0
    """
    work.plain(
        work.script(body, torch=False), env={"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(REPOSITORY / "python")}
    )


@pytest.mark.parametrize(
    "reload", [lambda bag: bag.load_state_dict({"weight": NEW}), lambda bag: bag.weight.data.copy_(NEW)]
)
def test_a_table_from_a_module_keeps_its_rows_when_the_module_is_reloaded(reload):
    source = nn.EmbeddingBag.from_pretrained(OLD.clone())
    table = EmbeddingBag.from_module(source, 20)
    assert gives(table, OLD)
    reload(source)
    assert gives(table, OLD)


@pytest.mark.parametrize("inference", [False, True])
def test_a_shared_tensor_is_followed_whole(inference):
    weight = OLD.clone()
    with torch.inference_mode(inference):
        table = EmbeddingBag(weight, 20)
        assert gives(table, OLD)
        weight.copy_(NEW)
        assert gives(table, NEW)
        table.state_dict()["weight"].copy_(OLD)
        assert gives(table, OLD)


def test_a_tensor_without_a_version_counter_is_copied():
    with torch.inference_mode():
        weight = OLD.clone()
        table = EmbeddingBag(weight, 20)
        assert gives(table, OLD)
        weight.copy_(NEW)
    assert gives(table, OLD)


def test_a_checkpoint_holds_the_table_and_loads_into_a_plain_model(table):
    saved = io.BytesIO()
    torch.save(nn.Sequential(table).state_dict(), saved)
    plain = nn.Sequential(nn.EmbeddingBag(ROWS, 5))
    plain.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    assert gives(plain, OLD)


@pytest.mark.parametrize("assign", [False, True])
def test_a_plain_models_checkpoint_loads_into_a_table(table, path, assign):
    before, weight = path.read_bytes(), NEW.clone()
    nn.Sequential(table).load_state_dict({"0.weight": weight}, assign=assign)
    assert gives(table, NEW) and torch.equal(table.state_dict()["weight"], NEW)
    weight.zero_()
    assert gives(table, weight if assign else NEW)
    assert path.read_bytes() == before


def test_a_checkpoint_is_not_rounded_to_the_type_that_the_table_was_made_with():
    table = EmbeddingBag(OLD.half(), 20).float()
    table.load_state_dict({"weight": NEW})
    assert gives(table, NEW)


def test_a_table_stays_in_its_file_when_it_loads_the_same_rows(path):
    table = EmbeddingBag(path, 20)
    table.state_dict()["weight"].zero_()
    table.load_state_dict({"weight": OLD})
    assert gives(table, OLD) and table._rows.store.path == str(path)


@pytest.mark.parametrize(
    ("checkpoint", "reason"),
    [
        ({}, 'Missing key.*"weight"'),
        ({"weight": NEW[1:]}, "size mismatch for weight"),
        ({"weight": "rows"}, "must be a floating-point tensor"),
        ({"weight": OLD, "hot": OLD}, 'Unexpected key.*"hot"'),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(table, checkpoint, reason):
    with pytest.raises(RuntimeError, match=reason):
        table.load_state_dict(checkpoint)
    assert gives(table, OLD)


@pytest.mark.parametrize("change", [lambda path: save_table(NEW, path), os.unlink])
def test_a_table_and_its_copies_outlast_their_file(path, change):
    table = EmbeddingBag(path, 20)
    early = copy.deepcopy(table)
    assert gives(table, OLD)
    change(path)
    assert gives(table, OLD)
    table.close()
    assert all(gives(each, OLD) for each in (table, early, copy.copy(table), copy.deepcopy(table)))


def test_a_file_that_is_overwritten_is_followed_whole(path):
    table = EmbeddingBag(path, 20)
    assert gives(table, OLD)
    overwrite(path, NEW)
    with pytest.warns(RuntimeWarning, match="empty cache"):
        assert gives(table, NEW)
    overwrite(path, torch.cat([OLD, NEW]))
    with pytest.warns(RuntimeWarning), pytest.raises(TableError, match=r"now holds .* \(120, 5\)"):
        table(EVERY_ROW)


def test_a_pickled_table_accepts_its_own_rows_under_another_header_and_no_others(path):
    pickled = pickle.dumps(EmbeddingBag(path, 20))
    overwrite(path, OLD)
    assert gives(pickle.loads(pickled), OLD)
    overwrite(path, torch.cat([OLD[:-1], NEW[-1:]]))
    table = pickle.loads(pickled)
    with pytest.warns(RuntimeWarning), pytest.raises(TableError, match="changed since this table was pickled"):
        table(EVERY_ROW)
    table.load_state_dict({"weight": OLD})
    assert gives(table, OLD)
