"""Answers botocore's GETs and HEADs where it would send them, so that all its own code and the job's handlers run."""

import functools
import http.client
import io
import os
import re
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

from ..._runtime import native, objects
from ..._runtime.patching import Beside, hooked, ignoring, unseen
from . import names, requests, usage, versions
from .clients import Client
from .reading import Answer, Read

_KNOWN = (1, 29), (2, 0)
_READS = "Get", "Head", "List", "Select"
_KEY_READERS = (
    ("botocore.utils", "FileWebIdentityTokenLoader", "__call__"),
    ("botocore.utils", "JSONFileCache", "__getitem__"),
    ("botocore.credentials", "ContainerProvider", "_build_headers"),
)
_clients: Beside[Client] = Beside()  # by endpoint, of which each client has its own


def known(library: str, span: tuple[tuple[int, int], tuple[int, int]]) -> bool:
    """Whether a library is from the first version up to the second. If not, the summary says so."""
    version = str(getattr(sys.modules[library], "__version__", ""))
    if span[0] <= tuple(map(int, re.findall(r"\d+", version)[:2])) < span[1]:
        return True
    native.note(f"{library} {version} is not a version that GoFetch knows, so the job read its objects itself")
    return False


def hook(owner: Any, name: str, function: Callable[..., Any]) -> None:
    """Has the function called in a method's place, with the original before the arguments."""
    original = vars(owner)[name]
    if not hooked(original):
        setattr(owner, name, unseen(functools.partial(function, original), original))


def in_scouts(change: Callable[[Any], None]) -> None:
    """Gives the module `scouting` to a function in each scout, which may be this process."""

    def run() -> None:
        if objects.scouting():
            change(scouting)

    from . import scouting  # now, since another thread may be importing it when a scout is made

    os.register_at_fork(after_in_child=run)
    run()


def attached() -> bool:
    return hooked(sys.modules["botocore.endpoint"].Endpoint._send)


def patch(module: Any) -> None:
    if not known("botocore", _KNOWN) or attached():
        return
    hook(sys.modules["botocore.configloader"], "raw_config_parse", _read_keys)
    for library, kind, name in _KEY_READERS:
        if hasattr(owner := getattr(sys.modules.get(library), kind, None), name):
            hook(owner, name, _read_keys)
    hook(sys.modules["botocore.signers"].S3PostPresigner, "generate_presigned_post", before_form)
    hook(module.BaseClient, "_convert_to_request_dict", before_request)
    hook(sys.modules["botocore.endpoint"].Endpoint, "_send", _send)
    in_scouts(lambda scouting: scouting.patch_botocore(module))


def patch_transfers(module: Any) -> None:
    in_scouts(lambda scouting: scouting.patch_transfers(module))


def _read_keys(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """A file of keys or tokens is no part of the sample in which it is read, and must get no copy."""
    before = native.fetching(False)
    try:
        return original(*arguments, **keywords)
    finally:
        native.fetching(before)


def client_of(client: Any) -> Client:
    return _clients.get(client._endpoint) or _clients.put(client._endpoint, Client(client))


def before_request(original: Callable[..., Any], client: Any, *arguments: Any, **keywords: Any) -> Any:
    """Sees each call's final parameters, also where only a URL is signed or the CRT is to send the request."""
    with guarded():
        given = dict(zip(("api_params", "operation_model"), arguments, strict=False), **keywords)
        parameters, operation = given["api_params"], given["operation_model"]
        if operation.service_model.service_name == "s3":
            if not operation.name.startswith(_READS):
                _note_writes(parameters)
            client_of(client)
    return original(client, *arguments, **keywords)


def _note_writes(parameters: dict[str, Any]) -> None:
    for named in parameters, *parameters.get("Delete", {}).get("Objects", ()):
        if "Key" in named:
            names.note_write(parameters["Bucket"], named["Key"])


def before_form(original: Callable[..., Any], signer: Any, *arguments: Any, **keywords: Any) -> Any:
    """Sees the signing of a form for an upload."""
    with guarded():
        given = dict(zip(("request_dict", "fields"), arguments, strict=False), **keywords)
        names.note_write("", given["fields"]["key"])
    return original(signer, *arguments, **keywords)


def note_listing(endpoint: Any, response: Any) -> None:
    """Looks only at a body that the client has read already."""
    with guarded():
        if _clients.get(endpoint) and type(body := getattr(response, "_content", None)) is bytes:
            versions.listed(body)


class guarded(ignoring):
    """Lets the client go on alone after an error in the hooks. Its text may hold a key, and is not logged."""

    def __init__(self) -> None:
        super().__init__(Exception)

    def __exit__(self, kind: object, error: BaseException | None, frames: types.TracebackType | None) -> bool:
        if ignored := super().__exit__(kind, error, frames):
            native.log(f"a request for an object was left to the job's client after a {type(error).__name__}")
        return ignored


def begin_read(endpoint: Any, prepared: Any) -> Read | None:
    client = _clients.get(endpoint)
    request = client and requests.understand(client, endpoint.http_session, prepared)
    return Read(request) if request else None


def _send(original: Callable[..., Any], endpoint: Any, prepared: Any) -> Any:
    read = response = None
    with guarded():
        read = begin_read(endpoint, prepared)
        while read and read.pending(sleep=True):
            pass
        if read and read.answer:
            response = _response(prepared, read.answer)
    if response is None:
        response = original(endpoint, prepared)
    if read:
        with guarded():
            read.responded(response.status_code, response.headers, _progress(response.raw))
    else:
        note_listing(endpoint, response)
    return response


def _progress(raw: Any) -> usage.Progress:
    """Holds the body's attributes and not the body, which closes its connection when the job lets go of it."""
    alive, attributes = weakref.ref(raw), vars(raw)
    return lambda: (attributes["_fp_bytes_read"], (body := alive()) is None or body.closed)


class Body(io.RawIOBase):
    """An answer's bytes. It owns the descriptor."""

    _sock = types.SimpleNamespace(settimeout=lambda _: None)  # where `set_socket_timeout` looks

    def __init__(self, answer: Answer) -> None:
        self._fd, self._at, self.left = answer.fd, answer.offset, answer.length

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = os.preadv(self._fd, [memoryview(buffer)[: self.left]], self._at)
        self._at, self.left = self._at + count, self.left - count
        return count

    def close(self) -> None:
        fd, self._fd = self._fd, -1
        super().close()
        if fd >= 0:
            os.close(fd)


def raw_response(method: str, url: str, answer: Answer) -> Any:
    """What urllib3 would have made of the answer, had it come through a socket."""
    socket: Any = types.SimpleNamespace(makefile=lambda _: io.BufferedReader(Body(answer)))
    inner = http.client.HTTPResponse(socket, method=method)
    inner.status, inner.length, inner.chunked = answer.status, answer.length, False
    if method == "HEAD":
        inner.read()  # which closes the descriptor
    return sys.modules["urllib3.response"].HTTPResponse(
        inner,
        answer.header,
        answer.status,
        version=11,
        reason=http.client.responses[answer.status],
        preload_content=False,
        decode_content=False,
        original_response=inner,
        enforce_content_length=False,
        request_method=method,
        request_url=url,
    )


def _response(prepared: Any, answer: Answer) -> Any:
    raw = raw_response(prepared.method, prepared.url, answer)
    return sys.modules["botocore.awsrequest"].AWSResponse(prepared.url, answer.status, raw.headers, raw)
