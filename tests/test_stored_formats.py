"""What an earlier release stored is read as that release read it. testdata/make_release.py makes the archives."""

import json
from pathlib import Path

import pytest

from harness import GOFETCH
from testdata.make_release import QUESTIONS, SCORE, values

RELEASES = sorted((Path(__file__).parent / "testdata").glob("*.tar.gz"))
PROSE = {"evidence", "advice"}


def expect_kept(old, new, where):
    """Keys may be added, and sentences reworded."""
    if isinstance(old, dict):
        for key in old.keys() - PROSE:
            expect_kept(old[key], new[key], f"{where}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for i, (one, other) in enumerate(zip(old, new, strict=True)):
            expect_kept(one, other, f"{where}[{i}]")
    else:
        assert new == (pytest.approx(old) if isinstance(old, float) else old), where


@pytest.fixture(params=RELEASES, ids=lambda archive: archive.name.partition(".")[0])
def answers(request, work):
    work.plain(["tar", "--extract", "--same-permissions", "--no-same-owner", "--file", request.param])
    return json.loads((work.path / "answers.json").read_text())


@pytest.mark.parametrize("words", QUESTIONS)
def test_cache_trace_summary_and_metrics_are_read_alike(work, answers, words):
    output = work.plain([GOFETCH, *words.split()], env={"TZ": "UTC"}).stdout
    expect_kept(answers[words], list(values(output)), words)


def test_the_model_predicts_as_much(work, answers):
    # The count of wrong guesses depends on which files exist, and the recorded ones are gone.
    assert json.loads(work.plain([GOFETCH, *SCORE.split()]).stdout)["right"] >= answers[SCORE][0]["right"] > 90


@pytest.mark.usefixtures("answers")
def test_a_run_goes_on_from_them(work):
    run = work.run(["true"], "--traces", "traces.db", "--predictor", "gru", "--model", "model.pt")
    assert run.summary["notes"] == [] and run.summary["reason"].startswith("no Python process attached")
    assert (
        json.loads(work.plain([GOFETCH, "cache", "ls", "--json", "--cache-dir", work.cache]).stdout)[0]["files"] == 24
    )
    work.plain([GOFETCH, "report", "summary.json", "metrics.csv", "--out", "report.html"])
    assert "job.py" in (work.path / "report.html").read_text()


def test_a_new_summary_has_every_key_of_the_old(work, answers):
    (old,) = answers["report --json summary.json"][0]["runs"]
    new = work.run(["true"]).summary
    assert old.keys() <= new.keys()
    assert all(old[part].keys() <= new[part].keys() for part in ("decoded", "shared", "guesses"))


@pytest.mark.usefixtures("answers")
def test_the_columns_of_the_metrics_keep_their_places(work):
    work.run(["sleep", "0.3"], "--metrics-csv", "new.csv")
    old, new = ((work.path / name).read_text().splitlines()[0].split(",") for name in ("metrics.csv", "new.csv"))
    assert [*new[: len(old) - 1], new[-1]] == old
