"""The Go process that plans one table's lookups. internal/embedding/table/serve.go describes the exchange."""

import contextlib
import fcntl
import json
import os
import struct
import subprocess
import weakref
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from .._runtime import program as _program

MAX_INDICES = 1 << 26
REQUEST = struct.Struct("3q")
REPLY = struct.Struct("7q")
PIPE_BYTES = 1 << 20


class TableError(RuntimeError):
    """The table's Go process refused its settings or was killed, or its file cannot be read or has other rows."""


@dataclass(frozen=True)
class Settings:
    """tableSettings in internal/cli/servetable.go."""

    rows: int
    row_bytes: int
    capacity: int
    prefetch_rows: int
    policy: str
    model: str
    prefetcher: str
    confidence: float
    file: str = ""
    offset: int = 0
    protocol: int = 1


class Plan(NamedTuple):
    """Plan in internal/embedding/table/planner.go."""

    local: Tensor
    slots: Tensor
    missing: Tensor
    keep_from: Tensor
    keep_to: Tensor
    ahead: Tensor
    ahead_to: Tensor
    prefetched: int
    wasted: int


class Server:
    """A child process, which ends when this object or this process does."""

    def __init__(self, settings: Settings, fd: int | None = None) -> None:
        """With `fd`, it reads that open file, whatever `settings.file` names by now."""
        self.owner = os.getpid()
        self._path = settings.file
        self._alias = "" if fd is None else f"/proc/self/fd/{fd}"
        # In a session of its own, a Ctrl-C that the program catches does not end it.
        self.process = subprocess.Popen(
            [_program.find(), "serve-table", json.dumps(asdict(replace(settings, file=self._alias)))],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            pass_fds=() if fd is None else (fd,),
        )
        self.close = weakref.finalize(self, _stop, self.process, self.owner)
        assert self.process.stdin and self.process.stdout and self.process.stderr
        self._requests, self._replies = self.process.stdin.fileno(), self.process.stdout.fileno()
        self._errors = self.process.stderr
        with contextlib.suppress(OSError):  # A user's share of pipe memory may be spent, which only costs speed.
            fcntl.fcntl(self._replies, fcntl.F_SETPIPE_SZ, PIPE_BYTES)

    def lookup(self, indices: Tensor, upcoming: list[Tensor], known: bool) -> Plan:
        """Plan a batch. With a file, `read_rows` must follow. Tensors are flat int64, on the CPU."""
        header = REQUEST.pack(len(indices), sum(map(len, upcoming)), known)
        request = memoryview(b"".join([header, *(part.numpy().data for part in (indices, *upcoming))]))
        try:
            while request:
                request = request[os.write(self._requests, request) :]
        except BrokenPipeError:
            raise self._failure() from None
        refusal, slots, missing, kept, ahead, prefetched, wasted = REPLY.unpack(self._read(REPLY.size))
        if refusal:
            raise IndexError(self._read(refusal).decode())
        sizes = [len(indices), slots, missing, kept, kept, ahead, ahead]
        lists = torch.empty(sum(sizes), dtype=torch.int64, device="cpu")
        self._fill(lists.numpy().data)
        return Plan._make([*lists.split_with_sizes(sizes), prefetched, wasted])

    def read_rows(self, rows: Tensor) -> None:
        """Receive the last plan's missing rows, into a contiguous tensor on the CPU."""
        self._fill(rows.numpy().data)

    def _read(self, size: int) -> bytearray:
        content = bytearray(size)
        self._fill(memoryview(content))
        return content

    def _fill(self, buffer: memoryview) -> None:
        rest = buffer.cast("B") if buffer.nbytes else None
        while rest:
            count = os.readv(self._replies, [rest])
            if count == 0:
                raise self._failure()
            rest = rest[count:]

    def _failure(self) -> TableError:
        reason = self._errors.read().decode(errors="replace").strip().removeprefix("gofetch: ")
        reason = reason.replace(self._alias, self._path)
        return TableError(reason or f"the table's Go process ended with status {self.process.wait()}")


def _stop(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() == owner:
        process.kill()  # A forked child may hold the pipe open, so closing it is not enough.
        process.wait()
    else:
        process.returncode = 0  # It is the parent's, and not this process's to wait for.
    for pipe in (process.stdin, process.stdout, process.stderr):
        if pipe:
            pipe.close()
