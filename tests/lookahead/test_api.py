"""`gofetch.enable()` and `gofetch.announce()`."""

import json
import os
import sys
import textwrap
import zlib

import pytest
from corpus import COUNT, ROW

import gofetch
from harness import GOFETCH, REPOSITORY, environment, wait_until

PACKAGE = {"PYTHONPATH": f"{REPOSITORY / 'python'}:{environment()['PYTHONPATH']}"}

WITHOUT_TORCH = f"""
import json, os, subprocess, sys, time, zlib
import gofetch
root = sys.argv[1]

def status():
    return json.loads(subprocess.check_output(["{GOFETCH}", "status", "--json", "--cache-dir", "cache"]))[0]

def wait_for(key, least):
    while status()[key] < least or status()["in_flight"]:
        time.sleep(0.05)
"""


def without_torch(jobs, body):
    return jobs.work.script(WITHOUT_TORCH + textwrap.dedent(body), jobs.mount.path, torch=False)


def test_enable_runs_no_earlier_fork_handler_in_the_job(jobs):
    body = """
        import ctypes, gofetch
        calls, inner = [], blobs()
        handler = ctypes.CFUNCTYPE(None)(lambda: calls.append(1))
        ctypes.CDLL(None)["__register_atfork"](handler, handler, None, None)
        gofetch.enable(cache_dir="cache")
        next(batches := iter(DataLoader(Indexed(lambda i: inner[i]), 4)))
        settle(anew=True)
        print(calls, status()["planned"] > 96)
    """
    assert jobs.work.plain([*jobs.command(body, [sys.executable]), jobs.mount.path], env=PACKAGE).stdout == "[] True\n"


@pytest.mark.matrix
def test_enable_plans_loaders_and_ends_with_its_process(jobs):
    body = """
        import sys, cv2, gofetch

        class Images(Dataset):
            def __len__(self):
                return 192

            def __getitem__(self, i):
                return cv2.imread(f"{ROOT}/masks/{i:04d}_mask.png")[:8, :8]

        if __name__ == "__main__":
            if "mount" in Path(ROOT).name:
                gofetch.enable(cache_dir="cache")
                gofetch.enable(cache_dir="ignored")
            train(DataLoader(blobs(), 4, shuffle=True), every=16)
            train(DataLoader(Images(), 2, shuffle=True, num_workers=1, multiprocessing_context="spawn"), every=16)
            Path("status").write_text(__import__("json").dumps(status()))
    """
    command = jobs.command(body, [sys.executable])
    expected = jobs.work.plain([*command, jobs.mount.source], env=PACKAGE)
    assert jobs.work.plain([*command, jobs.mount.path], env=PACKAGE).stdout == expected.stdout
    status = json.loads((jobs.work.path / "status").read_text())
    assert status["notes"] == []
    assert status["hits"] >= 0.9 * status["opens"] >= 0.9 * 2 * COUNT
    assert not (jobs.work.path / "ignored").exists()
    wait_until(lambda: jobs.work.engines() == [])


def test_enable_leaves_no_child_to_wait_for(jobs):
    body = """
        gofetch.enable(cache_dir="cache")
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            print("none")
    """
    assert jobs.work.plain(without_torch(jobs, body), env=PACKAGE).stdout == "none\n"


@pytest.mark.parametrize("setting", ["cache_size='plenty'", "daemon='nowhere.sock'"])
def test_enable_names_a_bad_setting(jobs, setting):
    run = jobs.work.plain(without_torch(jobs, f"gofetch.enable({setting})"), env=PACKAGE, check=False)
    assert "GoFetchError" in (last := run.stderr.splitlines()[-1])
    assert setting.split("'")[1] in last


@pytest.mark.parametrize("start", ["enable", "run"])
def test_announced_files_are_fetched_in_order(jobs, start):
    body = f"""
        gofetch.enable(cache_dir="cache")
        os.chdir(root + "/blobs"); paths = sorted(os.listdir())[::-2]
        assert gofetch.announce(paths[:10]) and gofetch.announce(map(__import__("pathlib").Path, paths[10:]))
        os.chdir("{jobs.work.path}")
        wait_for("files_fetched", len(paths))
        print([zlib.crc32(open(f"{{root}}/blobs/{{path}}", "rb").read()) for path in paths], status()["hits"])
    """
    command = without_torch(jobs, body)
    run = (jobs.work.run if start == "run" else jobs.work.plain)(command, env=PACKAGE)
    paths = sorted((jobs.mount.source / "blobs").iterdir())[::-2]
    assert run.stdout == f"{[zlib.crc32(path.read_bytes()) for path in paths]} {COUNT // 2}\n"
    assert jobs.mount.stats().total.job_opens == 0


def test_announced_ranges_are_loaded_into_memory(jobs):
    body = f"""
        gofetch.enable(cache_dir="cache")
        fd = os.open(path := root + "/containers/rows.npy", os.O_RDONLY)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)
        for done, first in enumerate([0, 5], 1):
            ranges = [gofetch.Range(path, i * {ROW}, {ROW}) for i in range(first, {COUNT}, 16)]
            gofetch.announce(ranges)
            wait_for("bytes_warmed", done * len(ranges) * {ROW})
            for _, offset, length in ranges:
                os.pread(fd, length, offset)
    """
    jobs.work.plain(without_torch(jobs, body), env=PACKAGE)
    total = jobs.mount.stats().total
    assert total.job_bytes == 0
    assert total.bytes <= COUNT * ROW / 4


def test_announce_without_an_engine_does_nothing():
    assert "GOFETCH_BOARD" not in os.environ
    assert gofetch.announce(["a", gofetch.Range("b", 0, 1)]) is False


@pytest.mark.parametrize(
    ("reads", "error"),
    [("one", TypeError), ([7], TypeError), ([gofetch.Range("a", -1, 1)], ValueError), (iter(str, None), ValueError)],
)
def test_announce_refuses(reads, error):
    with pytest.raises(error):
        gofetch.announce(reads)
