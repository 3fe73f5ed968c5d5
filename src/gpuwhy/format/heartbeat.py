"""The few numbers that a process keeps up to date in a mapped file, for the supervisor and for `report`."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import NamedTuple

SUFFIX = "beat"
LAYOUT = struct.Struct("<8q5d")


class Beat(NamedTuple):
    pid: int
    progress: int  # Calls, batches and steps.
    step: int
    trains: int
    work: int  # The elements that models have been given.
    numbers: int  # The sum of their whole-number arguments, such as a horizon.
    empty_fetches: int  # In a row, from a DataLoader that had no batch.
    gpu_bytes: int
    stepped_at: float  # By the clock of the day.
    cpu_seconds: float  # Of the thread that steps.
    loss: float
    step_seconds: float  # A moving average.
    update_seconds: float  # In all. An update is the same work in each step, so it shows how fast the machine is.


def read(path: Path) -> Beat | None:
    try:
        with path.open("rb") as file:
            return Beat(*LAYOUT.unpack(file.read(LAYOUT.size)))
    except (OSError, struct.error):
        return None
