"""What the benchmarks share. They run the programs that `make build` made."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

PROGRAMS = Path(__file__).resolve().parents[1] / "build" / "bin"
GOFETCH = PROGRAMS / "gofetch"
NFS = ("--lookup=2ms", "--open=2ms", "--read=4ms")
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


def backdate(root: Path) -> None:
    """The same for a whole tree."""
    for path in root, *root.rglob("*"):
        os.utime(path, (time.time() - 7 * 86400,) * 2)


class Mount(NamedTuple):
    path: Path
    sent: Callable[[], int]
    """The bytes that its source has given so far."""


def _bytes_read(server: subprocess.Popen[bytes]) -> int:
    assert server.stdin is not None and server.stdout is not None
    server.stdin.write(b'{"stats": true}\n')
    server.stdin.flush()
    return int(json.loads(server.stdout.readline())["stats"]["total"]["bytes"])


@contextlib.contextmanager
def slow_mount(source: Path, *flags: str) -> Iterator[Path]:
    with counted_mount(source, *flags) as mount:
        yield mount.path


@contextlib.contextmanager
def counted_mount(source: Path, *flags: str) -> Iterator[Mount]:
    """A new, and so cold, mount of the folder, with slowfs's flags."""
    mount = Path(tempfile.mkdtemp())
    try:
        command = [PROGRAMS / "slowfs", *flags, "--control", source, mount]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            try:
                if server.stdout is None or server.stdout.readline() != b"ready\n":
                    sys.exit("The slowed mount did not start; it needs FUSE.")
                yield Mount(mount, lambda: _bytes_read(server))
            finally:
                server.terminate()
    finally:
        with contextlib.suppress(OSError):
            mount.rmdir()


@contextlib.contextmanager
def memory_cgroup(limit: int, parent: Path | None) -> Iterator[Path]:
    memberships = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    version1 = parent is None and "memory" in memberships
    root = Path("/sys/fs/cgroup/memory" + memberships["memory"]) if version1 else parent or Path("/sys/fs/cgroup")
    group = root / f"gofetch-benchmark-{os.getpid()}"
    group.mkdir()
    try:
        (group / ("memory.limit_in_bytes" if version1 else "memory.max")).write_text(str(limit))
        yield group
    finally:
        while (group / "cgroup.procs").read_text():
            time.sleep(0.1)
        group.rmdir()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def serving(ready: Callable[[], bool], *command: object) -> Iterator[None]:
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen([str(word) for word in command], stdout=log, stderr=log) as server,
    ):
        try:
            while not ready():
                if server.poll() is not None:
                    log.seek(0)
                    sys.exit(f"{command[0]} did not start: {log.read()}")
                time.sleep(0.02)
            yield
        finally:
            server.terminate()


@contextlib.contextmanager
def mounted(*command: object) -> Iterator[Path]:
    """The command gets the mount point as its last word."""
    mount = Path(tempfile.mkdtemp())
    try:
        with serving(mount.is_mount, *command, mount):
            yield mount
    finally:
        with contextlib.suppress(OSError):
            mount.rmdir()


class Bucket(NamedTuple):
    endpoint: str
    name: str
    key: str = "benchmark"

    @property
    def remote(self) -> str:
        """Its name for rclone."""
        keys = f"access_key_id={self.key},secret_access_key={self.key}"
        return f":s3,provider=Other,{keys},endpoint='{self.endpoint}':{self.name}"

    def mount(self, *flags: str) -> contextlib.AbstractContextManager[Path]:
        return mounted("rclone", "mount", "--config=", "--quiet", "--read-only", *flags, self.remote)

    def sent(self) -> int:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.endpoint}/.sent") as answer:
            return int(answer.read())


@contextlib.contextmanager
def slow_bucket(folder: Path) -> Iterator[Bucket]:
    """Serves a folder as a bucket on loopback, with 30 ms to the first byte and 50 MB/s for each response."""
    port = free_port()
    # With ETags, the server would read a whole object for each request.
    flags = "--config=", "--log-level=EMERGENCY", "--etag-hash=", "--buffer-size=0", f"--addr=127.0.0.1:{port}"
    with (
        serving(lambda: listens(port), "rclone", "serve", "s3", *flags, folder.parent),
        subprocess.Popen([PROGRAMS / "slowhttp", f"http://127.0.0.1:{port}"], stdout=subprocess.PIPE) as proxy,
    ):
        try:
            assert proxy.stdout is not None
            yield Bucket(proxy.stdout.readline().decode().strip(), folder.name)
        finally:
            proxy.terminate()
