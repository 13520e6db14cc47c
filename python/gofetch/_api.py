"""What a program may call by choice."""

import itertools
import json
import operator
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ._runtime import program, startup

StrPath = str | os.PathLike[str]

_ANNOUNCE_LIMIT = 1 << 19
_MESSAGE_ENTRIES = 8192
_PLAN = time.monotonic_ns()
_WARNING = re.compile(r"^gofetch: warning: .*\n", re.MULTILINE)


class GoFetchError(RuntimeError):
    """GoFetch could not be started."""


class Range(NamedTuple):
    """A part of a file, in bytes."""

    path: StrPath
    offset: int
    length: int


def enable(
    *,
    cache_dir: StrPath | None = None,
    cache_size: int | str | None = None,
    memory_size: int | str | None = None,
    revalidate: float | str | None = None,
    exclude: Sequence[str] = (),
    max_inflight: int | None = None,
    max_bandwidth: int | str | None = None,
    shared: str | None = None,
    dataset_id: str | Sequence[str] = (),
    config: StrPath | None = None,
    daemon: StrPath | None = None,
) -> None:
    """Prefetches for this process and those that it starts, as `gofetch run` would, until it ends.

    The settings are those of `gofetch run`. With `daemon`, the engine of the `gofetch daemon` at that socket is used,
    with its settings. Under `gofetch run`, and on a second call, this does nothing. A doubtful setting gets a warning
    on standard error.

    Raises:
        GoFetchError: if a setting is wrong or the engine cannot be started.
    """
    if sys.platform != "linux":
        raise GoFetchError(f"GoFetch runs on Linux only, and this is {sys.platform}")
    from ._runtime import abi_gen, native

    if not native.attach():
        if daemon is not None:
            address = f"0:{os.path.abspath(daemon)}.board"
        else:
            settings = {
                "cache-dir": cache_dir,
                "cache-size": cache_size,
                "memory-size": memory_size,
                "revalidate": revalidate,
                "max-inflight": max_inflight,
                "max-bandwidth": max_bandwidth,
                "config": config,
            }
            flags = [f"--{name}={_text(value)}" for name, value in settings.items() if value is not None]
            for name, values in (("exclude", exclude), ("dataset-id", dataset_id)):
                flags += [f"--{name}={value}" for value in ([values] if isinstance(values, str) else values)]
            # Every user of the machine can read a command line, and the URL may hold a password.
            address = _start_engine(flags, {} if shared is None else {"GOFETCH_SHARED": shared or "off"})
        if not native.attach(address):
            raise GoFetchError(f"no daemon of this user and version is running at {daemon or address}")
        # Workers that are spawned rather than forked attach by these.
        boot = os.path.join(os.path.dirname(native.LIBRARY), "_boot")
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [boot, os.environ.get("PYTHONPATH")]))
        os.environ[abi_gen.BOARD_VARIABLE] = address
    native.intercept()
    startup.install()


def _text(value: object) -> str:
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)


def _start_engine(flags: list[str], variables: dict[str, str]) -> str:
    """Returns the board's address, and sets the variables that carry settings to the hooks."""
    try:
        command = [program.find(), "daemon", "--json", f"--for-process={os.getpid()}", *flags]
    except FileNotFoundError as error:
        raise GoFetchError(str(error)) from None
    # The shell leaves it an orphan, so that it is not among the children that the program waits for.
    started = subprocess.run(
        ["/bin/sh", "-c", '"$@" &', "sh", *command],
        env={**os.environ, **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        start_new_session=True,
        check=False,
    )
    said = started.stderr.decode(errors="replace")
    if sys.stderr is not None:
        # Printed as `gofetch run` prints them: under `-W error`, warnings.warn would end the job.
        sys.stderr.writelines(_WARNING.findall(said))
    if not started.stdout:
        raise GoFetchError(_WARNING.sub("", said).removeprefix("gofetch: ").strip())
    ready = json.loads(started.stdout)
    os.environ.update(entry.split("=", 1) for entry in ready["environment"])
    return str(ready["board"])


def announce(reads: Iterable[StrPath | Range]) -> bool:
    """Says which files, or which ranges of files, this program will read next, in order.

    Files are kept a window ahead of the program's opens, and each call adds to those announced before. Ranges are
    loaded into memory at once, so announce those of the next few batches rather than of an epoch. A wrong announcement
    only wastes reads.

    Returns:
        Whether an engine was told. Without `gofetch run` or `enable()` none is, and nothing happens.

    Raises:
        ValueError: for a negative offset or length, or more than 524,288 reads in one call.
    """
    if isinstance(reads, str | bytes | os.PathLike | Range):
        raise TypeError("announce takes a list of reads; put a single one in brackets")
    items = list(itertools.islice(reads, _ANNOUNCE_LIMIT + 1))
    if len(items) > _ANNOUNCE_LIMIT:
        raise ValueError(f"announce takes at most {_ANNOUNCE_LIMIT:,} reads at a time; call it again as they are used")
    wanted = [read for item in items if (read := _checked(item))]
    if sys.platform != "linux":
        return False
    from ._runtime import native

    if not native.attach():
        return False
    native.intercept()
    files: list[native.Entry] = []
    ranges: list[native.Entry] = []
    for path, offset, length in wanted:
        if name := native.normalize(path):
            (ranges if length else files).append((0, offset, length, name))
    told, name_of_plan = True, f"{os.getpid()}:announced"
    for plan, entries in (
        (native.Plan(name_of_plan, "stream", _PLAN), files),
        (native.Plan(name_of_plan + " ranges", "background", _PLAN + 1), ranges),
    ):
        for start in range(0, len(entries), _MESSAGE_ENTRIES):
            told = told and plan.send(entries[start : start + _MESSAGE_ENTRIES])
    return told


def _checked(read: StrPath | Range) -> tuple[bytes, int, int] | None:
    """A path, an offset and a length that is 0 for a whole file; or None for an empty range."""
    if not isinstance(read, tuple):
        return os.fsencode(read), 0, 0
    path, offset, length = os.fsencode(read[0]), operator.index(read[1]), operator.index(read[2])
    if offset < 0 or length < 0:
        raise ValueError(f"{read} has a negative offset or length")
    return (path, offset, length) if length else None
