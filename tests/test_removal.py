"""The engine closes a file before the job removes it, so that it neither stays on the disk nor under a hidden name."""

import os
import shutil
import subprocess
import textwrap

import pytest

from harness import wait_until, write_blobs

SIZE = 2 << 20
# At this speed the engine cannot finish a file while a test runs.
CRAWLING = ("--max-bandwidth", "2kB")
PREAMBLE = f"""
import contextlib, ctypes, shutil, signal
from announced import *

ENGINE = engine()["pid"]

def engine_has():
    paths = set()
    for link in Path(f"/proc/{{ENGINE}}/fd").iterdir():
        with contextlib.suppress(OSError):
            paths.add(os.readlink(link))
    return {{path for path in paths if path.startswith(str(ROOT))}}

def being_read(path, how):
    gofetch.announce([gofetch.Range(path, 0, {SIZE // 2}) if how == "range" else path])
    deadline, seen = time.monotonic() + 60, 0
    while seen < 5:  # the engine's first opens, which find out what kind of mount this is, are brief
        seen = seen + 1 if str(path) in engine_has() else 0
        assert time.monotonic() < deadline, engine()
        time.sleep(0.02)
    return path
"""


@pytest.fixture
def hiding(mount, tmp_path):
    """A slow mount that, like NFS, keeps a removed file under a hidden name for as long as it is open."""
    if not shutil.which("bindfs"):
        pytest.skip("bindfs is not installed")
    write_blobs(tmp_path / "source" / "data", 6, SIZE)
    slow, point = mount(tmp_path / "source", open=0.002, read=0.002), tmp_path / "hiding"
    point.mkdir()
    with subprocess.Popen(["bindfs", "-f", "--no-allow-other", slow.path, point]) as server:
        try:
            wait_until(lambda: os.path.ismount(point) or server.poll() is not None)
            assert server.poll() is None
            yield point
        finally:
            server.terminate()


def run(work, body, root):
    return work.run(work.script(PREAMBLE + textwrap.dedent(body), root, torch=False), *CRAWLING)


def test_the_mount_hides_open_files(hiding):
    with open(hiding / "data" / "00000.bin", "rb"), pytest.raises(OSError, match="not empty"):
        shutil.rmtree(hiding / "data")


@pytest.mark.parametrize("how", ["whole", "range"])
def test_a_folder_that_the_engine_is_reading_can_be_removed(work, hiding, how):
    body = f"""
        being_read(ROOT / "data/00003.bin", {how!r})
        shutil.rmtree(ROOT / "data")
        print(os.listdir(ROOT), engine_has())
    """
    done = run(work, body, hiding)
    assert done.stdout == "[] set()\n"
    assert done.summary["errors"] == 0


def test_each_way_of_removing_a_file_closes_it_first(work, mount):
    body = """
        ways = {
            "unlink": os.unlink,
            "remove": lambda path: ctypes.CDLL(None).remove(bytes(path)),
            "rename over": lambda path: os.replace(ROOT / "00005.bin", path),
            "mv over": lambda path: subprocess.run(["mv", ROOT / "00004.bin", path], check=True),
        }
        for number, (name, remove) in enumerate(ways.items()):
            remove(being_read(ROOT / f"{number:05d}.bin", "range"))
            assert not engine_has(), name
    """
    run(work, body, mount(write_blobs(work.path / "data", 6, SIZE)).path)


def test_a_stopped_engine_does_not_keep_the_job_from_removing_a_file(work, mount):
    body = """
        path = being_read(ROOT / "00000.bin", "range")
        os.kill(ENGINE, signal.SIGSTOP)
        os.unlink(path)
        with contextlib.suppress(ProcessLookupError):  # it may have been replaced
            os.kill(ENGINE, signal.SIGCONT)
        print(os.listdir(ROOT))
    """
    assert run(work, body, mount(write_blobs(work.path / "data", 1, SIZE)).path).stdout == "[]\n"
