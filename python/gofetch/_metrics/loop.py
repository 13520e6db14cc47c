"""Times the job's loops and workers, for the verdict. It runs none of the job's code and keeps no descriptor."""

import os
import threading
import time
from typing import NamedTuple

from .._runtime import abi_gen, native
from .._runtime.patching import ignoring

_QUICK, _MEASURED_ONE_IN = 30_000_000, 5


class Workers(NamedTuple):
    """The processes that make a loader's batches."""

    number: int
    prefetch_factor: int
    persistent: bool
    pin_thread: int
    """The id of the thread that pins their batches, or 0."""


class _Loop(threading.local):
    """One thread's loop. It may draw from several loaders in turn, so the clocks are not kept by iterator."""

    received = 0  # when the last batch came, or 0 at the start of an epoch
    asked = 0
    starting = 0  # when an iterator began to start its workers, or 0
    thread_cpu = 0  # when it asked
    process_cpu = 0
    pin_thread = 0
    pin_cpu = 0
    making = 0  # when this thread last began to make a batch
    unmeasured = 0


_loop = _Loop()
# A job's tests may replace these, or its file system.
_open, _read, _close = os.open, os.read, os.close


def workers_start() -> None:
    _loop.starting = time.monotonic_ns()


def epoch_begins(workers: int) -> None:
    if _loop.starting:
        native.count(abi_gen.START, time.monotonic_ns() - _loop.starting)
    native.workers(workers)
    native.count(abi_gen.EPOCHS, 1)
    _loop.received = _loop.starting = 0


def loop_asks(workers: int) -> None:
    now, used = time.monotonic_ns(), time.process_time_ns()
    if _loop.received > _loop.asked:
        native.count(abi_gen.STEP, now - _loop.received)
        native.count(abi_gen.LOOP_CPU, used - _loop.process_cpu)
        _cover(workers, _loop.received, now)
    _loop.asked, _loop.process_cpu, _loop.thread_cpu = now, used, time.thread_time_ns()


def loop_receives(workers: Workers) -> None:
    now, used = time.monotonic_ns(), time.process_time_ns()
    _cover(workers.number, _loop.asked, now)
    if workers.number:
        if not _loop.received:
            native.count(abi_gen.FIRST_WAIT, now - _loop.asked)
        native.count(abi_gen.LOOP_CPU, used - _loop.process_cpu)
        native.count(abi_gen.HANDOVER, time.thread_time_ns() - _loop.thread_cpu + _pinning(workers.pin_thread))
        native.count(abi_gen.PREFETCH_FACTORS, workers.prefetch_factor)
        native.count(abi_gen.PERSISTENT_BATCHES, workers.persistent)
    _loop.received, _loop.process_cpu = now, used


def count_bytes_for_device(size: int, pinned: bool) -> None:
    native.count(abi_gen.PINNED_BYTES if pinned else abi_gen.PAGEABLE_BYTES, size)


def _cover(workers: int, since: int, now: int) -> None:
    """Counts a stretch of the loop: once for each worker, and for the wall clock as far as no other rank has."""
    native.count(abi_gen.WORKER_TIME, workers * (now - since))
    covered = native.counter(abi_gen.LOOP_CLOCK)
    # Ranks that race here both move the clock. The next call takes the excess back, from both counters.
    native.count(abi_gen.LOOP_CLOCK, now - covered)
    native.count(abi_gen.LOOP_WALL, max(now - max(since, covered), since - now))


def _pinning(thread: int) -> int:
    """Processor time that the loader's pinning thread has used since the last batch."""
    if thread:
        with ignoring(OSError):
            # Unlike pthread_getcpuclockid, this is safe once the thread has ended.
            used = time.clock_gettime_ns(~thread << 3 | 6)
            before = _loop.pin_cpu if _loop.pin_thread == thread else used
            _loop.pin_thread, _loop.pin_cpu = thread, used
            return used - before
    return 0


def _queued() -> int:
    """How long this thread has waited for a core so far, or 0 where the kernel does not say."""
    with ignoring(OSError):
        fd = _open("/proc/thread-self/schedstat", os.O_RDONLY)
        try:
            return int((_read(fd, 128) + b" 0 0").split()[1])
        finally:
            _close(fd)
    return 0


def making() -> int | None:
    """Begins a batch. Where batches are quick, only some are measured, since asking the kernel is not."""
    now, before = time.monotonic_ns(), _loop.making
    _loop.making, _loop.unmeasured = now, _loop.unmeasured + 1
    return _queued() if now - before > _QUICK or _loop.unmeasured == _MEASURED_ONE_IN else None


def made(queued_before: int | None) -> None:
    """Ends a batch. Without this count, a worker that lacks a core would look like one that waits for storage."""
    if queued_before is not None:
        weight = _loop.unmeasured if time.monotonic_ns() - _loop.making < _QUICK else 1
        native.count(abi_gen.SAMPLE_QUEUED, weight * max(_queued() - queued_before, 0))
        _loop.unmeasured = 0
