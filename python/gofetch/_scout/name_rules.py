"""Learns how a sample's further files are named after its first, as in images/7.png and masks/7_mask.png."""

import difflib
import os
from collections.abc import Callable, Iterator, Sequence

Rule = Callable[[bytes], bytes | None]
"""Gives the further file's path, or None for a first path that is unlike the examples."""

_Part = tuple[int, bytes, bytes, bytes, bytes]
"""One part of a path: the first path's part at an index (-1 for none), less a head and a tail, with new ones."""


def learn(examples: Sequence[Sequence[bytes]]) -> list[Rule] | None:
    """A rule for each file after the first, learned from the longest examples, or None if some file has none."""
    count = max(map(len, examples))
    longest = [[path.split(b"/") for path in paths] for paths in examples if len(paths) == count]
    if count > 1 and all(paths[0] == longest[0][0] for paths in longest):
        return None
    rules = []
    for position in range(1, count):
        rule = _rule([(paths[0], paths[position]) for paths in longest])
        if rule is None:
            return None
        rules.append(rule)
    return rules


def _rule(pairs: list[tuple[list[bytes], list[bytes]]]) -> Rule | None:
    if len({(len(first), len(further)) for first, further in pairs}) != 1:
        return None
    depth, parts = len(pairs[0][0]), []
    for at in range(len(pairs[0][1])):
        fitting = (part for part in _candidates(pairs, at) if all(_make(part, a) == b[at] for a, b in pairs))
        if (part := next(fitting, None)) is None:
            return None
        parts.append(part)

    def rule(first: bytes) -> bytes | None:
        source = first.split(b"/")
        made = [name for part in parts if (name := _make(part, source)) is not None] if len(source) == depth else []
        return b"/".join(made) if len(made) == len(parts) else None

    return rule


def _make(part: _Part, source: list[bytes]) -> bytes | None:
    at, head, tail, new_head, new_tail = part
    name = source[at] if at >= 0 else b""
    if len(name) < len(head) + len(tail) or not name.startswith(head) or not name.endswith(tail):
        return None
    return new_head + name[len(head) : len(name) - len(tail)] + new_tail


def _candidates(pairs: list[tuple[list[bytes], list[bytes]]], at: int) -> Iterator[_Part]:
    """Copies first and constants last: a part may be the same in a few examples and still vary."""
    first, further = pairs[0]
    aligned = [index for index in (at, at + len(first) - len(further)) if 0 <= index < len(first)]
    others = [index for index in reversed(range(len(first))) if len({source[index] for source, _ in pairs}) > 1]
    for index in aligned + others:
        yield index, b"", b"", b"", b""
    for index in aligned + others:
        for source, target in pairs:
            a, b = source[index], target[at]
            stems = os.path.splitext(a)[0], os.path.splitext(b)[0]
            start, new_start, size = difflib.SequenceMatcher(None, *stems, autojunk=False).find_longest_match()
            if size:
                yield index, a[:start], a[start + size :], b[:new_start], b[new_start + size :]
    yield -1, b"", b"", further[at], b""
