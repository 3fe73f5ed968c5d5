"""The options of a run, which travel from the launcher to every process in the environment."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass

RECORD_VARIABLE = "GPUWHY_RECORD"
SETTINGS_VARIABLE = "GPUWHY_SETTINGS"
DEFAULT_DEEP_STEPS = 3
OLDEST_TORCH = (2, 6)


def workers_for(given: int) -> int:
    """How many DataLoader workers `tune` tries."""
    return max(given, min(max(8, 2 * given), max(2, len(os.sched_getaffinity(0)) - 1)))


@dataclass(frozen=True)
class Settings:
    deep_from: int | None = None
    deep_steps: int | None = None
    keep_going: bool = True
    replay: bool = True
    run_id: str = ""
    command: str = "run"
    # For `profile` and `record`: the steps to pass over, and how many to take after them.
    skip: int | None = None
    steps: int | None = None
    after: float = 0.0  # Seconds before `profile` begins.
    stall: int | None = None
    seed: int | None = None
    portable_random: bool = False
    rescue: bool = False
    audit: bool = True
    changes: tuple[str, ...] = ()  # In a trial of `tune`.
    trains: bool = False  # That trial times training, and not an evaluation before it.

    def encode(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_environment(cls) -> Settings:
        return cls(**json.loads(os.environ.get(SETTINGS_VARIABLE, "{}")))
