"""Answers Pillow's decoders from the cache.

Only the innermost call is replaced. Pillow's own code still reads the file, feeds the decoder and finishes the
image, so palettes, metadata, positions in the file and errors need no imitation. The stand-in gives the answers that
the real decoder gave to the same calls, and hands over to a real one as soon as a call differs.
"""

import ctypes
import functools
import io
import os
import sys
from collections.abc import Callable
from time import thread_time_ns
from typing import Any

from ..._runtime.patching import from_signal_handler, hooked, ignoring, unseen
from ..._sample_cache import decoded, store
from ..._sample_cache.decoded import LARGEST_FILE, LEAST_PIXELS, Attempt, loaded
from . import pixel_memory

# Those that do more than copy. Decoders written in Python may do anything to the image.
_DECODERS = {"jpeg", "zip", "gif", "libtiff", "jpeg2k"}
_CALLERS = {"load", "_load_libtiff"}
# Looking at an image is dear beside decoding a thumbnail, so after so many only a few are looked at.
_GIVE_UP_AFTER = 256
_LIBRARIES = "jpeglib", "libjpeg_turbo", "mozjpeg", "zlib", "zlib_ng", "libtiff", "jp2klib"


def patch(module: Any) -> None:
    original = module._getdecoder
    if hooked(original):
        return

    unsuitable = 0  # images in a row

    def get_decoder(mode: str, name: str, *arguments: Any, **keywords: Any) -> Any:
        nonlocal unsuitable
        decoder = original(mode, name, *arguments, **keywords)
        unsuitable += 1
        if (unsuitable < _GIVE_UP_AFTER or not unsuitable % 13) and name in _DECODERS and name not in module.DECODERS:
            caller = sys._getframe(2)
            image: Any = caller.f_locals.get("self") if caller.f_code.co_name in _CALLERS else None
            if not _suitable(image):
                return decoder
            unsuitable = 0
            if attempt := decoded.attempt():
                return _StandIn(decoder, image, attempt, (mode, name, _options(name, image), image.decoderconfig))
        return decoder

    module._getdecoder = unseen(get_decoder, original)


def _suitable(image: Any) -> bool:
    """Later frames are drawn over earlier ones, and tiles beside each other, so neither is a decoder's work alone."""
    width, height = getattr(image, "size", (0, 0))
    return (
        width * height >= LEAST_PIXELS
        and type(image).__module__.startswith("PIL.")
        and len(image.tile) == 1
        and image.tell() == 0
    )


def _options(name: str, image: Any) -> Any:
    _, extents, offset, options = image.tile[0]
    if name == "jpeg2k":
        options = options[:3]  # then come the file's descriptor and length
    return extents, offset, options, image.decodermaxblock


@functools.cache
def _build() -> str:
    core = loaded("PIL.Image").core
    return decoded.build(core, loaded("PIL").__version__, *(getattr(core, f"{n}_version", None) for n in _LIBRARIES))


def _contents(stream: Any) -> bytes | None:
    """All of a stream's bytes, if they can be had cheaply and without its noticing."""
    kind = type(stream)
    if kind is io.BytesIO:
        data = stream.getvalue()
        return data if len(data) <= LARGEST_FILE else None
    with ignoring(OSError, ValueError, EOFError):
        if kind is io.FileIO or (kind is io.BufferedReader and type(stream.raw) is io.FileIO):
            size = os.fstat(stream.fileno()).st_size
            data = os.pread(stream.fileno(), size + 1, 0) if 0 < size <= LARGEST_FILE else b""
            return data if len(data) == size > 0 else None
        if _member_size(stream) <= LARGEST_FILE:
            at = stream.tell()
            try:
                with ignoring(Exception):  # such as a wrong checksum, which is for the job's own read to meet
                    stream.seek(0)
                    return bytes(stream.read())
            finally:
                stream.seek(at)
    return None


def _member_size(stream: Any) -> float:
    """The size of a member of an archive in which going back is cheap, and infinity for any other stream."""
    kind = type(stream).__module__, type(stream).__name__
    if kind == ("tarfile", "ExFileObject") and type(getattr(stream.raw, "fileobj", None)) is io.BufferedReader:
        return int(stream.raw.size)
    if kind == ("zipfile", "ZipExtFile") and stream.seekable():
        return getattr(stream, "_orig_file_size", float("inf"))
    return float("inf")


class _StandIn:
    """A decoder that either records a real one's answers or repeats them."""

    def __init__(self, real: Any, image: Any, attempt: Attempt, recipe: Any) -> None:
        self._real, self._stream, self._attempt, self._recipe = real, image.fp, attempt, recipe
        self._core: Any = None  # stays None unless the decoder is to fill all of an image that can be stored
        self._memory: memoryview | None = None  # the core's
        # A JPEG file's image starts out blank, so the entry can be read straight into it.
        self._in_place = image.format == "JPEG"
        self._encoded: bytes | None = None
        self._entry: store.Entry | None = None
        self._fed: list[bytes] = []  # while repeating
        self._calls: list[list[int]] = []  # the bytes given, then the answer
        self._cost = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def setimage(self, core: Any, extents: Any = None) -> None:
        self._real.setimage(core, extents)
        if core.mode not in pixel_memory.BYTES or tuple(extents or ()) != (0, 0, *core.size):
            return
        self._core = core
        if self._attempt.looks and (encoded := _contents(self._stream)):
            self._encoded, self._memory = encoded, pixel_memory.memory(core)
            room = self._memory if self._in_place else None
            self._entry = self._attempt.find(encoded, f"Pillow {_build()} {core.mode} {self._recipe!r}", room)
            if self._entry is None:
                self._blank()

    def _blank(self) -> None:
        if self._in_place and self._memory is not None:
            ctypes.memset(store.address(self._memory), 0, len(self._memory))

    def decode(self, data: bytes) -> Any:
        if self._entry is not None:
            if answer := self._repeat(self._entry, data):
                return answer
            self._catch_up()
        return self._decode(data)

    def cleanup(self) -> None:
        self._catch_up()
        self._real.cleanup()

    def _repeat(self, entry: store.Entry, data: bytes) -> tuple[int, int] | None:
        try:
            calls, position = entry.description
            given, consumed, error = calls[len(self._fed)]
            if given != len(data) and self._recipe[1] != "libtiff":  # which gets the file or a token for it
                return None
            if consumed < 0:
                if not pixel_memory.unpack(self._core, self._memory, entry.payload):
                    return None
                if self._real.pulls_fd:
                    self._stream.seek(position)
                self._entry = self._core = self._memory = None
                self._attempt.hit(entry)
        except (ValueError, TypeError, IndexError) as fault:
            if from_signal_handler(fault):
                raise
            return None
        self._fed.append(data)
        return consumed, error

    def _catch_up(self) -> None:
        if self._entry is not None:
            self._entry = None
            self._blank()
            for data in self._fed:
                self._decode(data)

    def _decode(self, data: bytes) -> Any:
        began = thread_time_ns()
        consumed, error = answer = self._real.decode(data)
        self._cost += thread_time_ns() - began
        self._calls.append([len(data), consumed, error])
        if consumed < 0 <= error and self._core is not None:
            width, height = self._core.size
            size = width * height * pixel_memory.BYTES[self._core.mode]
            self._attempt.decoded(self._cost, size, self._pack)
        return answer

    def _pack(self) -> tuple[Any, bytes | bytearray] | None:
        if _contents(self._stream) != self._encoded:
            return None  # it changed while it was being decoded
        pixels = pixel_memory.pack(self._core, self._memory)
        position = self._stream.tell() if self._real.pulls_fd else 0
        return ([self._calls, position], pixels) if pixels else None


def patch_webp(module: Any) -> None:
    version = module.webpdecoder_version
    _patch_frames(module, "WebPAnimDecoder", _WebPStandIn, version() if callable(version) else version)


def patch_avif(module: Any) -> None:
    _patch_frames(module, "AvifDecoder", _AvifStandIn, module.libavif_version, module.codec_versions())


def _patch_frames(module: Any, name: str, stand_in: type, *versions: object) -> None:
    original, build = getattr(module, name), decoded.build(module, name, loaded("PIL").__version__, *versions)

    def make(encoded: bytes, *options: Any) -> Any:
        return stand_in(original(encoded, *options), encoded, f"Pillow {build} {options[:1]}")

    if not hooked(original):
        setattr(module, name, unseen(make, original))


class _FrameStandIn:
    """For the decoders that are given a whole file, and return a frame's bytes followed by its times."""

    def __init__(self, real: Any, encoded: bytes, recipe: str) -> None:
        self._real, self._encoded, self._recipe = real, encoded, recipe

    def __getattr__(self, name: str) -> Any:
        if name == "_real":  # as when it is being copied
            raise AttributeError(name)
        return getattr(self._real, name)

    def _first_frame(self, decode: Callable[[], Any]) -> tuple[Any, bool]:
        """The frame, and whether the real decoder was spared."""
        encoded, self._encoded = self._encoded, b""
        attempt = decoded.attempt() if 0 < len(encoded) <= LARGEST_FILE else None
        if attempt is None:
            return decode(), False
        entry = attempt.find(encoded, self._recipe) if attempt.looks else None
        if entry is not None and type(entry.description) is list:
            frame = bytes(entry.payload), *entry.description
            attempt.hit(entry)
            return frame, True
        began = thread_time_ns()
        frame = decode()
        if frame and len(frame[0]) >= LEAST_PIXELS:
            attempt.decoded(thread_time_ns() - began, len(frame[0]), lambda: (frame[1:], frame[0]))
        return frame, False


class _WebPStandIn(_FrameStandIn):
    _behind = False

    def reset(self) -> Any:
        self._behind = False
        return self._real.reset()

    def get_next(self) -> Any:
        if self._behind:  # each frame builds on the last
            self._real.get_next()
        frame, self._behind = self._first_frame(self._real.get_next)
        return frame


class _AvifStandIn(_FrameStandIn):
    def get_frame(self, index: int) -> Any:
        return self._real.get_frame(index) if index else self._first_frame(lambda: self._real.get_frame(0))[0]
