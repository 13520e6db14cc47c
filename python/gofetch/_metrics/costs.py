"""Tells the engine's model of the pipeline how much data the job has, and what its processes cost."""

import os
import time

from .._runtime import abi_gen, native
from .._sample_cache import store
from . import epochs

_LOADER_LIMIT = 64
_MOST_EPOCHS = 1 << 20

# By type and length rather than identity, since a job may make its datasets anew each epoch.
_epochs: dict[tuple[type, int], epochs.Turns] = {}
_charged = 0, 0  # a process id, and its processor time so far


def epoch_begins(kind: type, length: int) -> None:
    """Called in the loop's process with the dataset's type, and its length or 0."""
    if not _epochs:
        store.set_counter(abi_gen.REPEATING, 0)  # under a daemon, an earlier job may have set them
        store.set_counter(abi_gen.EPOCHS_LEFT, 0)
        native.count(abi_gen.STARTS, 1)
        rank = os.environ.get("LOCAL_RANK", "")
        loops = max(int(rank) + 1, native.counter(abi_gen.LOOPS)) if rank.isdecimal() else 1
        store.set_counter(abi_gen.LOOPS, loops)
    name, turns = (kind, length), epochs.turns_left() if store.wanted() else {}
    if name in _epochs:
        store.set_counter(abi_gen.EPOCHS_LEFT, min(epochs.epochs_left(_epochs[name], turns), _MOST_EPOCHS))
        store.set_counter(abi_gen.REPEATING, 1)
    if name in _epochs or len(_epochs) < _LOADER_LIMIT:
        _epochs[name] = turns
    store.set_counter(abi_gen.LENGTH, sum(length for _, length in _epochs))


def charge() -> None:
    """Counts this process's processor time since its last batch."""
    global _charged
    (process, before), _charged = _charged, (os.getpid(), time.process_time_ns())
    if process == _charged[0]:
        native.count(abi_gen.PROCESS_TIME, _charged[1] - before)
