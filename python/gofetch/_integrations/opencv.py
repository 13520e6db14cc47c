"""Answers OpenCV's decoders from the cache."""

import functools
import os
import stat
from hashlib import blake2b
from typing import Any

from .._runtime.patching import hooked, ignoring, unseen
from .._sample_cache import decoded
from .._sample_cache.decoded import LARGEST_FILE, SMALLEST_FILE, loaded, through_cache


def patch(module: Any) -> None:
    for name, hook in ("imread", _read_array), ("imdecode", _decode_array):
        original = getattr(module, name)
        if not hooked(original):
            wrapper = unseen(functools.partial(hook, original), original)
            wrapper.__module__ = "cv2"  # so that it is pickled by its name there
            setattr(module, name, wrapper)


@functools.cache
def _opencv_build() -> str:
    settings = sorted(item for item in os.environ.items() if item[0].startswith("OPENCV_IO"))
    return decoded.build(None, blake2b(loaded("cv2").getBuildInformation().encode()).hexdigest(), settings)


def _source_and_flags(first: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Any]:
    """None for both if the call has any other form, such as one with an array to decode into."""
    given = dict(zip((first, "flags", "more"), arguments, strict=False))
    if given.keys() & keywords or not (given := given | keywords).keys() <= {first, "flags"}:
        return None, None
    flags = given.get("flags", "default")
    return (given.get(first), flags) if type(flags) is int or "flags" not in given else (None, None)


def _pack_array(array: Any) -> tuple[Any, Any] | None:
    return ([array.dtype.str, array.shape], array.data.cast("B")) if array.flags.c_contiguous else None


def _unpack_array(description: Any, data: memoryview) -> Any:
    dtype, shape = description
    return loaded("numpy").frombuffer(data, dtype).reshape(shape).copy()


def _decode_array(original: Any, *arguments: Any, **keywords: Any) -> Any:
    data, flags = _source_and_flags("buf", arguments, keywords)
    suitable = (
        isinstance(data, loaded("numpy").ndarray)
        and data.dtype == "uint8"
        and data.flags.c_contiguous
        and SMALLEST_FILE <= data.size <= LARGEST_FILE
    )
    attempt = decoded.attempt() if suitable else None
    if attempt is None:
        return original(*arguments, **keywords)
    recipe = f"OpenCV {_opencv_build()} imdecode {flags} {[size == 1 for size in data.shape]}"
    encoded = data.tobytes() if attempt.looks else None
    return through_cache(attempt, encoded, recipe, lambda: original(*arguments, **keywords), _pack_array, _unpack_array)


def _version(path: Any) -> tuple[int, ...] | None:
    """Tells whether a file has changed. None if it is not one to look for."""
    with ignoring(OSError, ValueError):
        info = os.stat(path)
        if stat.S_ISREG(info.st_mode) and SMALLEST_FILE <= info.st_size <= LARGEST_FILE:
            return info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns
    return None


def _read_array(original: Any, *arguments: Any, **keywords: Any) -> Any:
    path, flags = _source_and_flags("filename", arguments, keywords)
    attempt = decoded.attempt() if isinstance(path, str | os.PathLike) else None
    encoded = version = None
    if attempt is not None and attempt.looks and (version := _version(path)):
        with ignoring(OSError), open(path, "rb", buffering=0) as file:
            encoded = file.read()
    if attempt is None or (attempt.looks and encoded is None):
        return original(*arguments, **keywords)
    return through_cache(
        attempt,
        encoded,
        f"OpenCV {_opencv_build()} imread {flags} {type(path) is str}",  # some versions refuse a path object
        lambda: original(*arguments, **keywords),
        lambda array: _pack_array(array) if _version(path) == version else None,
        _unpack_array,
    )
