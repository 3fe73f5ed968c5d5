"""Launches, copies, memsets and host functions."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence

from gpuwhy.analysis.streams import arguments, ordering, transfers
from gpuwhy.analysis.streams.schedule import Call, Proof, Schedule
from gpuwhy.native.calls import CALLS


def _launch(schedule: Schedule, call: Call) -> None:
    words = call.words if call.action == "launch" else (call.words[7], *call.words[:7])
    accesses = schedule.kernels.of_launch(call.origin, call.number, 0, words[0], call.rest)
    operation = schedule.queue(call, "kernel", schedule.stream(call, words[7]), accesses, words[0])
    if schedule.crash.marks:
        schedule.crash.note(operation, functools.partial(_described, schedule, words, call.rest))


def _described(schedule: Schedule, words: Sequence[int], values: bytes) -> arguments.Launch:
    memory = schedule.memory
    given = arguments.describe(schedule.kernels.parameters(words[0]), values, memory.live, memory.freed)
    return arguments.Launch(tuple(words[1:4]), tuple(words[4:7]), given)


def _transfer(schedule: Schedule, call: Call) -> Proof:
    stream, is_async = schedule.stream(call, call.words[-1]), call.origin.call.endswith("Async")
    transfer, always_waits = transfers.read(call.action, call.words), stream.context.copies_always_wait
    accesses, wait = transfers.accesses_and_wait(transfer, schedule.memory.live, is_async, always_waits)
    source, _, peers = transfer
    # cudaMemcpyPeer is in order with all work of the current, the source's and the target's context.
    contexts = list(map(schedule.context, filter(None, {call.context, *peers}))) if peers and not is_async else ()
    for context in contexts:
        stream.follow(context.clock())
    what = "memset" if source is None else "copy"
    operation = schedule.queue(call, what, stream, transfers.of_the_program(accesses, call.origin))
    if schedule.crash.marks:
        schedule.crash.note(operation, accesses.copy)
    for context in contexts:
        context.hold_back(stream.clock())
    if wait == transfers.NOTHING:
        return None
    clock = stream.clock()
    clock[stream] -= wait == transfers.EARLIER_WORK
    if wait == transfers.PROBABLY_ALL:
        return functools.partial(ordering.probably_finish, clock, call.origin)
    return functools.partial(ordering.finish, clock)


def _batch(schedule: Schedule, call: Call) -> None:
    copies = [transfers.read("copy", words) for words in struct.iter_unpack("<QQQ", call.rest)]
    accesses = [access for copy in copies for access in transfers.accesses(copy, schedule.memory.live)]
    stream = schedule.stream(call, call.words[0])
    schedule.crash.note(
        schedule.queue(call, "copy", stream, transfers.of_the_program(accesses, call.origin)), lambda: accesses
    )


def _host_function(schedule: Schedule, call: Call) -> None:
    """It may wake a thread, which is a wait that no trace shows."""
    stream = schedule.stream(call, call.words[0])
    stream.queue()
    schedule.gaps.add("host functions")
    ordering.probably_finish(stream.clock(), call.origin)


ACTIONS = {
    **{call.action: _transfer for call in CALLS.values() if call.action.startswith(("copy", "memset"))},
    "copy batch": _batch,
    "launch": _launch,
    "launch configured": _launch,
    "host function": _host_function,
}
