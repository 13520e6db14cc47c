"""The summary of jobs without a DataLoader, `--verbose` and `gofetch.stats()`."""

import json
import math
import os
import signal
import sys

import pytest

from harness import REPOSITORY

READER = """
    import json, pathlib, sys
    sys.path.append(sys.argv[2])
    import gofetch
    paths = sorted(pathlib.Path(sys.argv[1]).iterdir())
    gofetch.announce(paths)
    for path in paths:
        path.read_bytes()
    while (numbers := gofetch.stats()) and not numbers["job_gain"]:
        pass
    print(json.dumps(numbers))
"""


def reader(work, root):
    return work.script(READER, root, REPOSITORY / "python", torch=False)


def test_the_summary_accounts_for_the_command_and_its_data(work, mount, blobs):
    slow = mount(blobs(96, 10_000), read=0.1)
    run = work.run(reader(work, slow.path))
    summary = run.summary
    assert sum(summary["stages"].values()) == pytest.approx(summary["seconds"])
    (dataset,) = summary["datasets"]
    assert (dataset["folder"], dataset["suffix"], dataset["opens"]) == (f"{slow.path}/", ".bin", 96)
    assert dataset["served"] + sum(dataset["unserved"].values()) == 96
    # A file that both read is fetched once, for whichever came first.
    total = slow.stats().total
    assert total.bytes_by["gofetch"] <= dataset["fetched_bytes"] == summary["bytes_fetched"] <= total.bytes
    (source,) = summary["sources"]
    assert source["name"] == str(slow.path) and source["reads"][0]["seconds"] >= 0.1
    assert run.own_lines[0].startswith("gofetch: ran ") and "would have taken about" in run.own_lines[1]
    assert len(run.own_lines) <= 8


def test_an_engine_that_is_held_up_as_the_job_ends_still_finishes(work, mount, blobs):
    slow = mount(blobs(8))
    body = "from announced import *\nfor path in cached(*os.listdir(ROOT)): path.read_bytes()\npause()"
    with work.start(work.script(body, slow.path, torch=False)) as job:
        job.expect("paused")
        os.kill(work.engines()[0]["pid"], signal.SIGSTOP)
        job.resume()
        (dataset,) = job.finish().summary["datasets"]
    assert dataset["served"] == 8 and list(work.cache.glob("*/costs.json"))


def test_a_run_that_the_cache_serves_is_priced_at_the_stored_costs(work, mount, blobs):
    slow = mount(blobs(96), read=0.1)
    work.plain([*work.prefix()[:1], "warm", "--cache-dir", work.cache, slow.path])
    slow.reset()
    job = work.run(reader(work, slow.path)).summary["job"]
    assert slow.stats().total.bytes == 0 and job["unpriced_seconds"] == 0
    assert job["saved_seconds"] > 0


@pytest.mark.parametrize("stored", ["", "{", '{"version": 2, "sources": {}}'])
def test_without_stored_costs_such_a_run_claims_nothing(work, mount, blobs, stored):
    slow = mount(blobs(32))
    work.plain([*work.prefix()[:1], "warm", "--cache-dir", work.cache, slow.path])
    (costs,) = work.cache.glob("*/costs.json")
    costs.write_text(stored)
    run = work.run(["sh", "-c", f"for f in {slow.path}/*; do cat $f > /dev/null; sleep 0.02; done"])
    assert run.summary["hits"] == 32 and run.summary["verdict"]["job_gain"] == 0
    assert "gofetch: the gain is not estimated: reads at the source have not been measured" in run.own_lines


def test_stats_are_flat_numbers_and_verbose_says_what_is_decided(work, mount, blobs):
    slow = mount(blobs(64))
    run = work.run(reader(work, slow.path), "--verbose")
    numbers = json.loads(run.stdout)
    assert all(type(value) in (int, float) and math.isfinite(value) for value in numbers.values())
    assert numbers["opens"] == 64 and {"hit_rate", "stages_waiting", "bound_by_latency"} <= numbers.keys()
    said = [line.partition("] ")[2] for line in run.own_lines if line.startswith("gofetch: [")]
    assert f"fetching {slow.path}/**.bin" in said and any(line.startswith(f"at {slow.path}, ") for line in said)


def test_stats_are_empty_without_an_engine(work):
    command = [sys.executable, "-c", "import gofetch; print(gofetch.stats())"]
    for board in "", "1:/dev/null":
        env = {"PYTHONPATH": str(REPOSITORY / "python"), "GOFETCH_BOARD": board}
        assert work.plain(command, env=env).stdout == "{}\n"


def test_a_local_file_does_not_end_the_start_up_where_the_cache_has_copies(work, mount, blobs, tmp_path):
    slow, settings = mount(blobs(32)), tmp_path / "settings.yaml"
    settings.write_text("epochs: 1")
    work.plain([*work.prefix()[:1], "warm", "--cache-dir", work.cache, slow.path])
    summary = work.run(["sh", "-c", f"cat {settings}; sleep 2; cat {slow.path}/* > /dev/null"]).summary
    assert summary["stages"]["startup"] >= 1
    assert [dataset["suffix"] for dataset in summary["datasets"]] == [".bin"]
