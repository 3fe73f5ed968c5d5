"""What can be told of host memory by its address, without touching it."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import gc
import itertools
import mmap
import operator
import os
import sys
from collections.abc import Iterator
from pathlib import Path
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


def mapped_files() -> Iterator[tuple[range, str, str]]:
    """The addresses, permissions and path of each. Shared memory has a file too."""
    for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).split("\n")[:-1]:
        span, permissions, _, _, inode, *path = line.split(maxsplit=5)
        if inode != "0":
            yield range(*(int(part, 16) for part in span.split("-"))), permissions, "".join(path)


def is_from_a_file(address: int) -> bool:
    with contextlib.suppress(OSError):
        return any(address in span for span, _, _ in mapped_files())
    return False


def is_exported(address: int) -> bool:
    """By a bytearray, say, which cannot be resized while NumPy has a view of it."""
    numpy: Any = sys.modules.get("numpy")
    for view in _memoryviews() if numpy else ():
        with contextlib.suppress(ValueError, BufferError):  # It is released, or has gaps.
            if 0 <= address - numpy.frombuffer(view, "u1").ctypes.data < view.nbytes:
                return True
    return False


def _memoryviews() -> list[memoryview]:
    """All within the last call: a thread that ran meanwhile could fail on a tuple that it was still building."""
    everything = itertools.chain.from_iterable(itertools.starmap(gc.get_objects, [()]))
    groups = filter(operator.methodcaller("__contains__", memoryview), itertools.groupby(everything, type))
    return list(itertools.chain.from_iterable(map(operator.itemgetter(1), groups)))
