"""A slowed, counting FUSE mount for tests: a context manager round the `slowfs` development tool.

with slow_mount(dataset, tmp_path / "mount", read=0.004) as mount:
    run_job(mount.path)
    assert mount.stats().total.bytes_by["gofetch"] > 0
"""

import json
import subprocess
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pytest

SLOWFS = Path(__file__).resolve().parents[1] / "build" / "bin" / "slowfs"
ENGINE = "gofetch"
"""The process name of GoFetch's engine."""

_EXIT_UNAVAILABLE = 3


@dataclass
class Counts:
    """Requests that got past the kernel's caches. The splits are by the name of the process that opened the file."""

    lookups: int = 0
    opens: int = 0
    reads: int = 0
    bytes: int = 0
    streams: int = 0
    abandoned_bytes: int = 0
    opens_by: Counter[str] = field(default_factory=Counter)
    bytes_by: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.opens_by, self.bytes_by = Counter(self.opens_by), Counter(self.bytes_by)

    @property
    def job_opens(self) -> int:
        """Opens by anyone but the engine. A job has several names: PyTorch renames its workers."""
        return self.opens - self.opens_by[ENGINE]

    @property
    def job_bytes(self) -> int:
        """Bytes read by anyone but the engine."""
        return self.bytes - self.bytes_by[ENGINE]


@dataclass
class Stats:
    """What happened since the mount was made or last reset. Unknown paths and names count zero."""

    total: Counts
    paths: defaultdict[str, Counts]
    """Keyed by the path below the mount point, such as "cats/1.jpg"."""
    peak: int
    """The most files that were being opened or read at once."""
    peak_by: Counter[str]


class SlowMount:
    """A live mount of the folder `source` at `path`."""

    def __init__(self, source: Path, path: Path, server: subprocess.Popen[str]) -> None:
        self.source = source
        self.path = path
        self._server = server

    def stats(self) -> Stats:
        stats = self._ask(stats=True)["stats"]
        paths = defaultdict(Counts, {path: Counts(**counts) for path, counts in stats["paths"].items()})
        return Stats(Counts(**stats["total"]), paths, stats["peak"], Counter(stats["peak_by"]))

    def reset(self) -> None:
        """Zeroes the counts. The kernel keeps its caches: mount again for a cold start."""
        self._ask(reset=True)

    def set_delays(
        self,
        *,
        lookup: float | None = None,
        open: float | None = None,
        read: float | None = None,
        mbps: float | None = None,
    ) -> None:
        """Changes the given delays (seconds) or the bandwidth (megabytes a second), and keeps the rest."""
        seconds = {"lookup_ns": lookup, "open_ns": open, "read_ns": read}
        delays: dict[str, float] = {key: round(value * 1e9) for key, value in seconds.items() if value is not None}
        if mbps is not None:
            delays["mbps"] = mbps
        self._ask(delays=delays)

    def break_reads(self, kind: Literal["eio", "hang"], *, process: str = "") -> None:
        """Makes reads fail or hang until `heal`: everyone's, or those of the processes with one name.

        Hang one process before it opens its files, or the pages that it waits for will hold up other readers too.
        """
        self._ask(fault={"kind": kind, "process": process})

    def heal(self) -> None:
        """Ends the fault, and lets hanging reads finish."""
        self._ask(fault={})

    def _ask(self, **request: Any) -> Any:
        assert self._server.stdin and self._server.stdout
        print(json.dumps(request), file=self._server.stdin, flush=True)
        line = self._server.stdout.readline()
        if not line:
            raise RuntimeError(f"slowfs ended with status {self._server.wait()}")
        reply = json.loads(line)
        if "error" in reply:
            raise ValueError(f"slowfs refused {request}: {reply['error']}")
        return reply


@contextmanager
def slow_mount(
    source: Path,
    path: Path,
    *,
    lookup: float = 0,
    open: float = 0,
    read: float = 0,
    mbps: float = 0,
    forget: bool = False,
    no_ctime: bool = False,
    stream: bool = False,
    ttl: float = 60,
    allow_other: bool = False,
) -> Iterator[SlowMount]:
    """Mounts `source` at `path`, cold, with times in seconds. Skips the test where FUSE is unavailable."""
    if not SLOWFS.exists():
        raise FileNotFoundError(f"{SLOWFS} is missing; run `make build`")
    path.mkdir(parents=True, exist_ok=True)
    times = {"lookup": lookup, "open": open, "read": read, "ttl": ttl}
    flags = [f"--{name}={seconds:.9f}s" for name, seconds in times.items()]
    flags += [f"--mbps={mbps}", f"--forget={forget}", f"--stream={stream}", f"--allow-other={allow_other}", "--control"]
    flags += [f"--no-ctime={no_ctime}"]
    pipe = subprocess.PIPE
    with subprocess.Popen([SLOWFS, *flags, source, path], stdin=pipe, stdout=pipe, stderr=pipe, text=True) as server:
        assert server.stdout
        if server.stdout.readline() != "ready\n":
            reason = server.communicate()[1].strip()
            if server.returncode == _EXIT_UNAVAILABLE:
                pytest.skip(reason)
            raise RuntimeError(reason)
        try:
            yield SlowMount(source, path, server)
        finally:
            server.terminate()
            complaints = server.communicate(timeout=30)[1]
        if server.returncode != 0:
            raise RuntimeError(f"slowfs ended with status {server.returncode}: {complaints}")
