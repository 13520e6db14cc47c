"""Finds where the tensors lie in a .npy file, a safetensors file or a PyTorch checkpoint, without reading them."""

import io
import json
import math
import os
import pickle
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import torch
from numpy.lib import format as npy

# NumPy has no bfloat16, so a .npy file holds it as a record of that name. It writes ml_dtypes' as two plain bytes.
NPY_TYPES: dict[torch.dtype, Any] = {
    torch.float16: "<f2",
    torch.float32: "<f4",
    torch.float64: "<f8",
    torch.bfloat16: [("bfloat16", "<u2")],
    torch.uint8: "|u1",
}
_FROM_NPY = {np.dtype(name): dtype for dtype, name in NPY_TYPES.items()} | {np.dtype("V2"): torch.bfloat16}
_TYPES = [
    (torch.float64, "F64", "DoubleStorage"),
    (torch.float32, "F32", "FloatStorage"),
    (torch.float16, "F16", "HalfStorage"),
    (torch.bfloat16, "BF16", "BFloat16Storage"),
    (torch.int64, "I64", "LongStorage"),
    (torch.int32, "I32", "IntStorage"),
    (torch.int16, "I16", "ShortStorage"),
    (torch.int8, "I8", "CharStorage"),
    (torch.uint8, "U8", "ByteStorage"),
    (torch.bool, "BOOL", "BoolStorage"),
]
_FROM_SAFETENSORS = {name: dtype for dtype, name, _ in _TYPES}
_FROM_STORAGE = {name: dtype for dtype, _, name in _TYPES}

MAX_INDEX_BYTES = 100 << 20
MAX_NESTING = 32


class Place(NamedTuple):
    """A tensor in a file. Its strides count values."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @property
    def span(self) -> int:
        """The values from its first to its last."""
        return 0 if 0 in self.shape else 1 + sum((n - 1) * s for n, s in zip(self.shape, self.strides, strict=True))

    @property
    def contiguous(self) -> bool:
        pairs = zip(self.shape, self.strides, _c_strides(self.shape), strict=True)
        return all(length == 1 or stride == wanted for length, stride, wanted in pairs)


def _c_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def places(fd: int) -> dict[str, Place]:
    """The tensors of an open file, by name. That of a .npy file has the empty name. A fault is a ValueError."""
    with open(f"/proc/self/fd/{fd}", "rb") as file:
        start = os.pread(fd, 9, 0)
        try:
            if start.startswith(npy.MAGIC_PREFIX):
                found = _in_npy(file)
            elif start.startswith(b"PK\3\4"):
                found = _in_checkpoint(file)
            elif start[8:] == b"{":
                found = _in_safetensors(file)
            else:
                raise ValueError("it is not a .npy file, a safetensors file, or a zip file from torch.save")
            for name, place in found.items():
                if not all(type(n) is int and n >= 0 for n in (place.offset, *place.shape, *place.strides)):
                    raise ValueError(f"the shape or the place of {name!r} is not valid")
                if place.offset + place.span * place.dtype.itemsize > os.fstat(fd).st_size:
                    raise ValueError("it is truncated")
        except ValueError:
            raise
        except Exception as error:  # Unpickling can raise anything.
            raise ValueError(f"it is damaged, truncated or unreadable ({type(error).__name__}: {error})") from None
    return found


def _in_npy(file: BinaryIO) -> dict[str, Place]:
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, by_column, dtype = read(file)
    if dtype not in _FROM_NPY:
        raise ValueError(f"it holds {dtype}, and a table is float16, bfloat16, float32, float64 or quantized")
    strides = _c_strides(shape[::-1])[::-1] if by_column else _c_strides(shape)
    return {"": Place(file.tell(), shape, strides, _FROM_NPY[dtype])}


def _check_index_size(size: int) -> None:
    if size > MAX_INDEX_BYTES:
        raise ValueError(f"its list of tensors has {size} bytes, over the limit of {MAX_INDEX_BYTES}")


def _in_safetensors(file: BinaryIO) -> dict[str, Place]:
    (size,) = struct.unpack("<Q", file.read(8))
    _check_index_size(size)
    found = {}
    for name, entry in json.loads(file.read(size)).items():
        if name != "__metadata__" and (dtype := _FROM_SAFETENSORS.get(entry["dtype"])):
            (start, end), shape = entry["data_offsets"], tuple(entry["shape"])
            found[name] = Place(8 + size + start, shape, _c_strides(shape), dtype)
            if start < 0 or end - start != found[name].span * dtype.itemsize:
                raise ValueError(f"the size of {name!r} does not suit its shape")
    return found


class _Inert:
    """Stands for whatever else a checkpoint names, so that none of its code runs."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    __setstate__ = __setitem__ = __call__ = append = extend = add = __init__


class _Checkpoint(pickle.Unpickler):
    def __init__(self, file: BinaryIO, archive: zipfile.ZipFile) -> None:
        self._file, self._archive = file, archive
        self._folder = archive.namelist()[0].partition("/")[0]
        order = f"{self._folder}/byteorder"
        if order in archive.namelist() and archive.open(order).read(8) != b"little":
            raise ValueError("it was saved on a big-endian machine")
        index = archive.getinfo(f"{self._folder}/data.pkl")
        _check_index_size(index.file_size)
        super().__init__(io.BytesIO(archive.read(index)))

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in _FROM_STORAGE:
            return _FROM_STORAGE[name]
        known = {
            "collections.OrderedDict": OrderedDict,
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
        }
        return known.get(f"{module}.{name}") or type("Inert", (_Inert,), {})

    def persistent_load(self, storage: Any) -> Any:
        return storage

    def _tensor(self, storage: Any, first: int, shape: Any, strides: Any, *_: Any) -> Place | None:
        _, dtype, key = storage[:3]
        if not isinstance(dtype, torch.dtype):
            return None
        entry = self._archive.getinfo(f"{self._folder}/data/{key}")
        if entry.compress_type != zipfile.ZIP_STORED:
            raise ValueError("it is compressed; load it and save it again with torch.save")
        name_bytes, extra_bytes = struct.unpack("<2H", os.pread(self._file.fileno(), 4, entry.header_offset + 26))
        start = entry.header_offset + 30 + name_bytes + extra_bytes
        place = Place(start + first * dtype.itemsize, tuple(shape), tuple(strides), dtype)
        if first < 0 or (place.span and (first + place.span) * dtype.itemsize > entry.file_size):
            raise ValueError("a tensor is larger than its storage")
        return place


def _in_checkpoint(file: BinaryIO) -> dict[str, Place]:
    """The keys of nested dicts are joined with dots."""
    seen: set[int] = set()

    def walk(value: Any, names: tuple[str, ...]) -> Iterator[tuple[str, Place]]:
        if isinstance(value, Place):
            yield ".".join(names), value
        elif isinstance(value, dict) and id(value) not in seen:
            if len(names) == MAX_NESTING:
                raise ValueError(f"its dicts are nested more than {MAX_NESTING} deep")
            seen.add(id(value))
            for name, inner in value.items():
                yield from walk(inner, (*names, str(name)))

    with zipfile.ZipFile(file) as archive:
        found = dict(walk(_Checkpoint(file, archive).load(), ()))
    if not found:
        raise ValueError("it holds no tensor, alone or in dicts; save the model's state_dict(), not the model")
    return found
