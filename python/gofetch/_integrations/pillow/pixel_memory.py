"""Copies pixels out of and into the memory of Pillow's images."""

import ctypes
import functools
import sys
from ctypes import POINTER, c_char_p, c_int, c_int64, c_ssize_t, c_void_p
from typing import Any

from ..._runtime.native import _declare, _quick
from ..._sample_cache.store import address

BYTES = {"1": 1, "L": 1, "P": 1, "LA": 2, "PA": 2, "I;16": 2, "I;16B": 2, "I;16L": 2, "RGB": 3, "YCbCr": 3}
BYTES |= {"RGBA": 4, "CMYK": 4, "I": 4, "F": 4}
"""The most that a stored pixel takes, for each mode that can be stored."""

_widen = _declare(_quick, "widen", None, c_void_p, c_void_p, c_int64)
_narrow = _declare(_quick, "narrow", None, c_void_p, c_void_p, c_int64)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_view = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_ssize_t, c_int)(("PyMemoryView_FromMemory", ctypes.pythonapi))
_WRITABLE = 0x200


class _ArrowArray(ctypes.Structure):
    """The start of the Arrow C data interface's array."""


_ArrowArray._fields_ = (
    *((name, c_int64) for name in ("length", "nulls", "offset", "buffer_count", "child_count")),
    ("buffers", POINTER(c_void_p)),
    ("children", POINTER(POINTER(_ArrowArray))),
)


def _library() -> Any:
    return sys.modules["PIL.Image"].core


def pack(image: Any, own: memoryview | None) -> bytes | bytearray | None:
    if own is not None:  # several times as fast as Pillow's raw encoder
        narrow = bytearray(len(own) // 4 * 3)
        _narrow(address(narrow), address(own), len(own) // 4)
        return narrow
    encoder = _library().raw_encoder(image.mode, image.mode)
    encoder.setimage(image, (0, 0, *image.size))
    _, status, pixels = encoder.encode(image.size[0] * image.size[1] * BYTES[image.mode])
    return pixels if status == 1 else None


def memory(image: Any) -> memoryview | None:
    """An RGB image's own pixels, good while the image lives; or None if they cannot be had."""
    return _exported(image) if image.mode == "RGB" and _exports_memory() else None


def unpack(image: Any, own: memoryview | None, pixels: memoryview) -> bool:
    """Fills an image, and says whether there were enough pixels. They may lie at the end of its own memory."""
    if own is not None:  # several times as fast as Pillow's raw decoder
        if fits := 4 * len(pixels) == 3 * len(own):
            _widen(address(own), address(pixels), len(own) // 4)
        return fits
    decoder = _library().raw_decoder(image.mode, image.mode)
    decoder.setimage(image, (0, 0, *image.size))
    return bool(decoder.decode(pixels) == (-1, 0))


def _exported(image: Any) -> memoryview | None:
    """It needs an image that is one block with no gaps."""
    width, height = image.size
    if _library().get_alignment() != 1:
        return None
    try:
        capsule = image.__arrow_c_array__()
    except ValueError:
        return None
    array, size = _ArrowArray.from_address(_capsule_pointer(capsule, b"arrow_array")), 4 * width * height
    channels = array.children[0][0] if array.child_count == 1 else None
    if channels is None or (channels.length, channels.offset, channels.buffer_count) != (size, 0, 2):
        return None
    view: memoryview = _view(channels.buffers[1], size, _WRITABLE)
    return view


@functools.cache
def _exports_memory() -> bool:
    """Whether this Pillow's export is an image's own memory, laid out as expected."""
    trial, pixels = _library().new("RGB", (5, 3)), bytearray(range(45))
    if int(sys.modules["PIL"].__version__.partition(".")[0]) < 12 or not hasattr(trial, "__arrow_c_array__"):
        return False
    own = _exported(trial)
    return own is not None and unpack(trial, own, memoryview(pixels)) and pack(trial, None) == bytes(pixels)
