"""Whether memory in this process can still be read, without touching it."""

from __future__ import annotations

import ctypes
import errno
import functools
import mmap
import sys
from typing import Any

_MS_ASYNC = 1  # With this, msync only tests the range.
_MADV_POPULATE_READ = 22  # From Linux 5.14 on, it fails where a read would raise SIGBUS.


@functools.cache
def _function(name: str) -> Any:
    function = getattr(ctypes.PyDLL(None, use_errno=True), name)
    function.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int
    return function


def _fails(name: str, start: int, end: int, flag: int, error: int) -> bool:
    start -= start % mmap.PAGESIZE
    return bool(_function(name)(start, end - start, flag)) and ctypes.get_errno() == error


def are_readable(start: int, size: int) -> bool:
    """Not once they are unmapped, or their file is cut short."""
    end = start + size
    return sys.platform != "linux" or not (
        _fails("msync", start, end, _MS_ASYNC, errno.ENOMEM)
        or _fails("madvise", end - 1, end, _MADV_POPULATE_READ, errno.EFAULT)
    )
