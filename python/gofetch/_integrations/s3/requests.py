"""Decides whether a request that is about to be sent is one that a copy can answer."""

import re
from typing import Any, NamedTuple

from ..._runtime import native, objects
from . import names
from .clients import Client, Keys, Signed, Unsupported

OPTIONS = {"x-amz-request-payer": "RequestPayer", "x-amz-expected-bucket-owner": "ExpectedBucketOwner"}
"""The header fields that the engine repeats, with their parameters."""

_UNDERSTOOD = {"authorization", "x-amz-security-token", "range", "if-match", "x-amz-checksum-mode", *OPTIONS}
_WITHOUT_EFFECT = {
    *("user-agent", "x-amz-date", "x-amz-content-sha256", "amz-sdk-invocation-id", "amz-sdk-request"),
    *("traceparent", "tracestate", "baggage", "x-amzn-trace-id", "sentry-trace"),
}
_TRACING = "x-datadog-", "x-b3-"
_SIGNATURE = re.compile(r"AWS4-HMAC-SHA256 Credential=(?P<id>[^,]+)/\d{8}/(?P<region>[^/,]+)/s3/aws4_request,")
_noted: set[str] = set()


class Request(NamedTuple):
    name: bytes
    bucket: str
    key: str
    head: bool
    range: names.Range | None
    etag: str | None
    """The one that the object must have."""
    checksums: bool
    incarnation: int
    """The engine's, for which the name is this client's."""


def understand(client: Client, session: Any, prepared: Any) -> Request | None:
    """Returns None for what is left to the client. A request that is no read is noted as a write."""
    base, bucket, key = client.locate(prepared.url)
    if not key:
        return None
    if prepared.method not in ("GET", "HEAD"):
        names.note_write(bucket, key)
        return None
    if not names.can_name(bucket, key) or names.was_written(bucket, key):
        return None
    try:
        return _read(client, session, prepared, base, bucket, key)
    except Unsupported as reason:
        client.give_up(bucket)
        if (sentence := f"some objects were read by the job's own client, since {reason}") not in _noted:
            _noted.add(sentence)
            native.note(sentence)
        return None


def _read(client: Client, session: Any, prepared: Any, base: str, bucket: str, key: str) -> Request | None:
    if "?" in prepared.url:
        if "versionId=" in prepared.url:
            raise Unsupported("it named a version")
        return None  # a part, the tags, or another thing that is not the object
    header = {
        name.lower(): value.decode() if type(value) is bytes else value for name, value in prepared.headers.items()
    }
    if other := [name for name in header.keys() - _UNDERSTOOD - _WITHOUT_EFFECT if not name.startswith(_TRACING)]:
        raise Unsupported(f"it sent the header {min(other)}")
    head, wanted = prepared.method == "HEAD", names.Range.parse(header.get("range", ""))
    checksums = "x-amz-checksum-mode" in header
    if ("range" in header and (head or wanted is None)) or (checksums and not client.checksums):
        return None
    region, keys = "", Keys()
    if "authorization" in header:
        match, held = _SIGNATURE.match(header["authorization"]), client.keys()
        if match is None:
            raise Unsupported("it signs by another method than Signature Version 4 for S3")
        if held is None or (held.id, held.token) != (match["id"], header.get("x-amz-security-token", "")):
            return None  # a handler has chosen other keys, or another thread has just renewed them
        region, keys = match["region"], held
    incarnation, options = objects.engine(), {name: header[name] for name in OPTIONS if name in header}
    root = client.root(session, bucket, options, Signed(base, region, keys))
    if not root:
        return None
    return Request(f"{root}/{key}".encode(), bucket, key, head, wanted, header.get("if-match"), checksums, incarnation)
