"""Holds each access against the earlier ones of other streams.

Within one stream a later access stands in for an earlier one of the same sort on the same bytes: whatever races with
the earlier one races with the later one too. So a buffer's history stays as small as its distinct ranges.
"""

from __future__ import annotations

import bisect
from dataclasses import dataclass
from typing import Any

from gpuwhy.analysis.streams.footprints import share_a_byte
from gpuwhy.analysis.streams.operations import READS, UPDATES_ATOMICALLY, Access, Operation, Origin
from gpuwhy.analysis.streams.ordering import UNKNOWN

MAX_RACES = 2000
MAX_PATTERNS = 256
MAX_RANGES_FOR_A_GUESS = 256
MAX_HITS = 16
Entry = tuple[Operation, Access]


@dataclass(slots=True)
class Race:
    first: Entry
    second: Entry
    is_certain: bool
    ordered_by: Origin | None  # A call that happens to wait between the two.
    last_wait: Any
    strength: tuple[bool, bool]  # Whether nothing waits between them, and whether it is certain.
    count: int = 0
    last_counted: int = 0


class _Ranges:
    """The latest access of one sort to each byte."""

    __slots__ = ("ends", "entries", "is_certain", "mode", "starts")

    def __init__(self, mode: str, is_certain: bool) -> None:
        self.mode, self.is_certain = mode, is_certain
        self.starts: list[int] = []
        self.ends: list[int] = []
        self.entries: list[Entry] = []

    def put(self, start: int, end: int, entry: Entry) -> None:
        starts, ends, entries = self.starts, self.ends, self.entries
        if not ends or ends[-1] <= start or starts[-1] < start < ends[-1] <= end:  # Most programs move forwards.
            if ends and ends[-1] > start:
                ends[-1] = start
            starts.append(start)
            ends.append(end)
            entries.append(entry)
            return
        first = bisect.bisect_right(ends, start)
        if starts[first] == start and ends[first] == end:
            entries[first] = entry
            return
        last = bisect.bisect_left(starts, end)
        pieces = [(start, end, entry)]
        if first < last and starts[first] < start:
            pieces.insert(0, (starts[first], start, entries[first]))
        if first < last and ends[last - 1] > end:
            pieces.append((end, ends[last - 1], entries[last - 1]))
        starts[first:last], ends[first:last], entries[first:last] = zip(*pieces)

    def within(self, access: Access) -> list[Entry]:
        """For an access that starts below the last end."""
        start, end = access.footprint.start, access.footprint.end
        if self.starts[-1] <= start < end:
            return [self.entries[-1]]
        first, last = bisect.bisect_right(self.ends, start), bisect.bisect_left(self.starts, end)
        return self.entries[first : last if access.is_certain else min(last, first + MAX_RANGES_FOR_A_GUESS)]


class _History:
    """What one stream did to one buffer."""

    __slots__ = ("latest", "patterned", "ranges")

    def __init__(self) -> None:
        self.latest = 0
        self.ranges: list[_Ranges] = []
        self.patterned: dict[tuple[Any, ...], Entry] = {}


class Conflicts:
    def __init__(self) -> None:
        self.races: dict[tuple[Any, ...], Race] = {}
        self.has_forgotten = False

    def touch(self, operation: Operation, accesses: list[Access]) -> None:
        stream = operation.stream
        for access in accesses:
            buffer, footprint, mode, entry = access.buffer, access.footprint, access.mode, (operation, access)
            histories = buffer.history
            own = histories.get(stream)
            if mode is not READS:
                buffer.is_only_read = False
            # Reads do not race with each other, but a stream's first one clears away the finished streams.
            if histories if own is None else (not buffer.is_only_read and len(histories) > 1):
                self._check(entry)
            if own is None or (own.patterned and own.latest <= stream.done and len(own.patterned) > 8):
                own = histories[stream] = _History()
            own.latest = operation.tick
            if footprint.pattern is not None:
                self._keep_patterned(own, entry)
                continue
            for ranges in own.ranges:
                if ranges.mode is mode and ranges.is_certain is access.is_certain:
                    break
            else:
                own.ranges.append(ranges := _Ranges(mode, access.is_certain))
            ranges.put(footprint.start, footprint.end, entry)

    def _keep_patterned(self, history: _History, entry: Entry) -> None:
        key = entry[1].footprint, entry[1].mode, entry[1].is_certain
        history.patterned.pop(key, None)
        history.patterned[key] = entry
        if len(history.patterned) > MAX_PATTERNS:
            oldest, _ = history.patterned.pop(next(iter(history.patterned)))
            self.has_forgotten |= oldest.tick > oldest.stream.done

    def _check(self, latest: Entry) -> None:
        operation, access = latest
        stream, histories, mode, start = operation.stream, access.buffer.history, access.mode, access.footprint.start
        finished = []
        harmless = mode if mode is READS or mode is UPDATES_ATOMICALLY else None
        for other, history in histories.items():
            if other is stream:
                continue
            if history.latest <= other.done:
                finished.append(other)
            elif history.latest > (ordered := stream.after.get(other, 0)):
                if ordered < other.done:
                    ordered = other.done
                for ranges in history.ranges:
                    if ranges.ends[-1] > start and ranges.mode is not harmless:
                        self._judge(ranges.within(access), ordered, latest)
                if history.patterned:
                    entries = [entry for entry in history.patterned.values() if entry[1].mode is not harmless]
                    self._judge(entries, ordered, latest)
        for other in finished:
            del histories[other]

    def _judge(self, entries: list[Entry], ordered: int, second: Entry) -> None:
        """The entries are one stream's, whose operations are in order with this one up to the tick `ordered`."""
        later, other = second
        hits_left = MAX_HITS if other.is_certain else 1
        operator = (later.node or later.origin).operator
        for first in entries:
            earlier, one = first
            if earlier.tick <= ordered:
                continue
            if operator is not None and operator is (earlier.node or earlier.origin).operator:
                continue  # A library's own streams, inside one operator.
            is_dense = one.footprint.pattern is None and other.footprint.pattern is None
            shared = is_dense or share_a_byte(one.footprint, other.footprint)
            if shared is False:
                continue
            is_certain = one.is_certain and other.is_certain and shared is True
            self._count(first, second, is_certain and UNKNOWN not in (earlier.stream.kind, later.stream.kind))
            hits_left -= 1
            if not hits_left:
                return

    def _count(self, first: Entry, second: Entry, is_certain: bool) -> None:
        earlier, later = first[0], second[0]
        ordered_by = earlier.stream.probably_done_by if earlier.tick <= earlier.stream.probably_done else None
        one, other = earlier.origin, later.origin
        key = (
            one.operator.place if one.operator else one.stack, earlier.what, earlier.kernel,
            other.operator.place if other.operator else other.stack, later.what, later.kernel,
        )  # fmt: skip
        race, strength = self.races.get(key), (ordered_by is None, is_certain)
        if race is None and len(self.races) >= MAX_RACES:
            self.has_forgotten = True
            return
        if race is None or race.strength < strength:
            wait = later.stream.last_wait
            recent_wait = wait if wait is not None and wait.tick > later.stream.done else None
            race = self.races[key] = Race(first, second, is_certain, ordered_by, recent_wait, strength)
        if race.last_counted != later.number:
            race.count, race.last_counted = race.count + 1, later.number
