"""`tf.data`. TensorFlow is slow to import, so one job goes through many cases: see tests/jobs/tfdata_cases.py."""

import json
import re
import sys
from typing import NamedTuple

import pytest
from offline import Offline, needs

from harness import REPOSITORY, backdate, write_blobs
from slow_mount import slow_mount

pytestmark = [pytest.mark.full, pytest.mark.integration, needs("tensorflow")]

JOBS = REPOSITORY / "tests" / "jobs"
FILES, SHARDS, SIZE = 192, 48, 4096


class Case(NamedTuple):
    opens: int
    share: float = 0.85
    """Of the opens that find their data local. The cache holds a third of one case's files."""


CASES = {
    "list_files": Case(2 * FILES),
    "numpy_iterator": Case(300),
    "abandoned_repeats": Case(520),
    "built_names": Case(192),
    "python_reader": Case(FILES),
    "interleaved_shards": Case(2 * SHARDS, 0.75),
    "mixed_shards": Case(SHARDS),
    "worker_of_two": Case(SHARDS),
    "cached": Case(FILES),
    "iterator_in_functions": Case(480),
    "loop_in_function": Case(2 * FILES),
    "pass_that_was_not_seen": Case(4 * FILES, 0.75),
    "opens_that_were_not_counted": Case(FILES, 0.75),
    "other_reads_between": Case(384),
    "keras_fit": Case(2 * FILES),
    "mirrored": Case(2 * FILES),
}
WRITE_SHARDS = f"""
    import random, sys, tensorflow as tf
    for folder in sys.argv[1:]:
        for i in range({SHARDS}):
            with tf.io.TFRecordWriter(f"{{folder}}/{{i:05d}}.tfrecord") as shard:
                for _ in range(2):
                    shard.write(random.randbytes({SIZE}))
"""


def messages(run):
    """What the job wrote to stderr, less the times, thread ids and addresses in TensorFlow's log."""
    return {re.sub(r"0x[0-9a-f]+|\s*\d+", "", line) for line in run.job_stderr.splitlines()}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    work = Offline(tmp_path_factory.mktemp("tfdata"))
    source = work.path / "data"
    of_shards = [source / name for name in CASES if "shards" in name or "worker" in name]
    for folder in (source / name for name in CASES):
        write_blobs(folder, 0 if folder in of_shards else FILES, SIZE)
    for path in list((source / "built_names").iterdir()):
        path.with_suffix(".mask").write_bytes(path.read_bytes()[::-1])
    work.plain(work.script(WRITE_SHARDS, *of_shards, torch=False))
    job = [sys.executable, JOBS / "tfdata_cases.py"]
    plain = work.plain([*job, backdate(source), *CASES])
    with slow_mount(source, work.path / "mount", lookup=0.001, read=0.002, forget=True) as mount:
        run = work.run([*job, mount.path, *CASES], "--cache-size", FILES * SIZE // 3, timeout=600)
        return plain, run, json.loads((work.path / "cases.json").read_text()), mount.stats()


@pytest.mark.parametrize("name", CASES)
def test_planned(ran, name):
    plain, run, counts, traffic = ran
    digests = [dict(line.split() for line in each.stdout.splitlines()) for each in (plain, run)]
    assert digests[0][name] == digests[1][name]
    count, case = counts[name], CASES[name]
    assert count["opens"] >= case.opens, count
    assert count["hits"] >= case.share * count["opens"], count
    assert not any("tf.data" in note for note in count["notes"]), count
    fetched = sum(each.opens for path, each in traffic.paths.items() if path.startswith(name + "/"))
    assert count["planned"] >= 0.9 * case.opens, count
    assert fetched <= 1.5 * count["opens"], count


def test_a_full_cache_needs_no_plan(ran):
    assert ran[2]["cached"]["planned"] == FILES


def test_tensorflow_logs_nothing_more(ran):
    assert messages(ran[1]) <= messages(ran[0])


def test_the_model_has_tensorflows_order(work):
    run = work.plain([sys.executable, JOBS / "tfdata_orders.py"], env={"PYTHONPATH": str(REPOSITORY / "python")})
    assert run.stdout == "200 datasets agree\n"


def test_a_shuffle_with_no_seed_is_fetched_in_the_background(work, mount):
    slow = mount(write_blobs(work.path / "data", FILES))
    body = """
        from tfdata_cases import *
        loop(Dataset.list_files(sys.argv[1] + "/*.bin").map(read))
        print(sorted(seen))
    """
    command = work.script(body, torch=False)
    run = work.run([*command, slow.path])
    assert run.stdout == work.plain([*command, slow.source]).stdout
    assert run.summary["hits"] >= 0.85 * FILES
    assert any("a shuffle has no seed" in note for note in run.summary["notes"])


def test_a_version_that_is_not_as_known_gets_a_note(work, mount):
    body = """
        from tfdata_cases import *
        files = shuffled(sys.argv[1])
        del files._seed2
        print(len(list(files.map(read))))
    """
    run = work.run(work.script(body, mount(write_blobs(work.path / "data", 8)).path, torch=False))
    assert run.stdout == "8\n"
    assert any("is not as GoFetch knows it" in line for line in run.own_lines)
