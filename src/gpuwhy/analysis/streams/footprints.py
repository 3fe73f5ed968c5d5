"""The bytes that an access covers, and whether two accesses share one."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

PERIOD_WORDS = 1024
MAX_PIECES = 20_000
_ALL_WORDS = (1 << PERIOD_WORDS) - 1


class Strides(NamedTuple):
    """Runs of bytes, repeated: the rows of a pitched copy, or a tensor's view."""

    run: int
    repeats: tuple[tuple[int, int], ...]  # Stride and count, the widest first.


@dataclass(slots=True, unsafe_hash=True)  # Never changed, but a frozen one is slow to make.
class Footprint:
    start: int
    end: int
    # None if it has no holes. A number has a bit for each word that a kernel touched, modulo the period.
    pattern: Strides | int | None = None


def strided(start: int, run: int, repeats: Iterable[tuple[int, int]]) -> Footprint:
    kept: list[tuple[int, int]] = []
    for stride, count in sorted(repeats):
        if count == 0 or run == 0:
            return Footprint(start, start)
        if not kept and stride <= run:
            run += stride * (count - 1)
        elif count > 1:
            kept.insert(0, (stride, count))
    return Footprint(start, start + _extent(run, kept), Strides(run, tuple(kept)) if kept else None)


def measured(start: int, end: int, words: int) -> Footprint:
    return Footprint(start, end, None if words == _words_between(start, end) else words)


@functools.lru_cache(maxsize=4096)
def share_a_byte(one: Footprint, other: Footprint) -> bool | None:
    """None if that takes too long to tell."""
    low, high = max(one.start, other.start), min(one.end, other.end)
    if low >= high:
        return False
    if isinstance(one.pattern, int) or isinstance(other.pattern, int):
        return bool(_words_of(one) & _words_of(other) & _words_between(low, high))
    if one.pattern is None:
        return other.pattern is None or _touches(other.start, other.pattern, low, high)
    if other.pattern is None:
        return _touches(one.start, one.pattern, low, high)
    period = math.gcd(*(stride for stride, _ in one.pattern.repeats + other.pattern.repeats))
    if one.pattern.run <= (other.start - one.start) % period <= period - other.pattern.run:
        return False  # Different columns of the same rows.
    for number, start in enumerate(_runs(one.start, one.pattern, low, high)):
        if _touches(other.start, other.pattern, start, start + one.pattern.run):
            return True
        if number > MAX_PIECES:
            return None
    return False


def _extent(run: int, repeats: Iterable[tuple[int, int]]) -> int:
    return run + sum(stride * (count - 1) for stride, count in repeats)


def _runs(start: int, strides: Strides, low: int, high: int) -> Iterator[int]:
    """The starts of the runs that reach into the range."""
    if not strides.repeats:
        yield start
        return
    (stride, count), inner = strides.repeats[0], Strides(strides.run, strides.repeats[1:])
    first = max(0, (low - start - _extent(*inner)) // stride + 1)
    for index in range(first, min(count, -((start - high) // stride))):
        yield from _runs(start + index * stride, inner, low, high)


def _touches(start: int, strides: Strides, low: int, high: int) -> bool:
    return next(_runs(start, strides, low, high), None) is not None


def _words_between(start: int, end: int) -> int:
    count = min(PERIOD_WORDS, (end + 3) // 4 - start // 4)
    words = ((1 << count) - 1) << start // 4 % PERIOD_WORDS
    return (words | words >> PERIOD_WORDS) & _ALL_WORDS


def _words_of(footprint: Footprint) -> int:
    pattern = footprint.pattern
    if not isinstance(pattern, Strides):
        return _ALL_WORDS if pattern is None else pattern
    words = 0
    for start in itertools.islice(_runs(footprint.start, pattern, footprint.start, footprint.end), 4 * PERIOD_WORDS):
        words |= _words_between(start, start + pattern.run)
    return words
