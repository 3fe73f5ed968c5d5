"""What is known of a traced process so far: its streams, events, memory and graphs, and what has been found."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpuwhy.analysis.streams import ordering
from gpuwhy.analysis.streams.conflicts import Conflicts
from gpuwhy.analysis.streams.crash import Crash
from gpuwhy.analysis.streams.graphs import Graphs
from gpuwhy.analysis.streams.kernels import KernelAccesses
from gpuwhy.analysis.streams.memory import Memory
from gpuwhy.analysis.streams.operations import Access, Operation, Origin
from gpuwhy.analysis.streams.ordering import Clock, Context, Stream
from gpuwhy.record.trace import Trace

_LEGACY_HANDLE, _PER_THREAD_HANDLE = 1, 2
# What holds once a call has returned with success.
Proof = Callable[[], None] | None


@dataclass(slots=True)
class Call:
    action: str
    origin: Origin
    number: int
    context: int
    words: Sequence[int]
    rest: bytes


class Event(NamedTuple):
    clock: Clock
    stream: Stream | None
    origin: Origin


class Wait(NamedTuple):
    origin: Origin
    event: Event | None  # None if it had not been recorded.
    tick: int


class Schedule:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.memory, self.conflicts, self.crash, self.graphs = Memory(), Conflicts(), Crash(), Graphs()
        self.kernels = KernelAccesses(trace, self.memory)
        self.contexts: dict[int, Context] = {}
        self.events: dict[int, Event] = {}
        self.node_origins: dict[int, Origin] = {}
        self.calls = 0
        self.streams_used: set[Stream] = set()
        self.gaps: set[str] = set()
        self._streams: dict[Any, Stream] = {}
        self._created = 0

    def context(self, handle: int) -> Context:
        return self.contexts.get(handle) or self.contexts.setdefault(handle, Context(len(self.contexts)))

    def create_stream(self, handle: int, kind: str, context: int) -> None:
        self._created += 1
        self._streams[handle] = Stream(kind, self.context(context), self._created)

    def stream(self, call: Call, handle: int) -> Stream:
        if known := self._streams.get(handle):
            return known
        if handle == _LEGACY_HANDLE:
            return self.context(call.context).legacy
        key = (call.context, call.origin.thread) if handle == _PER_THREAD_HANDLE else handle
        if key not in self._streams:
            kind = ordering.UNKNOWN if key == handle else ordering.PER_THREAD
            self._streams[key] = Stream(kind, self.context(call.context))
        return self._streams[key]

    def queue(self, call: Call, what: str, stream: Stream, accesses: list[Access], kernel: int = 0) -> Operation:
        stream.queue()
        self.streams_used.add(stream)
        operation = Operation(what, call.origin, stream, stream.tick, call.number, kernel)
        self.conflicts.touch(operation, accesses)
        return operation
