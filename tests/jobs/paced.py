"""The tests' loop for an accelerator that is never faster than GoFetch, so that counts do not depend on the machine.

Scripts import all that is here, the modules too.
"""

import contextlib
import json
import os
import subprocess
import time
from pathlib import Path

import loop
from loop import ROOT, Blobs, absorb, np, random, torch  # noqa: F401
from torch.utils import data  # noqa: F401
from torch.utils.data import DataLoader, Dataset, IterableDataset  # noqa: F401

_GOFETCH = Path(__file__).resolve().parents[2] / "build" / "bin" / "gofetch"
_WORKSPACE = os.getcwd()
_TICK = 0.12  # the engine publishes its counts a little more often than this
_settled = None


class Indexed(Dataset):
    def __init__(self, get, size=192):
        self.get, self.size = get, size

    def __len__(self):
        return self.size

    def __getitem__(self, i):
        return self.get(i)


def blobs(folder="blobs"):
    return Blobs(os.path.join(ROOT, folder))


def scouts():
    """The scouts of this test's job that are alive."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            ours = (os.readlink(f"/proc/{pid}/cwd") + "/").startswith(_WORKSPACE + "/")
            if ours and Path(f"/proc/{pid}/comm").read_text() == "gofetch-scout\n":
                found.append(int(pid))
    return found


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
        if not scouts():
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


def train(loader, every=4, loading=0, **options):
    """`loop.train`, settling after the first few batches and then after every so many.

    With `loading`, the last of those first batches also waits for the engine to bring so many bytes.
    """

    def each(_, step):
        if loading and step == 3:
            await_loading(loading)
        if step < 4 or step % every == 0:
            settle()

    loop.train(loader, pause=0, each=each, **options)
