"""Tables on disk."""

import difflib
import hashlib
import mmap
import multiprocessing.context
import os
import stat
import struct
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from . import _formats
from ._server import TableError

PathLike = str | os.PathLike[str]
HEADER_BYTES = 4096
CHUNK_BYTES = 1 << 24
MAP_NORESERVE = 0x4000  # Without it, a private mapping cannot be larger than memory.


class TensorFile:
    """One version of a file of tensors. It is held open, so it outlasts a file that is renamed over it."""

    def __init__(self, path: PathLike) -> None:
        self.path = os.path.abspath(path)
        self.fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # A pipe must not make it wait.
        weakref.finalize(self, os.close, self.fd)
        self.version = self._current_version()
        try:
            if not stat.S_ISREG(os.fstat(self.fd).st_mode):
                raise ValueError("it is not a regular file")
            self.places = _formats.places(self.fd)
        except ValueError as error:
            raise ValueError(f"cannot read {self.path}: {error}") from None

    def _current_version(self) -> tuple[int, int]:
        status = os.fstat(self.fd)
        return status.st_size, status.st_mtime_ns

    def overwritten(self) -> bool:
        """Whether it has been written to in place, so that this version is gone."""
        return self._current_version() != self.version

    def prefix_of(self, wanted: Sequence[Sequence[str]]) -> str:
        """What precedes some tensors' names, such as `state_dict.`. Each may be under any of several names."""
        common: set[str] | None = None
        for names in wanted:
            ends = tuple(f".{name}" for name in names)
            found = {f".{key}".removesuffix(end)[1:] for key in self.places for end in ends if f".{key}".endswith(end)}
            if not (common := found if common is None else common & found):
                some = ", ".join(map(repr, difflib.get_close_matches(names[0], self.places, 3, 0)))
                where = " beside the others" if found else ""
                raise ValueError(f"{self.path} has no tensor {names[0]!r}{where}; the nearest are {some}")
        if not common or "" in common:
            return ""
        first, *others = sorted(common)
        if others:
            reason = f"has {wanted[0][0]!r} in both {first!r} and {others[0]!r}; name one with key= or prefix="
            raise ValueError(f"{self.path} {reason}")
        return f"{first}."

    def find(self, names: Sequence[str], prefix: str | None = None) -> str:
        """The full name of a tensor."""
        prefix = self.prefix_of([names]) if prefix is None else prefix
        if key := next((prefix + name for name in names if prefix + name in self.places), None):
            return key
        raise ValueError(f"{self.path} has no tensor {prefix + names[0]!r}")

    def mapped(self, key: str) -> Tensor:
        """A tensor that is read as it is touched. Writing to it does not change the file."""
        return _mapped(self.fd, self.places[key])

    def snapshot(self, key: str) -> Tensor:
        """As `mapped`, but it outlasts an overwrite, as when a checkpoint is saved where it came from."""
        if not os.fstat(self.fd).st_mode & 0o222 or not os.access(f"/proc/self/fd/{self.fd}", os.W_OK):
            return self.mapped(key)
        place, folder = self.places[key], os.path.dirname(self.path)
        size = place.span * place.dtype.itemsize
        try:
            with tempfile.TemporaryFile(dir=folder if os.access(folder, os.W_OK) else None) as copy:
                while (done := os.fstat(copy.fileno()).st_size) < size:
                    if not os.sendfile(copy.fileno(), self.fd, place.offset + done, size - done):
                        raise TableError(f"{self.path} was overwritten")
                return _mapped(copy.fileno(), place._replace(offset=0))
        except OSError as error:
            reason = (
                f"a table cannot be copied from {self.path} for a state dict ({error}); a read-only file needs no copy"
            )
            raise TableError(reason) from None


def _mapped(fd: int, place: _formats.Place) -> Tensor:
    with torch.inference_mode(False):
        if place.span == 0:
            return torch.empty(place.shape, dtype=place.dtype, device="cpu")
        skipped = place.offset % mmap.ALLOCATIONGRANULARITY
        length, flags = skipped + place.span * place.dtype.itemsize, mmap.MAP_PRIVATE | MAP_NORESERVE
        pages = mmap.mmap(fd, length, flags=flags, offset=place.offset - skipped)
        return torch.frombuffer(pages, dtype=place.dtype, offset=skipped).as_strided(place.shape, place.strides)


class TableFile:
    """A table in an open file."""

    def __init__(self, file: TensorFile, key: str) -> None:
        self.file, self.key, self.path = file, key, file.path
        place = file.places[key]
        self.offset, self.shape, self.dtype = place.offset, place.shape, place.dtype
        if not place.contiguous:
            raise ValueError(f"the table in {file.path} is not stored row by row; write it with save_table")

    def mapped(self) -> Tensor:
        return self.file.mapped(self.key)

    def holds(self, weight: Tensor) -> bool:
        """Whether these are its rows."""
        if weight.dtype != self.dtype or self.file.overwritten():
            return False
        return all(torch.equal(a, b.cpu()) for a, b in zip(_chunks(self.mapped()), _chunks(weight), strict=True))

    @cached_property
    def digest(self) -> str:
        """Of the rows alone, whatever else the file holds."""
        total, end = hashlib.sha256(), self.offset + self.file.places[self.key].span * self.dtype.itemsize
        for at in range(self.offset, end, CHUNK_BYTES):
            total.update(os.pread(self.file.fd, min(CHUNK_BYTES, end - at), at))
        return total.hexdigest()

    def __deepcopy__(self, memo: Any) -> "TableFile":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # A process that is being spawned opens the file at once, so a digest is not worth reading the whole table.
        digest = None if multiprocessing.context.get_spawning_popen() else self.digest
        return TablePath, (self.path, self.key, self.shape, self.dtype, self.file.version, digest)


class OpenFiles(dict[str, TensorFile]):
    """Opens each file once, so that all tables that are taken from it together are of one version."""

    def __missing__(self, path: str) -> TensorFile:
        self[path] = TensorFile(path)
        return self[path]

    def table(self, path: PathLike, key: str | None, likely: tuple[str, ...] = ()) -> TableFile:
        """Without a key, the file's tensor if it has no name or nothing is likely, or else the first likely one."""
        file = self[os.path.abspath(path)]
        if key is None and ("" in file.places or (len(file.places) == 1 and not likely)):
            return TableFile(file, next(iter(file.places)))
        if key is None and not likely:
            some = ", ".join(map(repr, list(file.places)[:3]))
            raise ValueError(f"{file.path} has {len(file.places)} tensors, such as {some}; name the table with key=")
        return TableFile(file, key if key in file.places else file.find(likely if key is None else [key]))


@dataclass(frozen=True)
class TablePath:
    """A table's file that has yet to be opened, and what it must hold. Without a `version`, any rows will do."""

    path: str
    key: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    version: tuple[int, int] | None = None
    digest: str | None = None

    def open(self, files: OpenFiles) -> TableFile:
        try:
            table = files.table(self.path, self.key)
        except (OSError, ValueError) as error:
            raise TableError(str(error)) from None
        if (table.shape, table.dtype) != (self.shape, self.dtype):
            found, wanted = (f"{each.dtype} of shape {each.shape}" for each in (table, self))
            raise TableError(f"{self.path} now holds {found}, not {wanted}; make a new table from it")
        if self.version not in (None, table.file.version) and (self.digest is None or self.digest != table.digest):
            raise TableError(f"{self.path} has changed since this table was pickled; make a new table from it")
        return table


def _chunks(weight: Tensor) -> tuple[Tensor, ...]:
    return torch.split(weight.detach(), CHUNK_BYTES // max(weight.shape[1] * weight.itemsize, 1) + 1)


def save_table(weight: Tensor, path: PathLike) -> None:
    """Write a table, or what `quantize` made of one, replacing any earlier file only once the new one is whole.

    The result is an ordinary .npy file. Its header is padded to a page, so that rows do not straddle disk blocks.
    """
    if weight.dim() != 2 or weight.dtype not in _formats.NPY_TYPES:
        found = f"{weight.dtype} of shape {tuple(weight.shape)}"
        raise ValueError(f"a table file holds a float16, bfloat16, float32, float64 or quantized matrix, not {found}")
    fields = repr({"descr": _formats.NPY_TYPES[weight.dtype], "fortran_order": False, "shape": tuple(weight.shape)})
    header = b"\x93NUMPY\x01\x00" + struct.pack("<H", HEADER_BYTES - 10) + fields.encode()
    path = Path(path)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(header.ljust(HEADER_BYTES - 1) + b"\n")
            for chunk in _chunks(weight):
                file.write(chunk.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
