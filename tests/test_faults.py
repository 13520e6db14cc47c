"""Whatever fails, the job's batches are those of a plain run."""

import contextlib
import os
import shutil
import signal
import subprocess

import pytest

from harness import Workspace, wait_until, write_blobs
from slow_mount import ENGINE

COUNT, SIZE = 768, 8192
# The job stops after its eighth batch until the test has done its damage.
JOB = """
    def each(epoch, step):
        if (epoch, step) == (0, 8):
            print("paused", flush=True)
            sys.stdin.readline()
    train(DataLoader(Blobs(), batch_size=8, shuffle=True, num_workers=2), pause=0.03, each=each)
"""
SMALL_CACHE = "--cache-size", COUNT * SIZE // 4  # so that most of the epoch is still to be fetched at the pause


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    work = Workspace(tmp_path_factory.mktemp("plain"))
    run = work.plain(work.script(JOB, write_blobs(work.path / "data", COUNT, SIZE)), input="\n")
    return run.stdout.removeprefix("paused\n")


@pytest.fixture
def slow(mount, tmp_path):
    return mount(write_blobs(tmp_path / "data", COUNT, SIZE), read=0.003)


@pytest.fixture
def midway(work, slow, expected):
    """Runs the job, calls a function while it is paused, and checks the batches."""

    def run(damage, *flags):
        with work.start(work.script(JOB, slow.path), *flags) as job:
            job.expect("paused")
            damage()
            job.resume()
            done = job.finish()
        assert (done.stdout, done.job_stderr) == (expected, "")
        assert len(done.summary["notes"]) <= 1
        return done.summary

    return run


def copies(work):
    return list(work.cache.glob("gofetch-1/??/*"))


def test_a_killed_engines_successor_resumes_the_plan(work, midway):
    def kill():
        (old,) = work.engines()
        os.kill(old["pid"], signal.SIGKILL)
        wait_until(lambda: [new for new in work.engines() if new["pid"] != old["pid"]])

    summary = midway(kill, *SMALL_CACHE)
    assert summary["engine_restarts"] == 1 and summary["hits"] > 0.7 * COUNT and summary["notes"] == []


def test_a_stopped_engine(work, slow, midway):
    summary = midway(lambda: os.kill(work.engines()[0]["pid"], signal.SIGSTOP), *SMALL_CACHE)
    assert summary["misses"] > COUNT / 2 < slow.stats().total.job_opens


def test_an_engine_that_keeps_dying(work, midway):
    def kill_all():
        while engines := work.engines():
            with contextlib.suppress(ProcessLookupError):
                os.kill(engines[0]["pid"], signal.SIGKILL)

    assert "kept ending" in midway(kill_all, *SMALL_CACHE)["notes"][0]


def test_the_cache_deleted(work, midway):
    def delete():
        os.rename(work.cache, work.path / "deleted")
        shutil.rmtree(work.path / "deleted", ignore_errors=True)

    summary = midway(delete, *SMALL_CACHE)
    assert summary["hits"] > 0.6 * COUNT and copies(work)


def test_copies_truncated(work, midway):
    opened, truncated = 8 * (9 + 4), []

    def truncate():
        wait_until(lambda: work.engines()[0]["files_fetched"] > COUNT / 2)
        # The workers may be reading the copies of their first batches, and no check can help one that is open.
        wait_until(lambda: work.engines()[0]["opens"] == opened)
        for path in copies(work):
            if path.stat().st_size < SIZE:
                continue  # it is still being written, which would make it whole again
            path.chmod(0o1600)
            os.truncate(path, SIZE // 2)
            path.chmod(0o1400)
            truncated.append(path)

    summary = midway(truncate)
    assert summary["files_fetched"] >= COUNT + len(truncated) - opened > 1.3 * COUNT and summary["misses"] == 0


def test_the_index_overwritten(work, midway):
    midway(lambda: (work.cache / "gofetch-1" / "index").write_bytes(b"\xff" * 1000), *SMALL_CACHE)


@pytest.fixture
def small_disk(work):
    work.cache.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=3m", "none", work.cache], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield work.cache
    subprocess.run(["umount", "--lazy", work.cache], check=True)


def test_the_cache_disk_full(small_disk, midway):
    def fill():
        with open(small_disk / "hog", "wb", buffering=0) as hog, pytest.raises(OSError, match="No space"):
            while True:
                hog.write(bytes(4096))

    summary = midway(fill, "--cache-size", "1GB")  # more than the disk has
    assert "no space left" in summary["notes"][0] and summary["files_fetched"] > 0.8 * COUNT


def test_the_cache_disk_read_only(small_disk, midway):
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    summary = midway(lambda: None)
    assert "read-only file system" in summary["reason"] and summary["notes"] == []


def test_the_source_slow(slow, midway):
    assert midway(lambda: slow.set_delays(read=0.3), *SMALL_CACHE)["misses"] == 0


def test_the_source_failing_for_the_engine(slow, midway):
    summary = midway(lambda: slow.break_reads("eio", process=ENGINE), *SMALL_CACHE)
    assert summary["errors"] > 0 and "input/output error" in summary["notes"][0]


def test_an_engine_whose_fetches_never_end_costs_one_wait(slow, midway):
    # At this bandwidth the engine is alive but needs hours for a file.
    summary = midway(lambda: None, "--max-bandwidth", 1)
    assert summary["misses"] == COUNT == slow.stats().total.opens_by["pt_data_worker"]


def test_files_replaced_between_runs(work, slow):
    command = work.script(JOB)
    first = work.run([*command, slow.path], input="\n")
    for name, content in ("00001.bin", bytes(SIZE)), ("00002.bin", b"shorter"):
        times = (slow.source / name).stat()
        (slow.source / name).write_bytes(content)
        os.utime(slow.source / name, ns=(times.st_atime_ns, times.st_mtime_ns))  # as rsync and cp -p leave it
    second = work.run([*command, slow.path], input="\n")
    assert first.stdout != second.stdout == work.plain([*command, slow.source], input="\n").stdout
    assert second.summary["files_fetched"] == 2


@pytest.mark.matrix
@pytest.mark.parametrize("workers", [0, 1])  # with two, torch's own traceback depends on which batch arrives first
def test_a_file_deleted_between_runs_fails_as_it_would_alone(work, mount, tmp_path, workers):
    data = write_blobs(tmp_path / "data", 64)
    body = f"""
        dataset = Blobs()
        dataset.files = [f"{{ROOT}}/{{i:05d}}.bin" for i in range(64)]
        train(DataLoader(dataset, batch_size=8, num_workers={workers}))
    """
    command = work.script(body, mount(data).path)
    work.run(command)
    (data / "00040.bin").unlink()
    ours, plain = work.run(command, check=False), work.plain(command, check=False)
    assert (ours.status, ours.stdout, ours.job_stderr) == (1, plain.stdout, plain.stderr)
    assert "FileNotFoundError" in plain.stderr and ours.summary["notes"] == []


def test_the_job_rewriting_files_between_epochs(work, mount, tmp_path):
    body = """
        dataset = Blobs()
        loader = DataLoader(dataset, batch_size=8, shuffle=True, num_workers=2, persistent_workers=True)
        train(loader)
        for name in dataset.files[::2]:
            with open(name, "r+b") as file:
                file.write(b"rewritten")
        train(loader)
    """
    twin, slow = write_blobs(tmp_path / "twin", 128), mount(write_blobs(tmp_path / "data", 128))
    run = work.run(work.script(body, slow.path))
    assert run.stdout == work.plain(work.script(body, twin)).stdout
    assert run.summary["misses"] == 64


def test_eight_jobs_at_once_fetch_each_file_once(work, slow, expected):
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(work.start(work.script(JOB, slow.path))) for _ in range(8)]
        for job in jobs:
            job.expect("paused")
        assert len(work.engines()) == 8
        for job in jobs:
            job.resume()
        assert [job.finish().stdout for job in jobs] == [expected] * 8
    assert slow.stats().total.bytes <= 1.1 * COUNT * SIZE
    assert len(copies(work)) == COUNT
