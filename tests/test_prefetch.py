"""The main job: equal batches, with the gain coming from where it should."""

import contextlib
import ctypes
import mmap
import os
import subprocess
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

from harness import GOFETCH, wait_until, write_blobs
from slow_mount import ENGINE

COUNT, SIZE = 512, 4096
JOB = "train(DataLoader(Blobs(), batch_size=8, shuffle=True, num_workers=2), epochs={epochs}, pause=0.04)"


@pytest.fixture
def data(tmp_path):
    return write_blobs(tmp_path / "data", COUNT, SIZE)


@pytest.mark.matrix
@pytest.mark.parametrize("profile", [{"forget": True}, {"forget": False, "open": 0.002}], ids=["object", "nfs"])
def test_the_engine_reads_each_file_once_and_the_job_none(work, mount, data, profile):
    slow = mount(data, **profile)
    before = sorted(data.iterdir())
    run = work.compare(JOB.format(epochs=2), slow)
    counts = slow.stats()
    # One file is opened again, to learn whether a plain run would have kept its first epoch in memory.
    once = [name for name, each in counts.paths.items() if (each.opens, each.bytes) == (1, SIZE)]
    assert (counts.total.job_opens, len(once)) == (0, COUNT - 1) and counts.total.opens <= COUNT + 21
    assert run.summary["opens"] == 2 * COUNT and run.summary["misses"] == 0
    assert run.summary["hits"] > 1.7 * COUNT and run.summary["notes"] == []
    assert (run.summary["files_fetched"], run.summary["bytes_fetched"]) == (COUNT, COUNT * SIZE)
    assert run.summary["batches"] == 2 * COUNT // 8
    assert run.own_lines[-2].startswith("gofetch: bound by ") and run.job_stderr == ""
    assert sorted(data.iterdir()) == before


def test_an_open_joins_the_very_first_fetch(work, mount):
    slow = mount(write_blobs(work.path / "data", 1, SIZE), read=1)
    body = """
        from announced import *
        gofetch.announce([path := ROOT / "00000.bin"])
        while not engine()["cache_bytes"]:  # room is taken as the fetch begins
            time.sleep(0.02)
        with open(path, "rb") as file:
            print(is_copy(file), len(file.read()))
    """
    assert work.run(work.script(textwrap.dedent(body), slow.path, torch=False)).stdout == f"True {SIZE}\n"
    assert slow.stats().total.bytes == SIZE


def test_a_later_run_reads_nothing_under_any_spelling(work, mount, data):
    slow = mount(data)
    first = work.run(work.script(JOB.format(epochs=1), slow.path))
    slow.reset()
    (work.path / "alias").symlink_to(slow.path)
    later = work.run(work.script(JOB.format(epochs=1), "alias"))
    assert later.stdout == first.stdout
    assert slow.stats().total.opens == 0
    assert (later.summary["hits"], later.summary["files_fetched"]) == (COUNT, 0)


def test_requests_in_flight_are_bounded(work, mount, data):
    slow = mount(data, read=0.02)
    work.compare(JOB.format(epochs=1), slow, "--max-inflight", 5)
    assert 2 < slow.stats().peak_by[ENGINE] <= 5


def test_bandwidth_is_bounded(work, mount, data):
    slow, rate = mount(data), 200_000
    body = "from announced import *\npause()\ngofetch.announce(sorted(ROOT.iterdir()))\npause()"
    with work.start(work.script(body, slow.path, torch=False), "--max-bandwidth", "200kB/s") as job:
        job.expect("paused")
        began = time.monotonic()
        job.resume()
        # However slow the machine, no more than the allowance can have been read.
        read = wait_until(lambda: (n := slow.stats().total.bytes) > 2 * rate and n)
        assert read <= rate * (time.monotonic() - began + 0.1)
        job.resume()
        job.finish()


def evict(root):
    for path in root.iterdir():
        fd = os.open(path, os.O_RDONLY)
        os.fsync(fd)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(fd)


@contextlib.contextmanager
def kept_in_memory(root):
    """Some kernels reclaim idle pages even while memory is free."""
    with contextlib.ExitStack() as mappings:
        for path in root.iterdir():
            with path.open("rb") as file:
                pages = mappings.enter_context(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
            address = np.frombuffer(pages, np.uint8).ctypes.data
            if ctypes.CDLL(None).mlock(ctypes.c_void_p(address), len(pages)) != 0:
                pytest.skip("this user may not lock the data in memory")
        yield


def test_local_data_is_warmed_in_place_and_then_left_alone(work, data):
    command = work.script(JOB.format(epochs=3), data)
    expected = work.plain(command).stdout
    with kept_in_memory(data):
        warm = work.run(command)
    assert warm.stdout == expected and warm.summary["reason"] == "the data was in memory already"
    assert warm.summary["hits"] == 3 * COUNT and warm.summary["planned"] < 2 * COUNT

    evict(data)
    with open(data / "00000.bin", "rb") as file:
        try:
            os.preadv(file.fileno(), [bytearray(1)], 0, os.RWF_NOWAIT)
            pytest.skip("the temporary folder is in memory")
        except BlockingIOError:
            pass
        except OSError:
            pytest.skip("the temporary folder's file system cannot say what is in memory")
    cold = work.run(command)
    assert cold.stdout == expected and cold.summary["files_fetched"] == 0
    assert cold.summary["bytes_warmed"] > 0.7 * COUNT * SIZE and cold.summary["misses"] < 0.3 * COUNT


def pages_read_again():
    """The kernel's count of the pages of files that were read after it had reclaimed them."""
    return sum(int(line.split()[1]) for line in Path("/proc/vmstat").read_text().splitlines() if "_refault" in line)


def test_without_a_disk_a_mount_that_keeps_pages_is_warmed(work, mount, data):
    slow, before = mount(data, forget=False), pages_read_again()
    run = work.compare(JOB.format(epochs=1), slow, "--cache-size", 0)
    total = slow.stats().total
    assert total.bytes_by[ENGINE] == COUNT * SIZE
    assert total.job_bytes <= (pages_read_again() - before) * mmap.PAGESIZE
    assert run.summary["hits"] > 0.7 * COUNT and not work.cache.exists()


def test_without_a_disk_a_mount_that_forgets_is_not_read_twice(work, mount, data):
    slow = mount(data)
    run = work.compare(JOB.format(epochs=1), slow, "--cache-size", 0)
    assert slow.stats().total.bytes < 1.05 * COUNT * SIZE
    assert "forgets a file's cached pages" in run.summary["reason"] and run.summary["hits"] == 0


def disk_use(root):
    total = 0
    for path in root.glob("gofetch-1/??/*"):
        try:
            total += path.stat().st_blocks * 512
        except FileNotFoundError:
            return disk_use(root)
    return total


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_cache_of_half_the_data_keeps_half(work, mount, tmp_path, shuffle):
    size = 128 << 10
    slow, budget = mount(write_blobs(tmp_path / "data", COUNT, size), read=0.001), COUNT * size // 2
    body = f"train(DataLoader(Blobs(), batch_size=4, shuffle={shuffle}, num_workers=1), epochs=3, pause=0.01)"
    work.compare(body, slow, "--cache-size", budget)
    assert slow.stats().total.bytes / (COUNT * size) < 2.25  # the least possible is 2, and LRU gives 2.7 to 3
    assert 0.9 * budget < disk_use(work.cache) <= budget


def test_memory_of_half_the_data_keeps_half(work, mount, tmp_path):
    size = 128 << 10
    slow = mount(write_blobs(tmp_path / "data", COUNT, size), read=0.001, forget=False)
    body = "train(DataLoader(Blobs(), batch_size=4, shuffle=True, num_workers=1), epochs=3, pause=0.01)"
    work.compare(body, slow, "--cache-size", 0, "--memory-size", COUNT * size // 2)
    assert 1.85 < slow.stats().total.bytes / (COUNT * size) < 2.35


def test_an_old_dataset_gives_way_to_a_new_one(work, mount, tmp_path):
    for name in "old", "new":
        write_blobs(tmp_path / "data" / name, COUNT, SIZE)
    slow = mount(tmp_path / "data")
    for name in "old", "new", "new":
        slow.reset()
        work.run(work.script(JOB.format(epochs=1), slow.path / name), "--cache-size", int(1.2 * COUNT * SIZE))
    assert slow.stats().total.bytes < 0.05 * COUNT * SIZE


def test_the_default_cache_avoids_a_remote_home(work, mount, data, tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "local").mkdir()
    env = {"HOME": str(mount(tmp_path / "home").path), "XDG_CACHE_HOME": "", "SLURM_TMPDIR": str(tmp_path / "local")}
    body = "from announced import *\nexpect_copy(open(cached('00000.bin')))\nprint(engine()['cache_dir'])"
    run = work.plain([GOFETCH, "run", "--", *work.script(body, mount(data).path, torch=False)], env=env)
    assert not Path(run.stdout.strip()).is_relative_to(env["HOME"])
    assert list((tmp_path / "home").iterdir()) == []


def test_a_daemon_serves_jobs_and_leaves_nothing_behind(work, mount, data, tmp_path_factory):
    slow, socket = mount(data), tmp_path_factory.mktemp("d") / "run" / "s"
    command = [GOFETCH, "daemon", "--json", "--socket", socket, "--cache-dir", work.cache]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as daemon:
        try:
            daemon.stdout.readline()
            assert socket.stat().st_mode & 0o777 == 0o600
            assert "already listening" in work.plain(command, check=False).stderr
            runs = [work.compare(JOB.format(epochs=1), slow, "--daemon", socket) for _ in range(2)]
            assert [run.summary["files_fetched"] for run in runs] == [COUNT, 0]
            assert slow.stats().total.job_opens == 0 and len(work.engines()) == 1
        finally:
            daemon.terminate()
    assert daemon.returncode == 0 and list(socket.parent.iterdir()) == []
    assert "no daemon is running" in work.run(["true"], "--daemon", socket).summary["reason"]
