"""What the kernel knows of an address in this process."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import mmap
import os
import sys
from typing import Any

_PRESENT, _FILE_OR_SHARED = 1 << 63, 1 << 61  # In /proc/self/pagemap.
_MS_ASYNC = 1  # With this, msync only tests the range.


@functools.cache
def _msync() -> Any:
    function = ctypes.PyDLL(None, use_errno=True).msync
    function.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int
    return function


def are_mapped(address: int, size: int) -> bool:
    if sys.platform != "linux":
        return True
    before = address % mmap.PAGESIZE
    return not _msync()(address - before, before + size, _MS_ASYNC) or ctypes.get_errno() != errno.ENOMEM


def is_private(address: int) -> bool:
    """As the heap is, and no file or shared memory. False where that cannot be told."""
    with contextlib.suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as file:
        entry = int.from_bytes(os.pread(file.fileno(), 8, address // mmap.PAGESIZE * 8), sys.byteorder)
        return entry & (_PRESENT | _FILE_OR_SHARED) == _PRESENT
    return False
