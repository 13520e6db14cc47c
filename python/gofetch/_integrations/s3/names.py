"""What objects, and ranges of them, are called on the board."""

import re
from typing import NamedTuple

from ..._runtime import abi_gen, objects

LONG_RANGE = 4 << 20
"""From this length a range is taken for a block of a download, and not for a record."""

_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})", re.ASCII)
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{1,61}[A-Za-z0-9]")
_ALIASES = "-s3alias", "--ol-s3", "--op-s3", ".mrap", "--xa-s3"
_NO_PATH = re.compile(r"(^|/)\.{0,2}(/|$)|\0")
_LONGEST_KEY = 1024


class Range(NamedTuple):
    """As in HTTP: with no start it is the last `end` bytes, and with no end all the rest."""

    start: int | None
    end: int | None

    @classmethod
    def parse(cls, text: str) -> "Range | None":
        match = _RANGE.fullmatch(text)
        if match is None or not any(match.groups()):
            return None
        start, end = (int(number) if number else None for number in match.groups())
        return None if start is not None and end is not None and end < start else cls(start, end)

    def within(self, size: int) -> tuple[int, int]:
        """The offset and the length, which is not positive if the store would refuse the range."""
        if self.start is None:
            length = min(self.end or 0, size)
            return size - length, length
        return self.start, (size if self.end is None else min(self.end + 1, size)) - self.start

    @property
    def long(self) -> bool:
        return self.start is not None and (self.end is None or self.end + 1 - self.start >= LONG_RANGE)

    def begins_download(self, conditional: bool) -> bool:
        """Whether it looks like the first block of a reader that goes through the object. Those name its ETag."""
        return self.start == 0 and (self.long or conditional)

    def name(self, whole: bytes) -> bytes:
        """The name under which this range is planned and cached as if it were a file."""
        start, end = ("" if number is None else number for number in self)
        return whole + f"@{start}-{end}{abi_gen.PART_SUFFIX}".encode()


def can_name(bucket: str, key: str) -> bool:
    """False for an access point, and for a key that a path would not keep as it is."""
    plain = not _NO_PATH.search(key) and not key.endswith(abi_gen.PART_SUFFIX)
    return plain and len(key.encode()) <= _LONGEST_KEY and _is_bucket(bucket)


def _is_bucket(name: str) -> bool:
    """False for an access point's ARN or alias, which does not say what bucket is behind it."""
    return _BUCKET.fullmatch(name) is not None and not name.endswith(_ALIASES)


def _url(bucket: str, key: str) -> bytes:
    """What the job's writes are noted under. It leaves the endpoint out, since one store may have several."""
    return f"s3://{bucket}/{key}".encode(errors="replace")


def note_write(bucket: str, key: str) -> None:
    """Without a bucket's own name, the key counts as written in every bucket."""
    objects.written(_url(bucket if _is_bucket(bucket) else "", key))


def was_written(bucket: str, key: str) -> bool:
    return bool(objects.was_written(_url(bucket, key)) or objects.was_written(_url("", key)))
