"""One GET or HEAD: whether to wait for a copy, and the response that the store would have given."""

import ctypes
import os
import time
from collections.abc import Mapping
from typing import NamedTuple

from ..._runtime import abi_gen, native, objects
from . import usage, versions
from .names import LONG_RANGE, Range
from .requests import Request

# A wait that brings no copy costs a round trip beside the job's own. After two, one read in so many may wait.
_VAIN_WAIT = 16
_LEAST_WAIT = 0.002  # seconds; a quicker answer took no request
_debts: dict[tuple[bytes, bytes], int] = {}  # by root and suffix


class Answer(NamedTuple):
    """A response. Its body is so many bytes at an offset of the descriptor, which the receiver must close."""

    status: int
    header: list[tuple[str, str]]
    fd: int
    offset: int
    length: int


def answer(fd: int, header: list[tuple[str, str]], head: bool, wanted: Range | None, *, part: bool) -> Answer | None:
    """The header is the whole object's, and begins with its size. With `part`, the copy holds only the range."""
    size = int(header[0][1])
    if wanted is None:
        return Answer(200, header, fd, 0, 0 if head else size)
    start, length = wanted.within(size)
    if length <= 0:
        return None
    lengths = [("Content-Length", str(length)), ("Content-Range", f"bytes {start}-{start + length - 1}/{size}")]
    return Answer(206, lengths + _without_checksums(header[1:]), fd, 0 if part else start, length)


def _without_checksums(header: list[tuple[str, str]]) -> list[tuple[str, str]]:
    return [field for field in header if not field[0].lower().startswith("x-amz-checksum-")]


class Read:
    """Call `pending` until it is false. Then there is an `answer`, or the client is to send the request."""

    def __init__(self, request: Request) -> None:
        self._request, name, wanted = request, request.name, request.range
        self._open = usage.under_way(name, wanted)
        self._kind = b"/".join(name.split(b"/", 6)[:6]), os.path.splitext(name)[1][:8]
        self._patient = _debts.get(self._kind, 0) <= _VAIN_WAIT
        self._whole = not request.head and self._wants_whole()
        self._name, self._lookup = name, objects.Lookup()
        self._lookup.want = self._want_of_whole()
        if wanted is not None and not self._whole and not (self._open and self._open.as_file):
            self._name = wanted.name(name)
            self._lookup.want = objects.PLANNED
        self._began, self._result = time.monotonic(), objects.AGAIN
        self.answer: Answer | None = None

    def _wants_whole(self) -> bool:
        request, wanted, state = self._request, self._request.range, self._open
        if wanted is None:
            return True
        if state is None:
            small = usage.listed_as_small(request.bucket, request.key)
            return small or wanted.begins_download(request.etag is not None)
        if state.counted:
            return False
        return state.size <= abi_gen.SMALL_FILE_LIMIT or wanted.long or 2 * wanted.within(state.size)[1] >= state.size

    def _want_of_whole(self) -> int:
        """The engine's look at a large object, of which the job reads a little, would double the job's wait."""
        return objects.FETCHED if self._whole and self._patient else objects.EXISTING

    @property
    def pause(self) -> float:
        """How long an event loop is to leave between tries."""
        return min(max((time.monotonic() - self._began) / 16, 0.001), 0.02)

    def pending(self, sleep: bool) -> bool:
        lookup, request = self._lookup, self._request
        find = objects.await_copy if sleep and self._result == objects.AGAIN and lookup.began else objects.try_copy
        self._result = find(self._name, ctypes.byref(lookup), find is objects.await_copy)
        if self._result == objects.NOT_DATA and self._name != request.name:
            self._name, lookup.want = request.name, self._want_of_whole()
            self._result = objects.try_copy(self._name, ctypes.byref(lookup), False)
        if self._result == objects.AGAIN:
            return True
        self._account_for_wait()
        if self._result >= 0:
            self._take(self._result)
        return False

    def _account_for_wait(self) -> None:
        debt, waited = _debts.get(self._kind, 0), time.monotonic() - self._began
        if self._lookup.asked_at:
            native.count(abi_gen.OPEN_WAIT, int(waited * 1e9))
        asked = self._lookup.asked_at and self._lookup.want != objects.EXISTING
        # A round trip is little beside a download in blocks, of which several wait at once.
        download = self._request.range is not None and self._lookup.size >= 4 * LONG_RANGE and self._whole
        if self._result < 0 and asked and not download and waited > _LEAST_WAIT:
            if len(_debts) > 1024:
                _debts.clear()
            _debts[self._kind] = min(debt, _VAIN_WAIT) + _VAIN_WAIT
        elif debt:
            _debts[self._kind] = debt - 1

    def _take(self, fd: int) -> None:
        request, header = self._request, self._lookup.fields()
        etag = next((value for name, value in header if name.lower() == "etag"), "")
        usable = request.etag in (None, etag) and request.incarnation == objects.engine()
        if usable and versions.agrees(request.bucket, request.key, int(header[0][1]), etag):
            header = header if request.checksums else _without_checksums(header)
            self.answer = answer(fd, header, request.head, request.range, part=self._name != request.name)
        if self.answer is None:
            os.close(fd)
        else:
            native.count(abi_gen.COPY_BYTES, self.answer.length)

    def responded(self, status: int, header: Mapping[str, str], body: usage.Progress) -> None:
        """Takes the response that the job gets, from a copy or from the store."""
        if status not in (200, 206) or self._result == objects.NOT_DATA:
            return
        length, waited = int(header.get("content-length", 0)), bool(self._lookup.waited)
        span, _, total = header.get("content-range", "").removeprefix("bytes ").partition("/")
        start, size = (int(span.partition("-")[0]), int(total)) if total.isdecimal() else (0, length)
        if size > abi_gen.SMALL_FILE_LIMIT:
            usage.note_size(self._request.bucket, self._request.key, size)
        if self.answer is None:
            versions.agrees(self._request.bucket, self._request.key, size, header.get("etag", ""))
        if self._request.head:
            if self.answer is not None:
                objects.head_answered(self._name)
            usage.note_head(self._name, size, waited)
            return
        if self._name != self._request.name:
            start, size, self._open = 0, length, None
        state = usage.begin(self._name, self._open or usage.Open(size, as_file=self._whole))
        unknown = self._result == objects.AT_SOURCE and self._patient and self._lookup.want == objects.EXISTING
        if not state.counted:
            objects.opened(self._name, self.answer is not None, waited or state.waited)
        # The engine may copy an object that it is told of on trial, which a record or two does not justify.
        if unknown and (not state.counted if state.as_file else usage.pays_for_copy(self._name, length, size)):
            objects.mention(self._name)
        state.counted = True
        state.add(start, length, body)
