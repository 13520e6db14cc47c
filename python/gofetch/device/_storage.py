"""Reads files straight into a device's memory: by GPUDirect Storage, or else through pinned buffers."""

import contextlib
import math
import operator
import os
import stat
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from .._integrations.torch import tensors as _tensors
from . import _cufile, _lanes, _npy

BLOCK = 4096
CHUNK = 16 << 20


class Read(NamedTuple):
    """What was read, and how it really came."""

    tensor: torch.Tensor
    route: str
    """`direct` (DMA), `cufile` (perhaps DMA), `cufile-compat` (not DMA), `pinned` or `host`."""
    reason: str | None
    """Why the route is not `direct`."""


def read(
    path: str | os.PathLike[str],
    offset: int = 0,
    length: int | None = None,
    *,
    device: torch.device | str | int | None = None,
) -> Read:
    """Reads a file, or a range of it, into a tensor of bytes. Under `gofetch run` a remote file comes from its copy.

    Args:
        length: by default to the end of the file.
        device: by default the current GPU, or the CPU where there is none.

    Raises:
        ValueError: if the range is not within the file.
    """
    target = _lanes.choose(device)
    with _open(path) as fd:
        return _read(fd, os.fspath(path), operator.index(offset), length, target)


def read_npy(
    path: str | os.PathLike[str], rows: slice | None = None, *, device: torch.device | str | int | None = None
) -> Read:
    """Reads a .npy array, or some consecutive rows of it, into a tensor of its shape and type.

    Raises:
        ValueError: if the file is not a whole .npy file of numbers.
    """
    target, name = _lanes.choose(device), os.fspath(path)
    with _open(path) as fd:
        dtype, shape, column_major, offset = _npy.parse(fd, name)
        if rows is not None:
            if not isinstance(rows, slice) or rows.step not in (None, 1):
                raise ValueError(f"rows is {rows!r}; give consecutive ones, such as slice(100, 200)")
            if not shape or (column_major and len(shape) > 1):
                raise ValueError(f"{name!r} is not stored row by row, so it can only be read whole")
            wanted = range(shape[0])[rows]
            offset += wanted.start * math.prod(shape[1:]) * dtype.itemsize
            shape = (len(wanted), *shape[1:])
        data, route, reason = _read(fd, name, offset, math.prod(shape) * dtype.itemsize, target)
    if data.storage_offset() % dtype.itemsize or data.data_ptr() % dtype.itemsize:
        data = data.clone()
    array = data.view(dtype) if len(data) else torch.empty(0, dtype=dtype, device=target)
    array = array.view(shape[::-1]).permute(tuple(range(len(shape)))[::-1]) if column_major else array.view(shape)
    return Read(array, route, reason)


@contextlib.contextmanager
def _open(path: str | os.PathLike[str]) -> Iterator[int]:
    """Opens a file as a dataset would, so that GoFetch brings it to the local disk first."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise ValueError(f"{os.fspath(path)!r} is not a regular file")
    hooks = None
    if sys.platform == "linux" and os.environ.get("GOFETCH_BOARD"):
        from .._runtime import native as _native

        hooks = _native if _native.attach() else None
    before = hooks.fetching(True) if hooks else False
    try:
        fd = os.open(path, os.O_RDONLY)
    finally:
        if hooks:
            hooks.fetching(before)
    try:
        yield fd
    finally:
        os.close(fd)


def _read(fd: int, name: str, offset: int, length: int | None, device: torch.device) -> Read:
    size = os.fstat(fd).st_size
    length = size - offset if length is None else operator.index(length)
    if offset < 0 or length < 0 or offset + length > size:
        raise ValueError(f"{name!r} has {size:,} bytes, so {length:,} cannot be read at {offset:,}")
    if device.type != "cuda" or not length:
        tensor = torch.empty(length, dtype=torch.uint8, device="cpu")
        _fill(tensor, fd, offset)
        return Read(tensor.to(device), "host", f"the device is {device}" if length else "there was nothing to read")
    with torch.cuda.device(device):
        try:
            return through_cufile(_cufile.library(), fd, offset, length, device)
        except _cufile.Unavailable as error:
            reason = str(error)
        tensor = torch.empty(length, dtype=torch.uint8, device=device)
        through_pinned(_lanes.Cuda(device), tensor, fd, offset)
        return Read(tensor, "pinned", reason)


def _fill(tensor: torch.Tensor, fd: int, offset: int) -> None:
    view = _tensors.memory(tensor)
    while view:
        if not (got := os.preadv(fd, [view], offset)):
            raise OSError("the file was shortened while it was being read")
        view, offset = view[got:], offset + got


def through_cufile(cufile: Any, fd: int, offset: int, length: int, device: torch.device) -> Read:
    """Reads whole blocks to an aligned address, since anything else is bounced, and returns a view of the range."""
    first, skipped = offset - offset % BLOCK, offset % BLOCK
    span = -(-(skipped + length) // BLOCK) * BLOCK
    room = torch.empty(span + BLOCK, dtype=torch.uint8, device=device)
    start = -room.data_ptr() % BLOCK
    if device.type == "cuda":  # cuFile knows nothing of streams, and earlier work may still be using this memory
        torch.cuda.current_stream(device).synchronize()
    try:
        direct = os.open(f"/proc/self/fd/{fd}", os.O_RDONLY | os.O_DIRECT)  # the copy, if fd is one
    except OSError as error:
        raise _cufile.Unavailable(f"the file cannot be opened for direct I/O ({error.strerror})") from None
    try:
        with cufile.register(direct) as handle:
            before, done = cufile.direct_reads(), 0
            while done < skipped + length:
                got = cufile.read(handle, room.data_ptr() + start + done, span - done, first + done)
                if done + got < skipped + length and got < BLOCK:
                    raise OSError("the file was shortened while it was being read")
                done += got if done + got >= skipped + length else got - got % BLOCK
            route, reason = cufile.route(before)
    finally:
        os.close(direct)
    return Read(room[start + skipped : start + skipped + length], route, reason)


def through_pinned(cuda: _lanes.Cuda, out: torch.Tensor, fd: int, offset: int, chunk: int = CHUNK) -> None:
    """Reads into one pinned buffer while the other is being copied."""
    buffers: list[list[Any]] = [[cuda.pinned(min(chunk, len(out))), None] for _ in range(1 + (len(out) > chunk))]
    cuda.follow_loop()
    try:
        for turn, at in enumerate(range(0, len(out), chunk)):
            buffer, copied = slot = buffers[turn % 2]
            if copied is not None:
                copied.synchronize()
            part = buffer[: len(out) - at]
            _fill(part, fd, offset + at)
            with cuda.on_side():
                cuda.upload_into(out[at : at + len(part)], part)
            slot[1] = cuda.mark()
    finally:
        cuda.mark().synchronize()
