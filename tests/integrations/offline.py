"""Runs other people's libraries where they can reach nothing but the test's own files and servers."""

import importlib.util
import sys

import pytest

from harness import Workspace

# Ray and others listen on every interface, report their use or look for updates.
LOOPBACK_ONLY = """
import fcntl, os, socket, struct, sys
with socket.socket() as control:
    fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP
os.execvp(sys.argv[1], sys.argv[1:])
"""
QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, Ray then keeps to loopback
    "RAY_USAGE_STATS_ENABLED": "0",
}


class Offline(Workspace):
    """Runs each command, with its engine, in a network namespace that has only loopback."""

    def __init__(self, path):
        super().__init__(path)
        if (tried := self.plain(["true"], check=False)).status != 0:
            pytest.skip(f"this needs a network namespace: {tried.stderr}")

    def plain(self, command, *, env=None, **options):
        inside = ["unshare", "-rn", sys.executable, "-IS", "-c", LOOPBACK_ONLY, *command]
        return super().plain(inside, env={**QUIET, "HOME": str(self.path), **(env or {})}, **options)


def needs(library):
    """As `pytest.importorskip`, but leaves the import, which is slow and may start threads, to the jobs."""
    try:
        found = importlib.util.find_spec(library)
    except ModuleNotFoundError:
        found = None
    return pytest.mark.skipif(found is None, reason=f"could not import '{library}'")
