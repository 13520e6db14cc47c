"""As for botocore, in an event loop, which is never blocked by a wait. s3fs reads through this."""

import asyncio
import functools
import io
import sys
import weakref
from collections.abc import AsyncIterator, Callable
from typing import Any

from ..._runtime.patching import hooked
from . import botocore, usage
from .reading import Answer

_KNOWN = (2, 5), (4, 0)
_CHUNK = 1 << 16


def patch(module: Any) -> None:
    if not botocore.attached():
        return
    # Its writes must be seen even if its reads are left alone.
    if "_convert_to_request_dict" in vars(module.AioBaseClient):
        botocore.hook(module.AioBaseClient, "_convert_to_request_dict", botocore.before_request)
    signer = getattr(sys.modules.get("aiobotocore.signers"), "AioS3PostPresigner", object)
    if "generate_presigned_post" in vars(signer):
        botocore.hook(signer, "generate_presigned_post", botocore.before_form)
    endpoint = sys.modules["aiobotocore.endpoint"].AioEndpoint
    if botocore.known("aiobotocore", _KNOWN) and not hooked(endpoint._send):
        endpoint._send = _sender(endpoint._send)
        botocore.in_scouts(lambda scouting: scouting.patch_aiobotocore(module, Response))


def patch_s3fs(module: Any) -> None:
    botocore.in_scouts(lambda scouting: scouting.patch_s3fs(module))


def _sender(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    async def send(endpoint: Any, prepared: Any) -> Any:
        read = response = None
        with botocore.guarded():
            read = botocore.begin_read(endpoint, prepared)
            while read and read.pending(sleep=False):
                await asyncio.sleep(read.pause)
            if read and read.answer:
                raw, kind = Response(prepared.url, read.answer), sys.modules["aiobotocore.awsrequest"].AioAWSResponse
                response = kind(prepared.url, raw.status, raw.headers, raw)
        if response is None:
            try:
                response = await original(endpoint, prepared)
            except BaseException as error:
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise
        if read:
            with botocore.guarded():
                read.responded(response.status_code, response.headers, _progress(response.raw))
        else:
            botocore.note_listing(endpoint, response)
        return response

    send._gofetch = True  # type: ignore[attr-defined]
    return send


def _progress(raw: Any) -> usage.Progress:
    """Counts what has arrived, which flow control keeps near to what has been read."""
    alive, content = weakref.ref(raw), raw.content
    return lambda: (content.total_bytes, (response := alive()) is None or response.closed)


class _Content:
    """The part of aiohttp's StreamReader that reads a body."""

    def __init__(self, answer: Answer) -> None:
        self.file, self._length, self.total_bytes = io.BufferedReader(botocore.Body(answer)), answer.length, 0
        self._count(b"")

    def _count(self, data: bytes) -> bytes:
        self.total_bytes += len(data)
        if self.at_eof():
            self.file.close()
        return data

    def at_eof(self) -> bool:
        return self.total_bytes == self._length

    def is_eof(self) -> bool:
        return True

    def exception(self) -> None:
        return None

    def read_nowait(self, n: int = -1) -> bytes:
        left = self._length - self.total_bytes
        return self._count(self.file.read(left if n < 0 else min(n, left))) if left else b""

    async def read(self, n: int = -1) -> bytes:
        return self.read_nowait(n)

    async def readany(self) -> bytes:
        return self.read_nowait(_CHUNK)

    async def readchunk(self) -> tuple[bytes, bool]:
        return self.read_nowait(_CHUNK), False

    async def readline(self) -> bytes:
        return b"" if self.at_eof() else self._count(self.file.readline())

    async def readexactly(self, n: int) -> bytes:
        if len(data := self.read_nowait(n)) < n:
            raise asyncio.IncompleteReadError(data, n)
        return data

    async def iter_chunked(self, n: int) -> AsyncIterator[bytes]:
        while data := self.read_nowait(n):
            yield data

    def iter_any(self) -> AsyncIterator[bytes]:
        return self.iter_chunked(_CHUNK)

    async def iter_chunks(self) -> AsyncIterator[tuple[bytes, bool]]:
        while data := self.read_nowait(_CHUNK):
            yield data, False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while line := await self.readline():
            yield line


class Response:
    """The part of aiohttp's ClientResponse that a body exposes. A real one cannot be made without a connection."""

    def __init__(self, url: str, answer: Answer) -> None:
        self.url, self.status, self.content_length = url, answer.status, answer.length
        self.content, self._body = _Content(answer), b""
        self.raw_headers = tuple((name.encode(), value.encode("latin-1")) for name, value in answer.header)
        self.headers = {name.lower(): value.encode("latin-1").decode() for name, value in answer.header}

    @property
    def closed(self) -> bool:
        return self.content.file.closed

    async def read(self) -> bytes:
        self._body = self._body or self.content.read_nowait()
        return self._body

    async def text(self, encoding: str | None = None, errors: str = "strict") -> str:
        return (await self.read()).decode(encoding or "utf-8", errors)

    def close(self) -> None:
        self.content.file.close()

    release = close

    async def __aenter__(self) -> "Response":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
