"""One version of a table's rows, wherever they are stored."""

import os
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from . import _int8
from ._file import OpenFiles, PathLike, TableFile, TablePath, TensorFile
from ._formats import NPY_TYPES
from ._server import TableError

Store = Tensor | TableFile | TablePath


@dataclass
class Stats:
    """Counts since the table was made. A row counts once in a batch, however often the batch names it."""

    batches: int = 0
    indices: int = 0
    hits: int = 0  # rows that the policy had kept
    prefetched: int = 0  # rows that had been fetched ahead
    on_demand: int = 0  # rows that a lookup had to fetch
    wasted: int = 0  # rows fetched ahead, and dropped unused


@dataclass(eq=False)
class Rows:
    """A table as its cache knows it."""

    name: str  # empty for a table that has a cache to itself
    store: Store
    like: Tensor  # empty, with the width, type and device of the outputs
    int8: bool
    key: str | None = None  # under which it was last found in a file
    # The tensor whose version counter shows changes: the store, or a mapping of it that `.weight` has given out.
    watched: Tensor | None = None
    file: TensorFile | None = None  # that the store reads, or maps

    def __post_init__(self) -> None:
        if isinstance(self.store, Tensor):
            self.store = self.watched = in_host_memory(self.store)
        else:
            self.key = self.store.key

    @classmethod
    def of(cls, name: str, store: Tensor | TableFile, dtype: torch.dtype | None, device: Any) -> "Rows":
        """Checks that the store is a table."""
        int8, found = store.dtype == torch.uint8, f"{store.dtype} of shape {tuple(store.shape)}"
        if len(store.shape) != 2 or 0 in store.shape or store.dtype not in NPY_TYPES:
            raise ValueError(about(name, f"a table is a matrix of 16- to 64-bit floats that is not empty, not {found}"))
        if int8 and not _int8.looks_packed(store if isinstance(store, Tensor) else store.mapped()):
            raise ValueError(about(name, f"these rows of {found} have no scales; make them with quantize()"))
        width = store.shape[1] - _int8.TRAILER_BYTES * int8
        with torch.inference_mode(False):
            like = torch.empty(0, width, dtype=dtype or (torch.float32 if int8 else store.dtype), device=device)
        return cls(name, store, like, int8)

    def replaced(self, store: Tensor | TableFile, dtype: torch.dtype | None = None) -> "Rows":
        """The table with other rows, which must suit it. Its outputs keep their type unless one is given."""
        new = Rows.of(self.name, store, dtype or self.like.dtype, self.like.device)
        if new.int8 != self.int8:
            reason = (
                "it is quantized; pass the new rows through quantize()" if self.int8 else "the new rows are quantized"
            )
            raise ValueError(about(self.name, f"{reason}, or make a new table"))
        if tuple(store.shape) != tuple(self.store.shape):
            shapes = f"its shape is {tuple(self.store.shape)}, and that of the new rows {tuple(store.shape)}"
            raise ValueError(about(self.name, shapes))
        new.key = self.key if new.key is None else new.key
        return new

    def moved(self, like: Tensor) -> "Rows":
        return replace(self, like=like)

    @property
    def cached_dtype(self) -> torch.dtype:
        return torch.uint8 if self.int8 else self.like.dtype

    def open(self, files: OpenFiles) -> Tensor | TableFile:
        """The store as it is now. A file that has been overwritten is opened anew."""
        store = self.store
        if self.watched is not None and self.watched._version > 0:
            store = self.watched
        if self.file is not None and self.file.overwritten():
            if not isinstance(store, TableFile):
                reason = (
                    f"{self.file.path} was overwritten after some rows had been changed in memory; swap in new rows"
                )
                raise TableError(about(self.name, reason))
            store, self.watched = TablePath(store.path, store.key, store.shape, store.dtype), None
        if isinstance(store, TablePath):
            self.store, self.file = store, None  # as it stays if that fails
            store = store.open(files)
        self.store = store
        if isinstance(store, TableFile):
            self.file = store.file
        return store

    def lend(self) -> Tensor:
        """All the rows, as a tensor through which they can be changed."""
        store = self.open(OpenFiles())
        if self.watched is None:
            self.watched = store if isinstance(store, Tensor) else store.mapped()
        with torch.inference_mode(False):
            return self.watched.as_subclass(Weight)

    def __reduce__(self) -> tuple[Any, ...]:
        store = self.store if isinstance(self.store, TablePath) else self.open(OpenFiles())
        return Rows, (self.name, store, self.like, self.int8, self.key)


class Weight(Tensor):
    """A table's `.weight`. A plain tensor's `.data` has a version counter of its own, which would hide writes.

    Its copies and pickles, and a parameter that is made of it, are of PyTorch's own types.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @property
    def data(self) -> Tensor:
        return Tensor.detach(self)

    @data.setter
    def data(self, rows: Tensor) -> None:
        if rows.shape != self.shape:
            raise ValueError(f"the table's shape is {tuple(self.shape)}, and that of the new rows {tuple(rows.shape)}")
        self.copy_(rows.detach())

    def detach(self) -> Tensor:
        return self.data.as_subclass(Weight)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_is_param":  # nn.Parameter marks a subclass's instance so, rather than make one of its own.
            name, value = "__class__", torch.nn.Parameter
        super().__setattr__(name, value)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.data.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.data.__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


def about(name: str, message: object) -> str:
    return f"table {name!r}: {message}" if name else str(message)


def in_host_memory(weight: Tensor, copy: bool = False) -> Tensor:
    """A tensor whose version counter shows changes. One made in inference mode has none, so it is copied."""
    with torch.inference_mode(False):
        return Tensor.detach(weight).to("cpu", copy=copy or weight.is_inference())


def names_in_files(name: str) -> tuple[str, ...]:
    return (f"{name}.weight", name) if name else ()


def store_of(
    name: str, weight: Tensor | PathLike, files: OpenFiles, key: str | None = None, copy: bool = False
) -> Tensor | TableFile:
    """What a user has given as a table's rows."""
    if not isinstance(weight, Tensor | str | os.PathLike):
        raise TypeError(about(name, f"a table is a tensor or the path of a file, not {type(weight).__name__}"))
    try:
        if not isinstance(weight, Tensor):
            return files.table(weight, key, names_in_files(name))
        if weight.is_meta:
            raise ValueError("its weight is on the meta device, and has no rows; give a checkpoint")
        return _int8.from_quantized(weight) if weight.is_quantized else in_host_memory(weight, copy)
    except ValueError as error:
        raise ValueError(about(name, error)) from None
