"""For jobs that test redirection without torch: has files fetched, and waits until they are."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "python"))

import gofetch
from gofetch._runtime.program import find

ROOT = Path(sys.argv[1])


def engine():
    """This job's engine, as `gofetch status` shows it."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:  # the job's id is noted only once it has started
        for one in json.loads(subprocess.check_output([find(), "status", "--json"])):
            if one["job_pid"] == os.getpid():
                return one
    raise LookupError("the job has no engine")


def cached(*names):
    """The files' paths, once the engine has a copy of each. In a plain run, at once."""
    paths = [ROOT / name for name in names]
    if "GOFETCH_BOARD" in os.environ:
        before = engine()
        gofetch.announce(paths)
        wanted = before["files_fetched"] + before["files_reused"] + len(paths)
        deadline = time.monotonic() + 60
        while (now := engine())["files_fetched"] + now["files_reused"] < wanted:
            assert time.monotonic() < deadline, now
            time.sleep(0.02)
    return paths if len(paths) > 1 else paths[0]


def is_copy(file):
    """Whether an open file was answered from the cache."""
    return "/gofetch-1/" in os.readlink(f"/proc/self/fd/{file if isinstance(file, int) else file.fileno()}")


def expect_copy(file):
    assert is_copy(file) == ("GOFETCH_BOARD" in os.environ)


def pause():
    """Lets the test act, and waits for it."""
    print("paused", flush=True)
    sys.stdin.readline()
