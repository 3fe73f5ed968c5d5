"""Host memory that a check must not keep past its call, since the program would notice.

A tensor may only borrow its memory, as from a NumPy array over an mmap. While it lives, closing or resizing that buffer
raises BufferError. One from a DataLoader's worker keeps a file descriptor, and room in /dev/shm.
"""

from __future__ import annotations

import functools
import os

import torch

from . import tensors

MAX_COPIED_SHARED_BYTES = 1 << 20


def is_borrowed(tensor: torch.Tensor) -> bool:
    """Also if it is shared and small, since a copy of that costs next to nothing."""
    if not tensor.is_cpu or not tensors.has_memory(tensor):
        return False
    storage = tensor.untyped_storage()
    if storage.is_shared():
        return bool(storage.nbytes() <= MAX_COPIED_SHARED_BYTES)
    return not storage.resizable() and not (torch.cuda.is_initialized() and tensor.is_pinned())


def keepable(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone() if is_borrowed(tensor) else tensor


@functools.cache
def shared_room() -> int:
    """The bytes of shared memory that one holder may keep. A container often has only 64 MiB in all."""
    try:
        state = os.statvfs("/dev/shm")
    except OSError:
        return 0
    return state.f_blocks * state.f_frsize // 16
