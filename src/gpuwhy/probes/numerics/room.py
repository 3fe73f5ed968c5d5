"""How much memory the probes' copies may take on a device."""

from __future__ import annotations

from time import monotonic

import torch

from ..core import internals
from ..runtime import host_memory

SHARE = 1 / 2
KEPT_FREE = 1 << 30  # The driver needs memory of its own for each kernel that it loads.
FRESH_SECONDS = 0.05
_known: dict[torch.device, tuple[float, int]] = {}


def spare(device: torch.device) -> int:
    """In bytes."""
    asked, answer = _known.get(device, (0.0, 0))
    if monotonic() - asked > FRESH_SECONDS:
        answer = _on_gpu(device.index) if device.type == "cuda" else host_memory.spare()
        _known[device] = monotonic(), answer
    return answer


def _on_gpu(device: int) -> int:
    free, total = torch.cuda.mem_get_info(device)
    allocated, reserved = internals.allocated_bytes(device), internals.reserved_bytes(device)
    allowed = total * torch.cuda.get_per_process_memory_fraction(device)
    return 0 if free < KEPT_FREE / 2 else int(SHARE * max(0, min(free - KEPT_FREE + reserved, allowed) - allocated))
