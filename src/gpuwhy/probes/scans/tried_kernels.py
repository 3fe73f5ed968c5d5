"""Our own kernels are loaded and tried once on each device. After any failure there, torch does their work."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TypeVar

import torch

from .. import internals

Kernel = TypeVar("Kernel")


class TriedKernels(dict[int, Kernel | None]):
    """By device. `load` takes a device and its stream, and gives None if the kernel disagrees with torch."""

    def __init__(self, load: Callable[[int, int], Kernel | None]) -> None:
        self._load = load

    def __missing__(self, device: int) -> Kernel | None:
        self[device], stream = None, internals.raw_stream(device)
        with contextlib.suppress(OSError, torch.cuda.OutOfMemoryError):
            self[device] = None if stream is None else self._load(device, stream)
        return self[device]
