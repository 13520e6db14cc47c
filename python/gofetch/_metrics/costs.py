"""Tells the engine's model of the pipeline how much data the job has, and what its processes cost."""

import os
import time

from .._runtime import abi_gen, native
from .._sample_cache import store

_LOADER_LIMIT = 64

# By type and length rather than identity, since a job may make its datasets anew each epoch.
_epochs: dict[tuple[type, int], int] = {}
_charged = 0, 0  # a process id, and its processor time so far


def epoch_begins(kind: type, length: int) -> None:
    """Called in the loop's process with the dataset's type, and its length or 0."""
    if not _epochs:
        store.set_counter(abi_gen.REPEATING, 0)  # under a daemon, an earlier job may have set it
        rank = os.environ.get("LOCAL_RANK", "")
        loops = max(int(rank) + 1, native.counter(abi_gen.LOOPS)) if rank.isdecimal() else 1
        store.set_counter(abi_gen.LOOPS, loops)
    name = kind, length
    if name in _epochs:
        store.set_counter(abi_gen.REPEATING, 1)
    elif len(_epochs) < _LOADER_LIMIT:
        _epochs[name] = length
    store.set_counter(abi_gen.LENGTH, sum(_epochs.values()))


def charge() -> None:
    """Counts this process's processor time since its last batch."""
    global _charged
    (process, before), _charged = _charged, (os.getpid(), time.process_time_ns())
    if process == _charged[0]:
        native.count(abi_gen.PROCESS_TIME, _charged[1] - before)
