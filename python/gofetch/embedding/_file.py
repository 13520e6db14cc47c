"""Tables on disk, as .npy files."""

import hashlib
import math
import mmap
import multiprocessing.context
import os
import struct
import weakref
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib import format as npy

from ._server import TableError

DTYPES = {torch.float16: "<f2", torch.float32: "<f4", torch.float64: "<f8"}
HEADER_BYTES = 4096
CHUNK_BYTES = 1 << 24
MAP_NORESERVE = 0x4000  # Without it, a private mapping cannot be larger than memory.


class TableFile:
    """One version of a table's file. It is held open, so it outlasts a file that is renamed over it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(path)
        self.fd = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.fd)
        self.version = self._current_version()
        try:
            with np.errstate(over="ignore"):
                array = npy.open_memmap(f"/proc/self/fd/{self.fd}", mode="r")
        except (ValueError, OverflowError, IsADirectoryError) as error:
            raise ValueError(f"{path} is truncated, or not a .npy file such as save_table writes ({error})") from None
        dtype = next((ours for ours, name in DTYPES.items() if array.dtype == np.dtype(name)), None)
        if dtype is None or not array.flags.c_contiguous:
            raise ValueError(f"{path} must hold float16, float32 or float64 in C order; write it with save_table")
        self.offset: int = array.offset
        self.shape: tuple[int, ...] = array.shape
        self.dtype: torch.dtype = dtype

    def _current_version(self) -> tuple[int, int]:
        status = os.fstat(self.fd)
        return status.st_size, status.st_mtime_ns

    def overwritten(self) -> bool:
        """Whether it has been written to in place, so that this version is gone."""
        return self._current_version() != self.version

    def mapped(self) -> torch.Tensor:
        """All the rows, read as they are touched. Writing to them does not change the file."""
        pages = mmap.mmap(self.fd, 0, flags=mmap.MAP_PRIVATE | MAP_NORESERVE)
        return torch.frombuffer(pages, dtype=self.dtype, count=math.prod(self.shape), offset=self.offset).view(
            self.shape
        )

    def holds(self, weight: torch.Tensor) -> bool:
        """Whether these are its rows."""
        if weight.dtype != self.dtype or self.overwritten():
            return False
        return all(torch.equal(a, b.cpu()) for a, b in zip(_chunks(self.mapped()), _chunks(weight), strict=True))

    @cached_property
    def digest(self) -> str:
        """Of the rows alone, whatever the header."""
        total, end = hashlib.sha256(), self.offset + math.prod(self.shape) * self.dtype.itemsize
        for at in range(self.offset, end, CHUNK_BYTES):
            total.update(os.pread(self.fd, min(CHUNK_BYTES, end - at), at))
        return total.hexdigest()

    def __deepcopy__(self, memo: Any) -> "TableFile":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self.overwritten():
            return TablePath, (self.path, self.shape, self.dtype)
        # A process that is being spawned opens the file at once, so a digest is not worth reading the whole table.
        digest = None if multiprocessing.context.get_spawning_popen() else self.digest
        return TablePath, (self.path, self.shape, self.dtype, self.version, digest)


@dataclass(frozen=True)
class TablePath:
    """A table's file that has yet to be opened, and what it must hold. Without a `version`, any rows will do."""

    path: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    version: tuple[int, int] | None = None
    digest: str | None = None

    def open(self) -> TableFile:
        try:
            file = TableFile(self.path)
        except (OSError, ValueError) as error:
            raise TableError(str(error)) from None
        if (file.shape, file.dtype) != (self.shape, self.dtype):
            found, wanted = (f"{table.dtype} of shape {table.shape}" for table in (file, self))
            raise TableError(f"{self.path} now holds {found}, not {wanted}; make a new EmbeddingBag from it")
        if self.version not in (None, file.version) and (self.digest is None or self.digest != file.digest):
            raise TableError(f"{self.path} has changed since this table was pickled; make a new EmbeddingBag from it")
        return file


def _chunks(weight: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return torch.split(weight.detach(), CHUNK_BYTES // max(weight.shape[1] * weight.itemsize, 1) + 1)


def save_table(weight: torch.Tensor, path: str | os.PathLike[str]) -> None:
    """Write a table for `EmbeddingBag`, replacing any earlier file only once the new one is whole.

    The result is an ordinary .npy file. Its header is padded to a page, so that rows do not straddle disk blocks.
    """
    if weight.dim() != 2 or weight.dtype not in DTYPES:
        found = f"{weight.dtype} of shape {tuple(weight.shape)}"
        raise ValueError(f"a table file holds a matrix of float16, float32 or float64, not {found}")
    fields = repr({"descr": DTYPES[weight.dtype], "fortran_order": False, "shape": tuple(weight.shape)})
    header = b"\x93NUMPY\x01\x00" + struct.pack("<H", HEADER_BYTES - 10) + fields.encode()
    path = Path(path)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(header.ljust(HEADER_BYTES - 1) + b"\n")
            for chunk in _chunks(weight):
                file.write(chunk.cpu().contiguous().numpy().data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
