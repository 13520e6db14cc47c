"""In a scout, which has no network and none of the job's threads: turns a read of an object into an open of its name.

That is all that the scout needs to plan it. Nothing is signed, and no event handler runs.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from typing import Any

from ..._runtime import native, objects
from ..._runtime.patching import ignoring
from . import botocore, names, reading, requests, usage
from .clients import Client, Unsupported

_PARAMETERS = {"Bucket", "Key", "Range", "IfMatch", "ChecksumMode", *requests.OPTIONS.values()}
_NEED_NETWORK = "iam-role", "container-role", "custom-process"
_headed = b""  # the object of the latest HEAD, or download, whose ranges are blocks of the whole


def _answer(client: Any, state: Client, operation: str, parameters: dict[str, Any]) -> reading.Answer:
    global _headed
    bucket, key = parameters.get("Bucket", ""), parameters.get("Key", "")
    head, wanted = operation == "HeadObject", names.Range.parse(parameters.get("Range", ""))
    understood = parameters.keys() <= _PARAMETERS and (wanted or "Range" not in parameters)
    if operation not in ("GetObject", "HeadObject") or not understood or not names.can_name(bucket, key):
        raise Unsupported
    options = {field: parameters[name] for field, name in requests.OPTIONS.items() if name in parameters}
    name = whole = f"{state.likely_root(client._endpoint.http_session, bucket, options)}/{key}".encode()
    if head or usage.listed_as_small(bucket, key) or (wanted and wanted.begins_download("IfMatch" in parameters)):
        _headed = whole
    elif wanted and whole != _headed:
        name = wanted.name(whole)
    try:
        fd = _open(name)
    except FileNotFoundError:
        code = "404" if head else "NoSuchKey"
        error = {"Error": {"Code": code, "Message": "Not Found"}, "ResponseMetadata": {"HTTPStatusCode": 404}}
        raise client.exceptions.from_code(code)(error, operation) from None
    size = os.lseek(fd, 0, os.SEEK_END)
    header = _header(name, size)
    # A stand-in need not have the bytes that were asked for.
    fitting = name == whole and reading.answer(fd, header, head, wanted, part=False)
    return fitting or reading.Answer(206, [("Content-Length", str(size)), *header[1:]], fd, 0, size)


def _open(name: bytes) -> int:
    try:
        return os.open(name, os.O_RDONLY)
    except NotADirectoryError:  # no sample is being watched, as in a worker's set-up
        if (fd := native.open_data(name)) < 0:
            raise OSError(-fd, os.strerror(-fd)) from None
        return int(fd)


def _header(name: bytes, size: int) -> list[tuple[str, str]]:
    """The object's own if its copy is at hand, since a sample may depend on its metadata."""
    lookup = objects.Lookup(want=objects.PLANNED, asked_at=1 << 62)  # as if it had asked, so that it will not
    header = [("", ""), ("ETag", '"0"'), ("Last-Modified", "Thu, 01 Jan 1970 00:00:00 GMT")]
    if (fd := objects.try_copy(name, ctypes.byref(lookup), False)) >= 0:
        os.close(fd)
        header = lookup.fields()
    return [("Content-Length", str(size)), *header[1:]]


def _parsed(client: Any, operation: str, answer: reading.Answer, body: object) -> Any:
    header = sys.modules["botocore.awsrequest"].HeadersDict(answer.header)
    response = {"status_code": answer.status, "headers": header, "body": b"" if operation == "HeadObject" else body}
    shape = client.meta.service_model.operation_model(operation).output_shape
    return sys.modules["botocore.parsers"].create_parser("rest-xml").parse(response, shape)


def _no_network(client: Any) -> Exception:
    """Fails at once, where the client would try again and again."""
    error: Exception = sys.modules["botocore.exceptions"].EndpointConnectionError(endpoint_url=client.meta.endpoint_url)
    return error


def _try(client: Any, operation: str, parameters: dict[str, Any]) -> reading.Answer:
    if client.meta.service_model.service_name == "s3":
        with ignoring(Unsupported):
            return _answer(client, botocore.client_of(client), operation, parameters)
    raise _no_network(client)


def _without_network(resolver: Any) -> None:
    original = resolver.load_credentials

    def load(self: Any) -> Any:
        self.providers = [provider for provider in self.providers if provider.METHOD not in _NEED_NETWORK]
        return original(self)

    resolver.load_credentials = load


def patch_botocore(module: Any) -> None:
    def call(client: Any, operation: str, parameters: dict[str, Any]) -> Any:
        answer = _try(client, operation, parameters)
        body = sys.modules["botocore.response"].StreamingBody(botocore.raw_response("GET", "", answer), answer.length)
        return _parsed(client, operation, answer, body)

    loader: Any = sys.modules["botocore.configloader"]
    parse = loader.raw_config_parse

    def parse_unwatched(config_filename: Any, *arguments: Any, **keywords: Any) -> Any:
        """A file of keys must not be planned."""
        fd = objects.open_unwatched(os.fsencode(os.path.expanduser(os.path.expandvars(config_filename or ""))))
        try:
            return parse(f"/proc/self/fd/{fd}", *arguments, **keywords)
        finally:
            if fd >= 0:
                os.close(fd)

    module.BaseClient._make_api_call, loader.raw_config_parse = call, parse_unwatched
    sys.modules["botocore.utils"].FileWebIdentityTokenLoader.__call__ = lambda _: ""  # of no use with no network
    _without_network(sys.modules["botocore.credentials"].CredentialResolver)


def patch_aiobotocore(module: Any, response: Callable[[str, reading.Answer], Any]) -> None:
    async def call(client: Any, operation: str, parameters: dict[str, Any]) -> Any:
        answer = _try(client, operation, parameters)
        body = sys.modules["aiobotocore.response"].StreamingBody(response("", answer), answer.length)
        return _parsed(client, operation, answer, body)

    module.AioBaseClient._make_api_call = call
    _without_network(sys.modules["aiobotocore.credentials"].AioCredentialResolver)


def patch_transfers(module: Any) -> None:
    """Has `download_file` and its kin work on the calling thread."""
    original, inline = module.TransferManager.__init__, sys.modules["s3transfer.futures"].NonThreadedExecutor

    def initialize(self: Any, client: Any, config: Any = None, osutil: Any = None, executor_cls: Any = None) -> None:
        original(self, client, config, osutil, inline)

    module.TransferManager.__init__ = initialize


def patch_s3fs(module: Any) -> None:
    """The scout runs coroutines on the calling thread, so a file system needs no loop, nor one of this process's."""
    unused = sys.modules["asyncio"].BaseEventLoop()
    sys.modules["fsspec.asyn"].loop[0] = unused
    module.S3FileSystem.loop = property(lambda _: unused)
