"""When the GPU reaches a point of the program. It is polled, since a wait could hang behind a stuck collective."""

from __future__ import annotations

import contextlib
from time import monotonic, sleep
from typing import Any

import torch

PATIENCE_SECONDS = 3.0


def busiest_device() -> int | None:
    """Not the current one, on which an event might start a context that the program does not have."""
    if not torch.cuda.is_initialized():
        return None
    reserved = [torch.cuda.memory_reserved(device) for device in range(torch.cuda.device_count())]
    return reserved.index(max(reserved)) if any(reserved) else None


def place_event(device: int) -> Any:
    event = torch.cuda.Event(enable_timing=True)
    event.record(torch.cuda.current_stream(device))
    return event


def await_event(event: Any) -> None:
    deadline = monotonic() + PATIENCE_SECONDS
    while not event.query() and monotonic() < deadline:
        sleep(0.0005)


def await_queued_work() -> None:
    device = busiest_device()
    with contextlib.suppress(RuntimeError):  # After a CUDA error, the steps before it are still worth saving.
        if device is not None:
            await_event(place_event(device))
