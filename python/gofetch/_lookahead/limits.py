"""The limits on memory and tasks that a scout must leave to the job. preload/scout/watchdog.c reads the gauges."""

import ctypes
import functools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from .._runtime import native
from .._runtime.patching import ignoring

MEMORY, TASKS = "memory", "tasks"

_KIB, _MIB = 1 << 10, 1 << 20
_UNLIMITED = 1 << 60
_SCOUT_TASKS = 3  # the scout, its watchdog, and for a moment its parent
_STATUS, _MEMINFO, _LOAD = "/proc/self/status", "/proc/meminfo", "/proc/loadavg"

# For each version of cgroups: the files of its limits and of its use, and what of that use the kernel can reclaim.
_MEMORY_FILES = (
    (("memory.max", "memory.high"), "memory.current", ("active_file", "inactive_file", "slab_reclaimable")),
    (("memory.limit_in_bytes",), "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
)


class _Reading(ctypes.Structure):
    _fields_ = (("path", ctypes.c_char_p), ("key", ctypes.c_char_p), ("scale", ctypes.c_int64))


class Gauge(ctypes.Structure):
    """As in preload/scout/scout.h."""

    _fields_ = (("base", ctypes.c_int64), ("readings", _Reading * 4))


class Limit(NamedTuple):
    resource: str
    gauge: Gauge
    """The room that is left, less a reserve for the job. A scout is ended when this falls below zero."""
    need: int
    """The most of that room that a scout can take without running any code."""

    def room(self) -> int:
        return int(native.room(ctypes.byref(self.gauge)))


def current() -> list[Limit]:
    """All that apply to this process."""
    resident = _number(_STATUS, "\nRssAnon:")
    limits = _given(resident)
    if any(limit.resource == MEMORY and limit.room() < limit.need for limit in limits):
        # Pages that are shared with workers would be copied without a scout too. To count the rest is slow.
        unshared = _number("/proc/self/smaps_rollup", "\nPrivate_Dirty:")
        if 0 <= unshared < resident:
            return _given(unshared)
    return limits


def _given(copied_kib: int) -> list[Limit]:
    # A page is copied when the job writes it, and the job may write all of them at once, as may each other rank.
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    scale = _KIB * (int(ranks) if ranks.isdecimal() else 1)
    need = scale * copied_kib
    total = _KIB * _number(_MEMINFO, "\nMemTotal:")
    limits = [_limit(MEMORY, -_memory_reserve(total), need, (_MEMINFO, "\nMemAvailable:", _KIB))]
    if _number("/proc/sys/vm/overcommit_memory") == 2:  # a fork is charged for all that it could write
        readings = (_MEMINFO, "\nCommitLimit:", _KIB), (_MEMINFO, "\nCommitted_AS:", -_KIB)
        limits.append(_limit(MEMORY, -_memory_reserve(total), scale * _number(_STATUS, "\nVmData:"), *readings))
    for folder in _own_cgroups(_text("/proc/self/cgroup")):
        limits += of_cgroup(folder, need)
    return [*limits, *_of_user()]


def of_cgroup(folder: str, memory_need: int) -> Iterator[Limit]:
    for names, used, reclaimable in _MEMORY_FILES:
        if sizes := [size for name in names if 0 <= (size := _number(f"{folder}/{name}")) < _UNLIMITED]:
            readings = [(f"{folder}/memory.stat", f"\n{key} ", 1) for key in reclaimable]
            base = min(sizes) - _memory_reserve(min(sizes))
            yield _limit(MEMORY, base, memory_need, (f"{folder}/{used}", "", -1), *readings)
    if (most := _number(f"{folder}/pids.max")) >= 0:
        yield _limit(TASKS, most - _task_reserve(most), _SCOUT_TASKS, (f"{folder}/pids.current", "", -1))


def allow_threads(limits: list[Limit]) -> bool:
    """Whether a scout could start a thread for each core, twice over, and leave the job its room."""
    return all(limit.room() >= _thread_need() for limit in limits if limit.resource == TASKS)


def _thread_need() -> int:
    return 2 * (os.cpu_count() or 1) + 32


def _of_user() -> Iterator[Limit]:
    """RLIMIT_NPROC. Only the machine's count of tasks is cheap to read, so other users' are counted once, if at all."""
    most, everyones = _number("/proc/self/limits", "\nMax processes"), _number(_LOAD, "/")
    if most >= 0:
        base = most - _task_reserve(most)
        others = 0 if base - everyones > 2 * _thread_need() else everyones - _tasks_of(os.getuid())
        yield _limit(TASKS, base + others, _SCOUT_TASKS, (_LOAD, "/", -1))


def _tasks_of(user: int) -> int:
    paths = (f"/proc/{name}/status" for name in os.listdir("/proc") if name.isdecimal())
    return sum(max(_number(path, "\nThreads:"), 0) for path in paths if _number(path, "\nUid:") == user)


def pins_memory_unsafely() -> bool:
    """Before Linux 5.12, a fork can part a process from the pages that it has pinned for a network card."""
    version = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    return version < (5, 12) and _number(_STATUS, "\nVmPin:") > 0


def _memory_reserve(limit: int) -> int:
    return min(max(limit // 20, 32 * _MIB), 1024 * _MIB)


def _task_reserve(limit: int) -> int:
    return min(max(limit // 8, 8), 64)


def _limit(resource: str, base: int, need: int, *readings: tuple[str, str, int]) -> Limit:
    encoded = tuple(_Reading(os.fsencode(path), key.encode(), scale) for path, key, scale in readings)
    return Limit(resource, Gauge(base, encoded), need)


def _number(path: str, key: str = "") -> int:
    return int(native.number(os.fsencode(path), key.encode()))


def _text(path: str) -> str:
    with ignoring(OSError), open(path, "rb") as file:
        return os.fsdecode(file.read())
    return ""


@functools.lru_cache(maxsize=1)
def _own_cgroups(membership: str) -> list[str]:
    return cgroup_folders(membership, _text("/proc/self/mountinfo"))


def cgroup_folders(membership: str, mounts: str) -> list[str]:
    """The folders of a process's cgroups for memory and tasks, and of their ancestors as far as they are mounted."""
    groups = [row for line in membership.splitlines() if len(row := line.split(":", 2)) == 3]
    paths = {controller: path for _, controllers, path in groups for controller in controllers.split(",")}
    folders = []
    for line in mounts.splitlines():
        mount, system = (part.split(" ") for part in line.partition(" - ")[::2])
        if len(mount) < 5 or system[0] not in ("cgroup", "cgroup2"):
            continue
        root, at = (re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), name) for name in mount[3:5])
        controllers = {""} if system[0] == "cgroup2" else {"memory", "pids"} & set(system[-1].split(","))
        for path in (paths[controller] for controller in sorted(controllers & paths.keys())):
            inside = (path + "/").startswith(root.rstrip("/") + "/") and "/.." not in path
            names = [name for name in path[len(root) :].split("/") if name] if inside else []
            folders += [os.path.join(at, *names[:depth]) for depth in range(len(names), -1, -1)]
    return list(dict.fromkeys(folders))
