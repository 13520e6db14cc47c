import random
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sim_tools import column, gofetch, mixed_trace, refusal, report, write_ids

from gofetch.embedding import EmbeddingBag
from gofetch.training.caching import CachingModel, keep_probability
from gofetch.training.fit import fit
from gofetch.training.prefetching import LOSSES, PrefetchingModel, PrefetchingTask, confidence

IDS = mixed_trace(8000)
SIZE = ("--capacity", 200)
N, M, HIDDEN = 12, 8, 16


@pytest.fixture(scope="module")
def train(tmp_path_factory, trainer_environment):
    def run(kind, ids, *flags):
        folder = tmp_path_factory.mktemp(kind)
        trace, model = write_ids(folder / "trace.txt", ids), folder / "models" / f"{kind}.pt"
        words = ("train", kind, trace, "--first", 0.5, "--python", sys.executable, "--examples", folder, *flags)
        result = report(*words, env=trainer_environment, cwd=folder)
        return SimpleNamespace(folder=folder, trace=trace, model=model, report=result)

    return run


CACHING_FLAGS = (*SIZE, "--input-len", N, "--output-len", M, "--hidden", HIDDEN, "--steps", 200)


@pytest.fixture(scope="module")
def caching(train):
    return train("caching", IDS, *CACHING_FLAGS)


@pytest.fixture(scope="module")
def prefetching(train):
    return train("prefetching", IDS, *SIZE, "--output-len", 3, "--window", 12, "--hidden", HIDDEN, "--steps", 150)


def misses(trace, model, *size):
    policies = "opt,lru,lfu,arc,s3fifo,learned,unguarded"
    rows = report("sim", trace, *size, "--warmup", 0.5, "--model", model, "--policy", policies)
    return {row["policy"]: row["misses"] for row in rows}


def verdicts(folder, ids, model):
    trace = write_ids(folder / "v.txt", ids)
    report("sim", trace, *SIZE, "--policy", "learned", "--model", model, "--out", folder)
    return column(folder / "v_learned_keep.csv", float), column(folder / "v_learned_cache.csv")


def arrays(folder, *names):
    return [torch.from_numpy(np.load(folder / f"{name}.npy")) for name in names]


def with_weights(model_file, module, path):
    torch.save(torch.load(model_file) | {"weights": module.state_dict()}, path)
    return path


def test_the_caching_model_beats_the_classics_and_untrained_weights_do_no_harm(caching, tmp_path):
    trained = misses(caching.trace, caching.model, *SIZE)
    classic = min(trained[name] for name in ("lru", "lfu", "arc", "s3fifo"))
    assert trained["opt"] < trained["unguarded"] < classic and trained["learned"] < classic
    torch.manual_seed(0)
    blank = with_weights(caching.model, CachingModel(15, HIDDEN, M), tmp_path / "untrained.pt")
    untrained = misses(caching.trace, blank, *SIZE)
    assert untrained["unguarded"] > 1.1 * trained["unguarded"] and untrained["learned"] < 1.03 * classic


def test_training_says_when_the_model_does_not_beat_the_classics(caching, trainer_environment, tmp_path):
    comparison = caching.report["comparison"]
    assert (comparison["requests"], caching.report["examples"]) == (500, 3500 - N + 1)
    trace = write_ids(tmp_path / "t", IDS[:4000])
    rows = report("sim", trace, *SIZE, "--warmup", 0.875, "--model", caching.model, "--policy", "unguarded,lirs")
    assert [row["misses"] for row in rows] == [comparison["misses"][name] for name in ("unguarded", "lirs")]
    words = ("train", "caching", trace, *SIZE, "--steps", 0, "--python", sys.executable)
    assert b"the model does not beat it" in gofetch(*words, env=trainer_environment, cwd=tmp_path).stdout


@pytest.mark.parametrize(("input_len", "output_len"), [(N, M), (5, 5), (9, 1)])
def test_go_gives_the_verdicts_of_pytorch(caching, tmp_path, input_len, output_len):
    content = torch.load(caching.model)
    content["settings"] |= {"input_len": input_len, "output_len": output_len}
    torch.save(content, tmp_path / "model.pt")
    model = CachingModel(15, HIDDEN, output_len)
    model.load_state_dict(content["weights"])
    (features,) = arrays(caching.folder, "features")
    padded = torch.cat([torch.zeros(input_len - output_len, 15), features])
    expected = keep_probability(model(padded.unfold(0, input_len, output_len).transpose(1, 2))).flatten()
    assert expected.std() > 0.1
    got = torch.tensor(verdicts(tmp_path, IDS[:4000], tmp_path / "model.pt")[0])
    torch.testing.assert_close(got, expected, atol=1e-4, rtol=0)


def test_no_later_request_changes_a_decision(caching, tmp_path):
    cut = 3003  # inside a run of M requests
    keep, hits = verdicts(tmp_path, IDS, caching.model)
    other_keep, other_hits = verdicts(tmp_path, IDS[:cut] + mixed_trace(2000, seed=1), caching.model)
    assert (other_keep[:cut], other_hits[:cut]) == (keep[:cut], hits[:cut])
    assert other_keep[cut : cut + 20] != keep[cut : cut + 20]


def test_training_depends_neither_on_id_values_nor_on_the_second_half(caching, train, tmp_path):
    renamed = dict(zip(sorted(set(IDS)), random.Random(0).sample(range(2**62), len(set(IDS))), strict=True))
    permuted = [renamed[value] for value in IDS]
    changed = permuted[:4000] + permuted[:4000][::-1]
    # Labels from a file, made with that other future, must change nothing either.
    report("sim", write_ids(tmp_path / "t", changed), *SIZE, "--policy", "opt", "--out", tmp_path)
    other = train("caching", changed, *CACHING_FLAGS, "--labels", tmp_path / "t_cached_trace_opt.csv")
    assert other.model.read_bytes() == caching.model.read_bytes()
    expected = misses(caching.trace, caching.model, *SIZE)
    assert misses(write_ids(tmp_path / "t", permuted), other.model, *SIZE) == expected


def test_the_labels_say_whether_opt_hits_at_the_next_use(caching, tmp_path):
    ids = IDS[:4000]
    report("sim", write_ids(tmp_path / "t", ids), *SIZE, "--policy", "opt", "--out", tmp_path)
    hits = column(tmp_path / "t_cached_trace_opt.csv")
    expected = [value in ids[at + 1 :] and hits[ids.index(value, at + 1)] for at, value in enumerate(ids)]
    assert arrays(caching.folder, "kept")[0].tolist() == expected


def score_prefetcher(trace, prefetcher, *flags):
    return report("sim", trace, "--policy", "lru", "--warmup", 0.5, "--prefetcher", prefetcher, *flags)


def assert_beats_markov(trained, size, window):
    (learned,) = score_prefetcher(trained.trace, trained.model, *size)
    curve = score_prefetcher(trained.trace, "markov", *size, "--window", window, "--confidence", "0,0.1,0.2,0.4,0.6")
    assert learned["misses"] - learned["on_demand"] == pytest.approx(
        learned["prefetched"] - learned["wasted"], abs=window
    )
    # Markov may even waste more: its first threshold that wastes at least as much still fetches more on demand.
    rival = next((row for row in reversed(curve) if row["wasted"] >= learned["wasted"]), curve[0])
    assert learned["on_demand"] < 0.95 * rival["on_demand"]


def test_the_prefetcher_beats_markov(prefetching):
    assert_beats_markov(prefetching, SIZE, 12)


@pytest.mark.parametrize("loss", LOSSES)
def test_each_loss_gives_gradients_and_falls(prefetching, loss):
    torch.manual_seed(0)
    task = PrefetchingTask(prefetching.folder, 3, HIDDEN, loss)
    task.loss(torch.arange(task.size)).backward()
    for name, weights in task.model.named_parameters():
        assert 0 < weights.grad.abs().sum() < torch.inf, name
    checks = fit(task, 60, lambda _: None)
    assert checks[-1].held_out < 0.8 * checks[0].held_out


@pytest.mark.parametrize("loss", LOSSES.values())
def test_each_loss_is_zero_only_for_the_wanted_set_in_any_order(loss):
    def of(*picks):
        return loss(torch.eye(4)[list(picks)].unsqueeze(0), torch.tensor([[1.0, 0.0, 1.0]])).item()

    assert of(0, 2, 3) == of(3, 2, 0) == 0
    assert min(of(0, 3, 3), of(0, 1, 2), of(0, 0, 0)) > 0.2


def test_go_gives_the_confidences_of_pytorch(prefetching, tmp_path):
    content = torch.load(prefetching.model)
    model = PrefetchingModel(15, 16, HIDDEN, 3)
    model.load_state_dict(content["weights"])
    recent, evidence, wanted, positions = arrays(prefetching.folder, "recent", "evidence", "wanted", "positions")
    expected = confidence(model(recent, evidence, wanted >= 0)).topk(3).values
    assert expected.std() > 0.1
    report("sim", prefetching.trace, *SIZE, "--policy", "lru", "--prefetcher", prefetching.model, "--out", tmp_path)
    got = {}
    for line in (tmp_path / "trace_lru_guesses.csv").read_text().splitlines()[1:]:
        position, _, value = line.split(",")
        got.setdefault(int(position), []).append(float(value))
    pairs = [(got[at], row) for at, row in zip(positions.int().tolist(), expected.tolist(), strict=True) if at in got]
    assert len(pairs) > 1000
    for ours, theirs in pairs:
        assert ours == pytest.approx(theirs[: len(ours)], abs=1e-4)


def test_a_table_runs_both_models(caching, prefetching):
    weight = torch.randn(max(IDS) + 1, 4)

    def serve(**options):
        bag = EmbeddingBag(weight, 200, mode="sum", **options).eval()
        for batch in torch.tensor(IDS).view(-1, 1, 4):
            assert torch.equal(bag(batch), torch.nn.functional.embedding_bag(batch, weight, mode="sum"))
        return bag.stats

    plain, kept, guessed = (
        serve(policy="lru"),
        serve(model=caching.model),
        serve(policy="lru", prefetcher=prefetching.model),
    )
    assert kept.on_demand < 0.9 * plain.on_demand
    assert guessed.on_demand == plain.on_demand - guessed.prefetched < 0.9 * plain.on_demand


@pytest.mark.full
def test_both_models_win_on_a_real_trace(train, real_trace):
    ids, size = real_trace("lirs_multi2"), ("--cache", 0.05)
    trained = train("caching", ids, *size, "--steps", 150)
    scores = misses(trained.trace, trained.model, *size)
    assert scores["learned"] < min(scores[name] for name in ("lru", "lfu", "arc", "s3fifo"))
    assert_beats_markov(train("prefetching", ids, *size, "--steps", 150), size, 16)


def test_what_cannot_be_trained_is_refused(caching, tmp_path):
    write_ids(tmp_path / "short", [0, 1])
    write_ids(tmp_path / "ones", [1] * len(IDS))
    write_ids(tmp_path / "ids", IDS)
    write_ids(tmp_path / "scan", range(999))
    for words, reason in [
        ("caching short --capacity 1", "too few"),
        ("caching scan", "nothing to learn"),
        ("prefetching scan", "nothing to learn"),
        ("caching ids --labels short", "has 2 labels"),
        ("caching ids --labels ones", "another trace"),
        ("caching ids --labels ids", "not 0 or 1"),
        ("caching ids --input-len 4 --output-len 5", "exceeds"),
        ("prefetching ids --loss l1", "unknown loss"),
        ("prefetching ids --window 0", "--window"),
        ("caching ids --python no-such-python", "--python"),
    ]:
        assert reason in refusal("train", *words.split(), cwd=tmp_path)
    assert not (tmp_path / "models").exists()
    assert "gofetch-prefetching" in refusal("sim", caching.trace, "--prefetcher", caching.model)


def test_a_python_without_pytorch_is_named(caching, tmp_path):
    bare = tmp_path / "python"
    bare.write_text(f'#!/bin/sh\nexec "{sys.executable}" -I -S "$@"\n')
    bare.chmod(0o755)
    assert "has no torch" in refusal("train", "caching", caching.trace, "--python", bare, cwd=tmp_path)
