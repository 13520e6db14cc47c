"""The order of `Dataset.shuffle`, worked out with no operation of TensorFlow's, which could log, or start threads."""

import itertools
from collections.abc import Iterator
from typing import TypeVar

_T = TypeVar("_T")
_WORD = 0xFFFFFFFF

Seeds = tuple[int, int]


def _block(seeds: Seeds, number: int) -> tuple[int, int, int, int]:
    """Four numbers of Philox4x32-10, which TensorFlow keys with the first seed and counts from the second."""
    low_key, high_key = seeds[0] & _WORD, seeds[0] >> 32 & _WORD
    a, b, c, d = number & _WORD, number >> 32, seeds[1] & _WORD, seeds[1] >> 32 & _WORD
    for _ in range(10):
        first, second = 0xD2511F53 * a, 0xCD9E8D57 * c
        a, b, c, d = second >> 32 ^ b ^ low_key, second & _WORD, first >> 32 ^ d ^ high_key, first & _WORD
        low_key, high_key = low_key + 0x9E3779B9 & _WORD, high_key + 0xBB67AE85 & _WORD
    return a, b, c, d


def seeds_of_pass(seeds: Seeds, number: int) -> Seeds:
    """A dataset that reshuffles draws two new seeds for each pass over it."""
    block, first = _block(seeds, number // 2), number % 2 * 2
    return block[first], block[first + 1]


def shuffled(items: Iterator[_T], buffer_size: int, seeds: Seeds) -> Iterator[_T]:
    """A negative size holds all of the items."""
    held, first = list(items if buffer_size < 0 else itertools.islice(items, buffer_size)), 0
    for number in itertools.count():
        for draw in _block(seeds, number):
            if first == len(held):
                return
            chosen = first + draw % (len(held) - first)
            item, held[chosen] = held[chosen], held[first]
            first += 1
            yield item
            held.extend(itertools.islice(items, 1))
        if 2 * first > len(held):
            del held[:first]
            first = 0
