"""The slowed mount that other tests measure with: its control channel and its clean-up."""

import errno
import os
import subprocess
import time

import pytest

from slow_mount import SLOWFS, slow_mount


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    folder.mkdir()
    (folder / "file").write_bytes(b"x" * 100)
    return folder


def test_counts_and_reset(source, tmp_path):
    with slow_mount(source, tmp_path / "mount") as mount:
        subprocess.run(["cat", mount.path / "file"], check=True, capture_output=True)
        stats = mount.stats()
        assert stats.paths["file"].bytes_by == {"cat": 100}
        assert (stats.total.job_opens, stats.total.job_bytes, stats.peak_by["cat"]) == (1, 100, 1)
        mount.reset()
        assert mount.stats().paths["file"].opens == 0
    assert list(mount.path.iterdir()) == []


def test_changing_one_delay_keeps_the_others(source, tmp_path):
    with slow_mount(source, tmp_path / "mount", open=0.1) as mount:
        mount.set_delays(read=0.2)
        start = time.monotonic()
        (mount.path / "file").read_bytes()
        assert time.monotonic() - start >= 0.3


def test_a_seek_on_a_streaming_mount_starts_another_stream(source, tmp_path):
    (source / "large").write_bytes(bytes(16 << 20))
    with slow_mount(source, tmp_path / "mount", stream=True) as mount, (mount.path / "large").open("rb") as file:
        for offset in 8 << 20, 1 << 20:
            assert os.pread(file.fileno(), 1, offset) == b"\0"
        total = mount.stats().total
        assert (total.streams, total.abandoned_bytes) == (2, 2 << 20)


def test_broken_reads_fail_until_healed(source, tmp_path):
    with slow_mount(source, tmp_path / "mount") as mount:
        mount.break_reads("eio")
        with pytest.raises(OSError, match=os.strerror(errno.EIO)):
            (mount.path / "file").read_bytes()
        mount.heal()
        assert (mount.path / "file").read_bytes() == b"x" * 100


def test_unmounts_when_its_parent_dies(source, tmp_path):
    with slow_mount(source, tmp_path / "mount") as mount:  # Skips where FUSE is missing.
        pass
    shell = ["sh", "-c", '"$@" & read line', "sh", SLOWFS, source, mount.path]
    with subprocess.Popen(shell, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"ready\n"
        assert (mount.path / "file").exists()
        parent.communicate(timeout=10)  # Ends the shell, and waits for slowfs to close its output.
    assert list(mount.path.iterdir()) == []
