"""Tables in a model's life: converting it, its files, quantizing, compiling and exporting."""

import argparse
import copy
import gc
import io
import pickle
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from keyed import Jagged
from torch import nn
from torch.ao.nn import quantized
from torch.ao.quantization import float_qparams_weight_only_qconfig

from gofetch.embedding import Embedding, EmbeddingBag, EmbeddingBagCollection, TableError, convert, save_table
from harness import REPOSITORY

INDICES = torch.randint(40, (6, 3), generator=torch.Generator().manual_seed(0))
WEIGHT = torch.randn(40, 5, generator=torch.Generator().manual_seed(0))
EVERY_ROW = torch.arange(40).view(-1, 1)

pytestmark = [pytest.mark.matrix, pytest.mark.filterwarnings("ignore:.*get no gradient")]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.bags = nn.ModuleList([nn.EmbeddingBag(40, 8, mode="sum"), nn.EmbeddingBag(60, 4, padding_idx=1)])
        self.words = self.same_words = nn.Embedding(50, 4, padding_idx=0)
        self.top = nn.Sequential(nn.BatchNorm1d(16), nn.Linear(16, 1))
        self.eval()

    def forward(self, indices):
        return self.top(torch.cat([*(bag(indices) for bag in self.bags), self.same_words(indices).sum(1)], 1))


def test_a_converted_model_gives_the_same_and_shares_checkpoints_with_the_original():
    plain, other = Model(), Model()
    ours = copy.deepcopy(plain)
    cache = convert(ours, 600)
    assert torch.equal(ours(INDICES), plain(INDICES))
    assert list(cache.stats) == ["bags.0", "bags.1", "words"] and ours.words is ours.same_words
    assert isinstance(ours.words, Embedding) and len(list(ours.parameters())) == 4
    copies = [copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))]
    ours.load_state_dict(other.state_dict())
    assert torch.equal(ours(INDICES), other(INDICES))
    other.load_state_dict(copies[0].state_dict())
    assert all(torch.equal(each(INDICES), plain(INDICES)) for each in (other, *copies))


def test_a_swap_between_two_lookups_of_one_call_waits_for_the_next():
    ours, other = Model(), Model()
    other.top = ours.top
    expected, cache = ours(INDICES), convert(ours, 600)
    rows = {name: other.get_submodule(name).weight for name in cache.stats}
    hook = ours.bags[0].register_forward_hook(lambda *_: cache.swap(rows))
    assert torch.equal(ours(INDICES), expected)
    hook.remove()
    assert torch.equal(ours(INDICES), other(INDICES))


def test_a_converted_model_loads_all_its_tables_at_one_moment():
    ours, other = Model(), Model()
    other.top = ours.top
    convert(ours, 600)
    seen = []
    ours.bags[0].register_load_state_dict_post_hook(lambda *_: seen.append(ours(INDICES)))
    ours.load_state_dict(other.state_dict())
    assert torch.equal(seen[0], other(INDICES))


def test_a_swap_keeps_to_one_of_a_checkpoints_models(tmp_path):
    model, ema, ours = Model(), Model(), Model()
    torch.save({"model": model.state_dict(), "ema": {"module": ema.state_dict()}}, tmp_path / "both.pt")
    cache = convert(ours, 600, checkpoint=tmp_path / "both.pt", prefix="ema.module.")
    cache.swap({"bags.0": torch.zeros(40, 8)})
    cache.swap(tmp_path / "both.pt")
    assert torch.equal(ours(INDICES), ema(INDICES))
    cache.swap(tmp_path / "both.pt", prefix="model.")
    assert torch.equal(ours.words.weight, model.words.weight)
    with pytest.raises(ValueError, match=r"in both 'ema.module' and 'model'"):
        convert(Model(), 600).swap(tmp_path / "both.pt")


def test_a_checkpoint_can_be_saved_where_it_came_from(work):
    body = """
        import torch
        from gofetch.embedding import convert
        model = torch.nn.Sequential(torch.nn.Embedding(9000, 4)).eval()
        weight = model[0].weight.detach().clone()
        torch.save(model.state_dict(), "model.pt")
        convert(model, 900, checkpoint="model.pt")
        torch.save(model.state_dict(), "model.pt")
        assert torch.equal(torch.load("model.pt")["0.weight"], weight)
        assert torch.equal(model(torch.arange(9000)), weight)
    """
    work.plain(work.script(body, torch=False), env={"PYTHONPATH": str(REPOSITORY / "python")})


def test_a_file_that_is_overwritten_under_rows_changed_in_memory_is_an_error(tmp_path):
    torch.save(WEIGHT, tmp_path / "t.pt")
    table = EmbeddingBag(tmp_path / "t.pt", 9)
    table.weight[0] = 5
    assert table(EVERY_ROW)[0].eq(5).all()
    torch.save(WEIGHT[:1].clone(), tmp_path / "t.pt")
    with pytest.warns(RuntimeWarning), pytest.raises(TableError, match="had been changed in memory"):
        table(EVERY_ROW)
    table.swap(WEIGHT)
    assert torch.equal(table(EVERY_ROW), WEIGHT)


def test_weight_serves_as_a_plain_tensor_does():
    weight = EmbeddingBag(WEIGHT.clone(), 9).weight
    torch.save(weight, saved := io.BytesIO())
    made = [nn.Parameter(weight), copy.deepcopy(weight), torch.load(io.BytesIO(saved.getvalue()), weights_only=True)]
    assert list(map(type, made)) == [nn.Parameter, torch.Tensor, torch.Tensor]
    assert all(torch.equal(each, WEIGHT) for each in made) and made[0].requires_grad
    assert nn.Embedding.from_pretrained(weight).half().weight.dtype == torch.half and torch.equal(weight, WEIGHT)


def test_autocast_changes_nothing():
    tables = {"a": WEIGHT.half(), "b": WEIGHT.bfloat16()}
    ones = torch.ones(40, dtype=torch.int64)
    batch = Jagged(dict.fromkeys(tables, (EVERY_ROW.flatten(), ones)), dict.fromkeys(tables, ones.float()))
    with torch.autocast("cpu"):
        assert torch.equal(EmbeddingBag(tables["a"], 5)(EVERY_ROW), tables["a"])
        pooled = EmbeddingBagCollection(tables, 100)(batch)
    assert all(torch.equal(pooled[name], weight.float()) for name, weight in tables.items())


def test_wrong_offsets_name_a_converted_table_and_change_nothing():
    cache = convert(model := Model(), 600)
    with pytest.raises(ValueError, match=r"table 'bags.0': the first offset must be 0"):
        model.bags[0](torch.tensor([1, 2, 3]), torch.tensor([1, 2]))
    model.bags[0](torch.tensor([[1, 2, 3]]))
    assert cache.stats["bags.0"].on_demand == 3


def test_a_child_that_is_forked_during_a_swap_can_swap():
    cache = convert(Model(), 600)
    child = torch.multiprocessing.get_context("fork").Process(target=cache.swap, args=({"bags.0": torch.ones(40, 8)},))
    with cache._changing:
        child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_modules_that_cannot_be_replaced_stay_with_a_warning():
    class Scaled(nn.Embedding):
        def forward(self, indices):
            return 2 * super().forward(indices)

    model = nn.Sequential(Scaled(4, 2), nn.Embedding(4, 2), nn.Linear(2, 4), nn.Embedding(4, 2), nn.Embedding(4, 2))
    model[2].weight = model[1].weight
    model[3].register_forward_hook(lambda *_: None)
    with pytest.warns(UserWarning) as caught:
        assert list(convert(model, 100).stats) == ["4"]
    assert [str(warning.message).partition("since ")[2] for warning in caught] == [
        "it has a forward of its own",
        "its weight is tied to another module's",
        "it has hooks or a parametrization",
    ]


SAVERS = {
    "safetensors": safetensors.torch.save_model,
    "state dict": lambda model, path: torch.save(model.state_dict(), path),
    "trainer's": lambda model, path: torch.save(
        {"state_dict": model.state_dict(), "args": argparse.Namespace(rate=np.float32(1)), "more": [WEIGHT, {1}]}, path
    ),
}


@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
def test_a_model_on_the_meta_device_takes_a_checkpoint_and_leaves_the_tables_in_it(tmp_path, save):
    plain, later, path = Model(), Model(), str(tmp_path / "model")
    save(plain, path)
    with torch.device("meta"):
        ours = Model()
    cache = convert(ours, 600, checkpoint=path)
    assert torch.equal(ours(INDICES), plain(INDICES))
    assert {table.store.path for table in cache._latest.tables} == {path}
    later.top = plain.top
    save(later, path + "2")
    cache.swap(path + "2")
    assert torch.equal(ours(INDICES), later(INDICES))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda state: state | {"bags.1.weight": torch.ones(60, 5)}, r"'bags.1.weight' of shape \(60, 5\)"),
        (lambda state: {key: value for key, value in state.items() if key != "top.1.bias"}, "no tensor 'top.1.bias'"),
        (lambda state: state | {"bags.2.weight": WEIGHT}, "'bags.2.weight', for which the model has no place"),
        (
            lambda state: {"model": state, "ema": dict(state)},
            "in both 'ema' and 'model'; name one with key= or prefix=",
        ),
        (lambda state: Model(), "save the model's state_dict"),
    ],
)
def test_a_checkpoint_that_does_not_suit_leaves_the_model_as_it_was(tmp_path, change, reason):
    model = Model()
    expected = model(INDICES)
    torch.save(change(Model().state_dict()), tmp_path / "model.pt")
    with pytest.raises(ValueError, match=reason):
        convert(model, 600, checkpoint=tmp_path / "model.pt")
    assert type(model.words) is nn.Embedding and torch.equal(model(INDICES), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_table_is_found_in_each_kind_of_file(tmp_path, dtype):
    weight = WEIGHT.to(dtype)
    save_table(weight, tmp_path / "a")
    torch.save(nn.Parameter(weight), tmp_path / "b")
    torch.save({"all": {"other": weight, "t": torch.cat([-weight, weight])[40:]}}, tmp_path / "c")
    safetensors.torch.save_file({"odd": torch.ones(3, dtype=torch.int8), "t": weight}, tmp_path / "d", {"by": "me"})
    for name, key in ("a", None), ("b", None), ("c", "t"), ("d", "t"):
        assert torch.equal(EmbeddingBag(tmp_path / name, 9, key=key)(EVERY_ROW), weight)
    with pytest.raises(ValueError, match=r"has 2 tensors, such as .*name the table with key="):
        EmbeddingBag(tmp_path / "d", 9)
    with pytest.raises(ValueError, match=r"table 'tt': .* no tensor 'tt.weight'; the nearest are 't'"):
        EmbeddingBagCollection({"tt": tmp_path / "d"}, 900)
    torch.save(weight.t(), tmp_path / "b")
    with pytest.raises(ValueError, match="not stored row by row"):
        EmbeddingBag(tmp_path / "b", 9)


def test_a_checkpoints_code_never_runs(tmp_path):
    class Leaves:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"t": WEIGHT, "code": Leaves()}, tmp_path / "model.pt")
    assert torch.equal(EmbeddingBag(tmp_path / "model.pt", 9)(EVERY_ROW), WEIGHT)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("save", [save_table, torch.save, lambda t, path: safetensors.torch.save_file({"t": t}, path)])
def test_a_damaged_file_is_refused_in_words_or_lies_within_itself(tmp_path, save):
    from gofetch.embedding._file import TensorFile

    path, draw, refused = tmp_path / "t", random.Random(0), 0
    save(WEIGHT[:2].clone(), path)
    whole = path.read_bytes()
    for _ in range(300):
        damaged = bytearray(whole[: draw.choice([None, None, draw.randrange(1, len(whole))])])
        damaged[draw.randrange(min(len(damaged), draw.choice([70, 10**6])))] = draw.randrange(256)
        path.write_bytes(damaged)
        try:
            file = TensorFile(path)
        except ValueError as error:
            refused += str(error).startswith(f"cannot read {path}: ")
        else:
            assert all(file.mapped(key).clone().shape == place.shape for key, place in file.places.items())
    assert refused > 100


def test_a_compressed_checkpoint_is_refused(tmp_path):
    torch.save(WEIGHT, saved := io.BytesIO())
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(tmp_path / "t.pt", "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    with pytest.raises(ValueError, match="it is compressed"):
        EmbeddingBag(tmp_path / "t.pt", 9)


def test_a_large_checkpoint_does_not_pass_through_memory(work):
    torch.save({"0.weight": torch.ones(1 << 20, 64)}, work.path / "model.pt")
    body = """
        import resource, torch
        from gofetch.embedding import convert
        model = torch.nn.Sequential(torch.nn.Embedding(1 << 20, 64, _weight=torch.empty(1 << 20, 64, device="meta")))
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        convert(model.eval(), 1 << 20, checkpoint="model.pt")
        assert model(torch.arange(0, 1 << 20, 999)).eq(1).all()
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """
    done = work.plain(work.script(body, torch=False), env={"PYTHONPATH": str(REPOSITORY / "python")})
    assert int(done.stdout) < 64 << 10  # kB, of the table's 256 MB


@pytest.mark.parametrize("in_file", [False, True])
def test_weight_reads_and_changes_the_table(tmp_path, in_file):
    save_table(WEIGHT, tmp_path / "t.npy")
    table = EmbeddingBag(tmp_path / "t.npy" if in_file else WEIGHT.clone(), 50)
    assert torch.equal(table(EVERY_ROW), WEIGHT) and torch.equal(table.weight, WEIGHT)
    assert torch.equal(table(EVERY_ROW), WEIGHT) and table.stats.hits == 40
    for factor, change in enumerate(
        [
            lambda rows: table.weight.copy_(rows),
            lambda rows: table.weight.data.copy_(rows),
            lambda rows: setattr(table.weight, "data", rows),
            lambda rows: setattr(table, "weight", nn.Parameter(rows)),
        ],
        2,
    ):
        change(WEIGHT * factor)
        assert all(torch.equal(each(EVERY_ROW), WEIGHT * factor) for each in (copy.deepcopy(table), table))
    assert np.array_equal(np.load(tmp_path / "t.npy"), WEIGHT)


@pytest.mark.parametrize(("ours", "theirs"), [(EmbeddingBag, nn.EmbeddingBag), (Embedding, nn.Embedding)])
def test_from_pretrained(ours, theirs):
    options = {"padding_idx": 3, "sparse": True, "max_norm": 1.5}
    expected = theirs.from_pretrained(WEIGHT.clone(), **options)(INDICES)
    assert torch.equal(ours.from_pretrained(WEIGHT, **options)(INDICES), expected)
    with pytest.raises(ValueError, match="freeze must be True"):
        ours.from_pretrained(WEIGHT, freeze=False)


@pytest.mark.filterwarnings("ignore:.*(deprecated|quantiz)")
def test_quantized_modules_and_their_checkpoints():
    def made():
        modules = nn.EmbeddingBag(40, 8, mode="sum", include_last_offset=True), nn.Embedding(40, 8)
        for module in modules:
            module.qconfig = float_qparams_weight_only_qconfig
        return nn.ModuleList(
            [quantized.EmbeddingBag.from_float(modules[0]), quantized.Embedding.from_float(modules[1])]
        )

    def agree(ours, theirs):
        bags = EVERY_ROW.flatten(), torch.tensor([0, 1, 30, 40])
        return torch.equal(ours[0](*bags), theirs[0](*bags)) and torch.equal(ours[1](INDICES), theirs[1](INDICES))

    plain, other, ours = made(), made(), made()
    assert agree([EmbeddingBag.from_module(plain[0], 9), Embedding.from_module(plain[1], 9)], plain)
    convert(ours, 300)
    ours.load_state_dict(plain.state_dict())
    saved = ours.state_dict()
    assert agree(ours, plain)
    ours.load_state_dict(other.state_dict())
    assert agree(ours, other)
    ours.load_state_dict(saved)
    assert agree(ours, plain)
    with pytest.raises(ValueError, match="needs 8 bits"):
        Embedding.from_module(quantized.Embedding(4, 8, dtype=torch.quint4x2), 2)


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = EmbeddingBagCollection({"a": WEIGHT, "b": -WEIGHT, "c": WEIGHT[:, :2]}, 500)
        self.eval()

    def forward(self, features):
        pooled = self.tables(features)
        return (torch.cat(list(pooled.values()), 1) if isinstance(pooled, dict) else pooled.values()) * 2


def converted():
    convert(model := Model(), 600)
    return model


def dict_batch(size):
    return {"a": (torch.randint(40, (2 * size + 1,)), torch.arange(size)), "b": torch.randint(40, (size, 2))}


CASES = {
    "converted": (converted, lambda size: torch.randint(40, (size, 3))),
    "dict": (Ranker, dict_batch),
    "jagged": (
        Ranker,
        lambda size: Jagged({key: (torch.randint(40, (size,)), torch.ones(size).long()) for key in "cab"}),
    ),
}


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)])
@pytest.mark.parametrize(("make", "batch"), CASES.values(), ids=CASES)
def test_compiling_has_no_graph_break_and_follows_a_swap(make, batch, backend):
    torch.compiler.reset()
    model = make()
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    for size in 4, 7:
        torch.testing.assert_close(compiled(given := batch(size)), model(given))
    next(module for module in model.modules() if isinstance(module, EmbeddingBag)).weight.zero_()
    with torch.compiler.set_stance("fail_on_recompile") if torch.__version__ >= "2.6" else torch.enable_grad():
        model.load_state_dict(model.state_dict())
        torch.testing.assert_close(compiled(given := batch(9)), model(given))


@pytest.mark.parametrize("case", ["converted", "dict"])
def test_an_exported_program_works_while_its_tables_live_and_then_says_why_not(case):
    make, batch = CASES[case]
    model = make()
    torch.export.save(torch.export.export(model, (batch(4),), strict=False), saved := io.BytesIO())
    program = torch.export.load(io.BytesIO(saved.getvalue())).module()
    given = batch(4)
    assert torch.equal(program(given), model(given))
    del model
    torch.compiler.reset()
    gc.collect()
    with pytest.raises(TableError, match="holds only a reference"):
        program(given)


def test_what_the_first_release_stored_still_opens(monkeypatch):
    monkeypatch.chdir(Path(__file__).parent / "release1")
    weight = torch.from_numpy(np.load("table.npy"))
    model = torch.load("model.pt", weights_only=False)
    assert [table.stats.on_demand for table in model] == [6, 6]
    with pytest.warns(UserWarning, match="lacks [01].weight, which GoFetch used not to save"):
        model.load_state_dict(torch.load("state.pt"))
    for table in model:
        assert torch.equal(table(torch.arange(6).view(-1, 1)), weight)
