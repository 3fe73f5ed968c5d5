"""One process's GPU work, driver calls and host stacks on one clock, in nanoseconds."""

from __future__ import annotations

import enum
import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuwhy.traces.stacks import Frame, Integers, Stacks

Table = NDArray[Any]
# The layout of the native timer's records.
WORK = np.dtype(
    [("start", "<i8"), ("end", "<i8"), ("bytes", "<i8"), ("name", "<u4"), ("correlation", "<u4"), ("stream", "<u4"),
     ("device", "<u2"), ("kind", "u1"), ("is_pageable", "u1")]
)  # fmt: skip
CALL = np.dtype([("start", "<i8"), ("end", "<i8"), ("name", "<u4"), ("correlation", "<u4")])


class Work(enum.IntEnum):
    KERNEL = 0
    ON_DEVICE = 1
    TO_DEVICE = 2
    TO_HOST = 3
    TO_PEER = 4


@dataclass
class Timeline:
    work: Table = field(default_factory=lambda: np.zeros(0, WORK))
    work_names: dict[int, str] = field(default_factory=dict)
    calls: Table = field(default_factory=lambda: np.zeros(0, CALL))
    call_names: dict[int, str] = field(default_factory=dict)
    stacks: Stacks = field(default_factory=Stacks)
    marks: Integers = field(default_factory=lambda: np.zeros(0, np.int64))  # The host's times between steps.
    marked_by: str | None = None
    loop: Frame | None = None
    warm_up: int = 0
    unobserved_steps: list[int] = field(default_factory=list)
    unobserved_launch_ns: float | None = None  # The time from one launch to the next, where steps had no marks.
    facts: dict[str, Any] = field(default_factory=dict)
    workers: list[Stacks] = field(default_factory=list)
    buses: dict[int, str] = field(default_factory=dict)
    rank: int | None = None
    has_peers: bool = False
    is_native: bool = False
    not_checked: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.work = self.work[np.argsort(self.work["start"], kind="stable")]
        self.calls = self.calls[np.argsort(self.calls["start"], kind="stable")]

    @functools.cached_property
    def launchers(self) -> Integers:
        """For each piece of work, the index of the call that queued it, or -1."""
        if not len(self.calls):
            return np.full(len(self.work), -1)
        order = np.argsort(self.calls["correlation"], kind="stable")
        known, wanted = self.calls["correlation"][order], self.work["correlation"]
        found = np.minimum(np.searchsorted(known, wanted), len(known) - 1)
        return np.where((known[found] == wanted) & (wanted != 0), order[found], -1)

    def calls_named(self, *parts: str) -> NDArray[np.bool_]:
        numbers = [number for number, name in self.call_names.items() if any(part in name for part in parts)]
        return np.isin(self.calls["name"], numbers)
