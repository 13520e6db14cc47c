"""Tells the engine's model of the pipeline how much data the job has, and what its processes cost."""

import contextlib
import os
import sys
import time
from typing import Any

from .._runtime import abi_gen, native
from .._sample_cache import store

_LOADER_LIMIT = 64

# By type and length rather than identity, since a job may make its datasets anew each epoch.
_epochs: dict[tuple[type, int], int] = {}
_charged = 0, 0  # a process id, and its processor time so far


def epoch_begins(loader: Any) -> None:
    if sys.modules["torch.utils.data"].get_worker_info() is not None:
        return
    if not _epochs:
        store.set_counter(abi_gen.REPEATING, 0)  # under a daemon, an earlier job may have set it
        rank = os.environ.get("LOCAL_RANK", "")
        loops = max(int(rank) + 1, native.counter(abi_gen.LOOPS)) if rank.isdecimal() else 1
        store.set_counter(abi_gen.LOOPS, loops)
    length = 0
    if not isinstance(loader.dataset, sys.modules["torch.utils.data"].IterableDataset):  # whose length may be costly
        with contextlib.suppress(Exception):
            length = len(loader.dataset)
    name = type(loader.dataset), length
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
