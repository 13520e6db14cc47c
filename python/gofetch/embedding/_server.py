"""The Go process that plans a cache's lookups. internal/embedding/table/serve.go describes the exchange."""

import ctypes
import itertools
import json
import mmap
import os
import struct
import subprocess
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._runtime import program as _program

PROTOCOL = 2
MAX_INDICES = 1 << 26
SEGMENT_WORDS = 8
REQUEST = struct.Struct("4q")
REPLY = struct.Struct("9q")
RUN = struct.Struct("5q")
COUNTS = struct.Struct("7q")
MFD_CLOEXEC = 1
BEFORE, SPILLED, AFTER = range(3)
# What an unusually large batch takes of the shared file beyond this is given back.
KEPT_BYTES = 64 << 20


class TableError(RuntimeError):
    """The tables' Go process refused its settings or was killed, or a file cannot be read or has other rows."""


class Refusal(Exception):
    """A batch has a wrong index or offset, and nothing has changed."""

    def __init__(self, table: int, in_index: bool, reason: str) -> None:
        self.table, self.in_index, self.reason = table, in_index, reason


@dataclass(frozen=True)
class Settings:
    """What a user chooses for a cache. Its size is in bytes, or for a single table in rows."""

    policy: str
    model: str
    prefetcher: str
    confidence: float
    cache_bytes: int = 0
    capacity: int = 0
    prefetch_rows: int = 0


class Run(NamedTuple):
    """Rows to copy, all of one table in memory, or of files that are stored alike."""

    phase: int
    source: int
    length: int
    rows_at: int
    bytes_at: int


class Server:
    """A child process, which ends when this object or this process does. A reply is valid until the next lookup."""

    def __init__(self, settings: dict[str, Any], files: set[int]) -> None:
        # Conda's Pythons have no os.memfd_create.
        self._shared = ctypes.CDLL(None, use_errno=True).memfd_create(b"gofetch-tables", MFD_CLOEXEC)
        if self._shared < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        weakref.finalize(self, os.close, self._shared)
        with open(self._shared, "wb", closefd=False) as shared:
            shared.write(json.dumps(settings | {"protocol": PROTOCOL}).encode())
        # In a session of its own, a Ctrl-C that the program catches does not end it.
        self.process = subprocess.Popen(
            [_program.find(), "serve-table", f"--shared={self._shared}"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            pass_fds=(self._shared, *files),
        )
        self.close = weakref.finalize(self, _stop, self.process, os.getpid())
        assert self.process.stdin and self.process.stdout and self.process.stderr
        self._requests, self._replies = self.process.stdin.fileno(), self.process.stdout.fileno()
        self._errors = self.process.stderr
        self._read(1)
        self._map(1 << 16)

    def _map(self, size: int) -> None:
        length = max(os.fstat(self._shared).st_size, size) + 63 & ~63
        os.ftruncate(self._shared, length)
        self._pages = mmap.mmap(self._shared, length)
        with torch.inference_mode(False):  # Otherwise it could not be written outside that mode.
            self.bytes = torch.frombuffer(self._pages, dtype=torch.uint8)
            self.int32, self.int64 = self.bytes.view(torch.int32), self.bytes.view(torch.int64)

    def lookup(self, segments: list[int], upcoming: int, values: list[Tensor], length: int, known: bool) -> None:
        """Has a batch planned. The last `upcoming` segments are of later ones, and `length` is that of all `values`."""
        words = len(segments)
        if 8 * (words + length) > len(self._pages):
            self._map(16 * (words + length))
        struct.pack_into(f"{words}q", self._pages, 0, *segments)
        if not all(part.is_cpu for part in values):
            by_device = itertools.groupby(values, lambda part: part.device)
            values = [torch.cat(list(parts)).cpu() for _, parts in by_device]
        if values:
            torch.cat(values, out=self.int64[words : words + length])
        try:
            os.write(self._requests, REQUEST.pack(words // SEGMENT_WORDS - upcoming, upcoming, length, known))
        except BrokenPipeError:
            raise self._failure() from None
        reason, table, in_index, slots, offsets, runs_at, runs, counts, end = REPLY.unpack(self._read(REPLY.size))
        if reason:
            raise Refusal(table, bool(in_index), self._read(reason).decode())
        if end > len(self._pages):
            self._map(end)
        self.first_slot, self.first_offset, self._end = slots // 4, offsets // 4, end
        counts_at = runs_at + runs * RUN.size
        self.runs = list(map(Run._make, RUN.iter_unpack(self._pages[runs_at:counts_at])))
        self.counts: Iterator[tuple[int, ...]] = COUNTS.iter_unpack(
            self._pages[counts_at : counts_at + counts * COUNTS.size]
        )

    def finish(self) -> None:
        """Says that the reply has been used."""
        if self._end > KEPT_BYTES:
            self._pages.madvise(mmap.MADV_REMOVE, KEPT_BYTES)

    def _read(self, size: int) -> bytes:
        content = b""
        while len(content) < size:
            if not (more := os.read(self._replies, size - len(content))):
                raise self._failure()
            content += more
        return content

    def _failure(self) -> TableError:
        reason = self._errors.read().decode(errors="replace").strip().removeprefix("gofetch: ")
        return TableError(reason or f"the tables' Go process ended with status {self.process.wait()}")


def _stop(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() == owner:
        process.kill()  # A forked child may hold the pipe open, so closing it is not enough.
        process.wait()
    else:
        process.returncode = 0  # It is the parent's, and not this process's to wait for.
    for pipe in (process.stdin, process.stdout, process.stderr):
        if pipe:
            pipe.close()
