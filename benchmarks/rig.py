"""What the benchmarks share. They run the programs that `make build` made."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PROGRAMS = Path(__file__).resolve().parents[1] / "build" / "bin"
GOFETCH = PROGRAMS / "gofetch"
OBJECT_STORE = ("--lookup=15ms", "--read=30ms", "--forget")


def gofetch(*words: object) -> Any:
    """Runs a command, and returns the JSON that it prints, if any."""
    done = subprocess.run([GOFETCH, *map(str, words)], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout or "null")


def write_backdated(path: Path, content: bytes) -> None:
    """Dates it a week back, since GoFetch checks young files more often."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    os.utime(path, (time.time() - 7 * 86400,) * 2)


@contextlib.contextmanager
def slow_mount(source: Path, *flags: str) -> Iterator[Path]:
    """A new, and so cold, mount of the folder, with slowfs's flags."""
    mount = Path(tempfile.mkdtemp())
    try:
        command = [PROGRAMS / "slowfs", *flags, "--control", source, mount]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            try:
                if server.stdout is None or server.stdout.readline() != b"ready\n":
                    sys.exit("The slowed mount did not start; it needs FUSE.")
                yield mount
            finally:
                server.terminate()
    finally:
        with contextlib.suppress(OSError):
            mount.rmdir()
