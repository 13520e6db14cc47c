"""Lets a test's job wait for its engine, so that counts do not depend on the machine."""

import contextlib
import json
import os
import re
import subprocess
import time
from pathlib import Path

_GOFETCH = Path(__file__).resolve().parents[2] / "build" / "bin" / "gofetch"
_WORKSPACE = os.getcwd()
_TICK = 0.12  # the engine publishes its counts a little more often than this
_settled = None


def scouts():
    """The scouts of this test's job that are alive."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            ours = (os.readlink(f"/proc/{pid}/cwd") + "/").startswith(_WORKSPACE + "/")
            if ours and Path(f"/proc/{pid}/comm").read_text() == "gofetch-scout\n":
                found.append(int(pid))
    return found


def _waits_for_the_job(pid):
    """A worker's scout has a low priority, and stays alive a few batches ahead. Others pause in `select`."""
    with contextlib.suppress(OSError):
        if re.search("select|poll", Path(f"/proc/{pid}/wchan").read_text()):
            return True
        asleep = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("S")
        return asleep and os.getpriority(os.PRIO_PROCESS, pid) > os.getpriority(os.PRIO_PROCESS, 0)
    return False


def status():
    """The engine's status, or None in a plain run."""
    if "GOFETCH_BOARD" not in os.environ:
        return None
    command = [_GOFETCH, "status", "--json", "--cache-dir", os.path.join(_WORKSPACE, "cache")]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)[0]


def settle(anew=False):
    """Waits until no scout is at work and the engine has nothing more to fetch.

    `anew` also gives the engine a tick to notice what no event tells it, such as a file's offset.
    """
    global _settled
    if anew:
        _settled = None
    while "GOFETCH_BOARD" in os.environ:
        if all(map(_waits_for_the_job, scouts())):
            now = status()
            progress = [now[key] for key in ("planned", "files_fetched", "bytes_fetched", "bytes_warmed")]
            if progress == _settled and now["in_flight"] == 0 and now["state"] != "unresponsive":
                return
            _settled = progress
        time.sleep(_TICK)


def await_loading(least):
    """Waits for the engine to bring so many bytes. The work on a file that stays open shows in no other count."""
    deadline = time.monotonic() + 60
    while (now := status()) and now["bytes_fetched"] + now["bytes_warmed"] < least and time.monotonic() < deadline:
        time.sleep(_TICK)
