"""Goes through a trace once, and hands each call to its action."""

from __future__ import annotations

import functools
import gc
import re
import struct
from collections.abc import Callable
from typing import Any

from gpuwhy.analysis.streams import transfers
from gpuwhy.analysis.streams.actions import allocations, graph_calls, waits, work
from gpuwhy.analysis.streams.crash import Failure
from gpuwhy.analysis.streams.operations import Origin
from gpuwhy.analysis.streams.schedule import Call, Proof, Schedule
from gpuwhy.native.calls import CALLS, Traced
from gpuwhy.record import trace as layout
from gpuwhy.record.trace import Trace

Action = Callable[[Schedule, Call], Proof]
ACTIONS: dict[str, Any] = {
    "nothing": lambda schedule, call: None,
    **work.ACTIONS,
    **waits.ACTIONS,
    **allocations.ACTIONS,
    **graph_calls.ACTIONS,
}
# How many words each letter of a signature adds to a record.
_WORDS = {**dict.fromkeys("piPsdfk", 1), "L": 7, "2": transfers.COPY_2D_WORDS, "3": transfers.COPY_3D_WORDS}
_ONE_WORD = struct.Struct("<Q")
_SUCCESS = bytes(8)
_UNUSUAL = layout.IS_CAPTURED | layout.HAS_FAILED | layout.LACKS_ARGUMENTS
_origin = functools.lru_cache(maxsize=4096)(Origin)  # Loops come back to their calls, which then share one.


def walk(trace: Trace) -> Schedule:
    schedule, was_collecting = Schedule(trace), gc.isenabled()
    gc.disable()  # Next to nothing here is cyclic garbage, and looking for it is slow.
    try:
        _look_ahead(schedule)
        _follow_calls(schedule)
    finally:
        gc.freeze()
        if was_collecting:
            gc.enable()
    return schedule


def _look_ahead(schedule: Schedule) -> None:
    """Measurements and marks arrive after the operations that they speak of."""
    trace = schedule.trace
    is_measured = any("sanitizer" in path for path in trace.names.others.get("library", []))
    if not trace.has_failed and not is_measured:
        return
    for kind, at, end in trace.records_of((layout.ACCESSES, layout.MARKS)):
        if kind == layout.ACCESSES:
            schedule.kernels.expect_measurement(at, end)
        else:
            schedule.crash.marks.frombytes(trace.content[at:end])


def _follow_calls(schedule: Schedule) -> None:
    content, readers = schedule.trace.content, [_reader(name) for name in schedule.trace.call_names]
    open_calls: dict[int, list[Proof]] = {}  # By thread. The runtime's wait holds the driver's.
    head_size = layout.HEAD.size
    for (size, number, kind, flags, thread, stack, operator, context), at in schedule.trace.records():
        end, proof = at + size - head_size, None
        if kind >= layout.FAILURE:
            _take_other_record(schedule, kind, flags, Origin("", stack, thread), at, end)
        elif flags & layout.IS_END:
            proof = open_calls[thread].pop() if open_calls.get(thread) else None
            proof = proof if content[at:end] == _SUCCESS else None
        else:
            name, action, fields, act = readers[kind]
            if flags & _UNUSUAL:
                if flags & layout.IS_CAPTURED:
                    fields, act = _ONE_WORD, graph_calls.add_node
                if flags & layout.HAS_FAILED:
                    schedule.crash.refused.add(number)
                if flags & layout.LACKS_ARGUMENTS:
                    schedule.gaps.add("arguments")
            origin = (
                Origin(name, stack, thread, schedule.kernels.operator_of(thread))
                if operator
                else _origin(name, stack, thread)
            )
            words, rest = fields.unpack_from(content, at), content[at + fields.size : end]
            proof = act(schedule, Call(action, origin, number, context, words, rest))
            schedule.calls += 1
            if flags & layout.IS_BEGIN:
                open_calls.setdefault(thread, []).append(proof)
                continue
        if proof is not None:
            proof()


def _reader(name: str) -> tuple[str, str, struct.Struct, Action]:
    call = CALLS.get(name) or Traced("nothing", "-", "-")
    fields = struct.Struct(f"<{sum(_WORDS.get(letter, 0) for letter in call.signature)}Q")
    return re.sub(r"(_v\d)?(_pt[ds][sz])?$", "", name), call.action, fields, ACTIONS[call.action]


def _take_other_record(schedule: Schedule, kind: int, flags: int, origin: Origin, at: int, end: int) -> None:
    content = schedule.trace.content
    if kind == layout.OPERATOR:
        schedule.kernels.begin_operator(schedule.trace.note_at(_ONE_WORD.unpack_from(content, at)[0]), origin.thread)
    elif kind == layout.NODE:
        schedule.graphs.add_node(content[at:end], not flags & layout.LACKS_ARGUMENTS)
    elif kind == layout.EDGES:
        schedule.graphs.add_edges(content[at:end])
    elif kind == layout.FAILURE:
        status, name = struct.unpack_from("<Q64s", content, at)
        schedule.crash.failures.append(
            Failure(status, origin._replace(call=name.rstrip(b"\0").decode(errors="replace")))
        )
