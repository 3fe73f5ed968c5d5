"""Host memory that a check must not keep past its call, since the program would notice.

A tensor may only borrow its memory, as from a NumPy array over an mmap. While it lives, closing or resizing that buffer
raises BufferError, and `ndarray.resize` refuses any array that is referred to. One from a DataLoader's worker keeps a
file descriptor, and room in /dev/shm.
"""

from __future__ import annotations

import functools
import os
import sys
from types import ModuleType
from typing import Any

import torch

from ..runtime import pages, sites, sources
from . import tensors
from .storage_table import StorageTable

SMALL_BYTES, SMALL_SHARED_BYTES = 256 << 10, 1 << 20
MAX_SEARCHES = 32
_by_storage: StorageTable[bool] = StorageTable()
_by_line: dict[Any, bool] = {}


def is_borrowed(tensor: torch.Tensor) -> bool:
    """Or too small to be worth the question, since a copy then costs next to nothing."""
    if not tensor.is_cpu or not tensors.has_memory(tensor):
        return False
    storage = tensor.untyped_storage()
    if storage.is_shared():
        return bool(storage.nbytes() <= SMALL_SHARED_BYTES)
    if storage.resizable() or (torch.cuda.is_initialized() and tensor.is_pinned()):
        return False
    return storage.nbytes() <= SMALL_BYTES or may_resize_arrays() or _has_lender(tensor)


def may_resize_arrays() -> bool:
    return _any_module_resizes(len(sys.modules))


@functools.lru_cache(1)
def _any_module_resizes(count: int) -> bool:
    modules = [one for one in list(sys.modules.values()) if type(one) is ModuleType]  # Others may load when asked.
    files = [vars(one).get("__file__") for one in modules] + [frame.f_code.co_filename for frame in sites.stack()]
    return any(sources.resizes_in_place(file) for file in files if type(file) is str and sites.is_user_file(file))


def _has_lender(tensor: torch.Tensor) -> bool:
    """An ordinary array has none. The search is slow, so one answer serves for all that a line gets of that size."""
    if (answer := _by_storage.get(tensor)) is None:
        storage = tensor.untyped_storage()
        key, address = (sites.call_path(), tensor.dtype, storage.nbytes().bit_length()), storage.data_ptr()
        if key not in _by_line and len(_by_line) < MAX_SEARCHES:
            _by_line[key] = pages.is_from_a_file(address) or pages.is_exported(address)
        _by_storage.set(tensor, answer := _by_line.get(key, any(_by_line.values())))
    return answer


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
