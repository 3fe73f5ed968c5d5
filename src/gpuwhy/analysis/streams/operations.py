"""An operation that was queued in a stream, what it touches, and the memory that it touches."""

from __future__ import annotations

import bisect
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpuwhy.analysis.streams.footprints import Footprint
from gpuwhy.analysis.streams.ordering import Stream

READS, WRITES, UPDATES_ATOMICALLY, MAY_WRITE, ALLOCATES, FREES = (
    "reads", "writes", "updates atomically", "may read or write", "allocates", "frees",
)  # fmt: skip
DEVICE, PINNED, MANAGED, PAGEABLE, POOLED, MAPPED, STATIC, TENSOR = (
    "device memory", "pinned host memory", "managed memory", "pageable host memory", "stream-ordered memory",
    "mapped device memory", "static device memory", "a tensor",
)  # fmt: skip


class Origin(NamedTuple):
    """Where a call was made. `stack` numbers a native stack or a Python place."""

    call: str
    stack: int
    thread: int
    operator: Operator | None = None


@dataclass(eq=False, slots=True)
class Buffer:
    start: int
    end: int
    kind: str
    origin: Origin | None = None
    freed_by: Origin | None = None
    copies_always_wait: bool = False
    is_only_read: bool = True
    history: dict[Stream, Any] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Access:
    buffer: Buffer
    footprint: Footprint
    mode: str
    is_certain: bool = True
    tensor: Buffer | None = None


@dataclass(eq=False, slots=True)
class Operator:
    """A PyTorch operator. Each kernel that it launches counts as touching all its tensors."""

    name: str
    place: int
    accesses: list[Access]


@dataclass(eq=False, slots=True)
class Operation:
    what: str  # kernel, copy, memset, allocation or free.
    origin: Origin
    stream: Stream
    tick: int
    number: int
    kernel: int = 0
    node: Origin | None = None  # For a graph's node, where it was captured or added.
    launched_in: Stream | None = None  # For a graph's node, the stream that the graph was given.


class Buffers:
    """Buffers that do not overlap, by address."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._buffers: list[Buffer] = []
        self.version = 0

    def at(self, address: int) -> Buffer | None:
        index = bisect.bisect_right(self._starts, address) - 1
        return buffer if index >= 0 and address < (buffer := self._buffers[index]).end else None

    def add(self, buffer: Buffer) -> Buffer:
        """It takes the place of any that it overlaps."""
        first = bisect.bisect_left(self._starts, buffer.start)
        first -= first > 0 and self._buffers[first - 1].end > buffer.start
        last = bisect.bisect_left(self._starts, max(buffer.end, buffer.start + 1))
        for replaced in self._buffers[first:last]:
            replaced.history.clear()  # It refers back to the buffer, and would keep it alive.
        self._starts[first:last], self._buffers[first:last] = [buffer.start], [buffer]
        self.version += 1
        return buffer

    def remove(self, buffer: Buffer) -> None:
        index = bisect.bisect_left(self._starts, buffer.start)
        del self._starts[index], self._buffers[index]
        self.version += 1
