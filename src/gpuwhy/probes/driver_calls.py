"""Calls into the libcuda that torch has loaded, where going through torch would cost the host too much."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any

POINTER, WORD = ctypes.c_void_p, ctypes.c_uint32


def driver_call(name: str, *argument_types: Any) -> Any:
    """None if there is no such call. It returns 0 for success."""
    try:
        call = getattr(ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD | os.RTLD_LAZY), name)
    except (OSError, AttributeError):
        return None
    call.argtypes = argument_types
    return call


def load_kernel(ptx: str, name: str) -> Any:
    """Into the current context. Returns cuLaunchKernel with its first argument bound."""
    module, function = POINTER(), POINTER()
    load = driver_call("cuModuleLoadData", POINTER, ctypes.c_char_p)
    find = driver_call("cuModuleGetFunction", POINTER, POINTER, ctypes.c_char_p)
    if not load or load(ctypes.byref(module), ptx.encode()) or find(ctypes.byref(function), module, name.encode()):
        raise OSError("the driver does not load the kernel")
    return functools.partial(driver_call("cuLaunchKernel", POINTER, *[WORD] * 7, POINTER, POINTER, POINTER), function)
