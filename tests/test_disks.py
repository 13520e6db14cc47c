"""A disk is copied from only if it measures slower than the cache's. Both disks here are ext4 on a loop device."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import wait_until, write_blobs

COUNT, SIZE = 64, 16384
PROBE_READS = 12
JOB = """
    import zlib
    from announced import *
    paths = sorted(ROOT.glob("*.bin"))
    gofetch.announce(paths)
    pause()
    for path in paths:
        with open(path, "rb") as file:
            print(zlib.crc32(file.read()))
            print(is_copy(file), file=sys.stderr)
"""


@pytest.fixture
def image(tmp_path):
    if os.geteuid() != 0 or not shutil.which("mke2fs"):
        pytest.skip("a loop device needs root and mke2fs")
    data, path = write_blobs(tmp_path / "data", COUNT, SIZE), tmp_path / "images" / "disk"
    path.parent.mkdir()
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-b", "4096", "-d", data, path, "8M"], check=True)
    return path


@contextlib.contextmanager
def mounted(image, point):
    point.mkdir()
    if complaint := subprocess.run(["mount", "-o", "loop,ro", image, point], capture_output=True, text=True).stderr:
        pytest.skip(complaint)
    try:
        yield point
    finally:
        subprocess.run(["umount", point], check=True)


def device_reads(disk):
    device = disk.stat().st_dev
    return int(Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat").read_text().split()[0])


def run_once(work, disk, ready):
    """Runs the job, which reads when the engine's status satisfies `ready`."""
    with work.start(work.script(JOB, disk, torch=False)) as job:
        job.expect("paused")
        wait_until(lambda: any(map(ready, work.engines())))
        job.resume()
        run = job.finish()
    assert "paused\n" + run.stdout == work.plain(work.script(JOB, work.path / "data", torch=False), input="").stdout
    return run


def test_a_slow_disk_is_copied(work, mount, image):
    if subprocess.check_output(["stat", "-fc", "%T", work.path]) == b"tmpfs\n":
        pytest.skip("the temporary folder is in memory, where copies of a disk gain nothing")
    slow = mount(image.parent, read=0.05)
    with mounted(slow.path / image.name, work.path / "disk") as disk:
        run = run_once(work, disk, lambda engine: engine["files_fetched"] == COUNT)
    assert run.job_stderr.split() == ["True"] * COUNT
    assert run.summary["bytes_fetched"] == COUNT * SIZE


def test_a_warm_fast_disk_is_left_alone(work, image):
    # An image on the cache's own disk would count as that disk, and not be measured.
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as memory,
        mounted(shutil.copy(image, memory), work.path / "disk") as disk,
    ):
        for path in disk.glob("*.bin"):
            path.read_bytes()
        before = device_reads(disk)
        run = run_once(work, disk, lambda engine: engine["planned"] and not engine["in_flight"])
        assert device_reads(disk) - before <= PROBE_READS
    assert run.job_stderr.split() == ["False"] * COUNT
    assert (run.summary["bytes_fetched"], run.summary["bytes_warmed"]) == (0, 0)
