"""Keeps a copy from a job that has been shown another version of the object, since it would join ranges of both.

Only large objects are read in blocks, so only they are remembered.
"""

import sys
import urllib.parse

from ..._runtime import abi_gen
from . import names, usage

_MOST = 1 << 17
_shown: dict[tuple[str, str], tuple[int, str]] = {}  # the size and the ETag, if known, by bucket and key


def agrees(bucket: str, key: str, size: int, etag: str) -> bool:
    """Takes a version that the job is shown. If it has seen another, all its processes go to the store from now on."""
    known_size, known_etag = _shown.get((bucket, key), (size, ""))
    same = size == known_size and (etag == known_etag or not etag or not known_etag)
    if not same:
        names.note_write(bucket, key)
    elif size > abi_gen.SMALL_FILE_LIMIT:
        if len(_shown) >= _MOST:
            _shown.clear()
        _shown[bucket, key] = size, etag or known_etag
    return same


def listed(body: bytes) -> None:
    """Takes the sizes in a page of a listing, by which s3fs divides a download. Some stores list other ETags."""
    if b"<ListBucketResult" not in body[:256]:
        return
    page = sys.modules["xml.etree.ElementTree"].fromstring(body)
    space = page.tag.removesuffix("ListBucketResult")
    bucket, encoded = page.findtext(space + "Name", ""), page.findtext(space + "EncodingType") == "url"
    for entry in page.findall(space + "Contents"):
        key, size = entry.findtext(space + "Key", ""), int(entry.findtext(space + "Size"))
        key = urllib.parse.unquote_plus(key) if encoded else key
        agrees(bucket, key, size, "")
        usage.note_size(bucket, key, size)
