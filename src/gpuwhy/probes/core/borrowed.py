"""Host memory that a tensor only borrows, as from a NumPy array over an mmap.

While the tensor lives, closing or resizing that buffer raises BufferError. So no check keeps one past its call.
"""

from __future__ import annotations

import sys
from typing import Any

import torch

from ..runtime import pages
from . import tensors

MAX_COPIED_BYTES = 1 << 20


def is_borrowed(tensor: torch.Tensor) -> bool:
    """Not a large array on the heap, which would be slow to copy, and which nothing closes."""
    if not tensor.is_cpu or not tensors.has_memory(tensor) or (storage := tensor.untyped_storage()).resizable():
        return False
    if storage.is_shared() or (torch.cuda.is_initialized() and tensor.is_pinned()):
        return False
    return storage.nbytes() <= MAX_COPIED_BYTES or not pages.is_private(tensor.data_ptr())


def copy_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """At the same place in a copy of its storage. None if that is too large."""
    storage = tensor.untyped_storage()
    if storage.nbytes() > MAX_COPIED_BYTES:
        return None
    return tensors.view_of(tensors.bytes_of(storage).clone().untyped_storage(), tensors.geometry(tensor))


def keepable(tensor: torch.Tensor) -> torch.Tensor | None:
    return copy_of(tensor) if is_borrowed(tensor) else tensor


def keepable_object(value: Any) -> Any:
    """The same for a NumPy array. Anything else is returned as it is."""
    array, owner = getattr(sys.modules.get("numpy"), "ndarray", ()), value
    while isinstance(owner, array):
        owner = owner.base
    if owner is value or owner is None:
        return value
    return value.copy() if value.nbytes <= MAX_COPIED_BYTES else None
