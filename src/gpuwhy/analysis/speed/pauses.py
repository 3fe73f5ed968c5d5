"""Sharpens the samples of the stack with the steps and the driver calls, whose times are exact.

A pause between two calls may be shorter than the time between samples. The nearest sample would then give it the line
before or after it, so it takes its stack from inside: from itself, or from the same pause of another step.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpuwhy.analysis.speed.steps import Steps
from gpuwhy.traces.stacks import Integers, Stacks
from gpuwhy.traces.timeline import Timeline

QUIET_NS = 1_000_000  # No framework takes this long from one launch to the next.


def nodes_at(timeline: Timeline, steps: Steps, at: Integers) -> Integers:
    stacks, calls = timeline.stacks, timeline.calls
    nodes, samples = _from_measured_steps(stacks, steps, at), stacks.sampled_at
    starts, ends = np.maximum.accumulate(calls["end"])[:-1], calls["start"][1:]
    before = np.flatnonzero(ends - starts >= QUIET_NS)
    if not len(samples) or not len(before):
        return nodes
    starts, ends = starts[before], ends[before]
    firsts, lasts = np.searchsorted(samples, starts), np.searchsorted(samples, ends) - 1
    _borrow(firsts, lasts, _surroundings(timeline, before), steps.contain(samples[lasts]))
    pause = np.searchsorted(starts, at, "right") - 1
    is_inside = (pause >= 0) & (at < ends[pause]) & (firsts <= lasts)[pause]
    pause, nearest = pause[is_inside], np.searchsorted(stacks.starts, at[is_inside], "right") - 1
    nodes[is_inside] = stacks.nodes[np.clip(nearest, firsts[pause], lasts[pause])]
    return nodes


def _from_measured_steps(stacks: Stacks, steps: Steps, at: Integers) -> Integers:
    """A sample from the warm-up, or from a step that is left out, must not reach into the steps beside it."""
    nodes, samples = stacks.at(at), stacks.sampled_at
    if not len(samples):
        return nodes
    is_measured = steps.contain(samples)
    is_stray = ~is_measured[np.clip(np.searchsorted(stacks.starts, at, "right") - 1, 0, len(samples) - 1)]
    kept, times = stacks.nodes[:-1][is_measured], samples[is_measured]
    nodes[is_stray] = kept[np.searchsorted((times[:-1] + times[1:]) // 2, at[is_stray])] if len(kept) else 0
    return nodes


def _surroundings(timeline: Timeline, before: Integers) -> list[tuple[int, ...]]:
    """The calls on both sides of each pause, and the kernels that they launch. They tell a step's pauses apart."""
    launched, known = np.zeros(len(timeline.calls), np.int64), timeline.launchers >= 0
    launched[timeline.launchers[known]] = timeline.work["name"][known]
    return list(
        zip(*(names[before + side].tolist() for names in (timeline.calls["name"], launched) for side in (0, 1)))
    )


def _borrow(firsts: Integers, lasts: Integers, keys: list[tuple[int, ...]], is_measured: NDArray[np.bool_]) -> None:
    """A pause without a sample gets one from the last measured pause like it, or else from the first."""
    is_sampled = firsts <= lasts
    lends = (is_sampled & is_measured).tolist()
    lent = {keys[number]: lasts[number] for number in reversed(np.flatnonzero(lends).tolist())}
    for number, key in enumerate(keys):
        if lends[number]:
            lent[key] = lasts[number]
        elif key in lent and not is_sampled[number]:
            firsts[number] = lasts[number] = lent[key]
