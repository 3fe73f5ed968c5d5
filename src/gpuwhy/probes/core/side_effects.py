"""Abandons Python that is run again as soon as it would write a file, start a process, use a socket or block."""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import logging
import os
import signal
import sys
import threading
import types
import warnings
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any

from ..runtime import pages
from .context import local

MAX_SECONDS = 120
_WRITES, _STARTS, _TALKS, _BLOCKS = "write a file", "start a process or a thread", "use a socket", "block"
_EVENTS = {
    **dict.fromkeys(
        ("os.remove", "os.rename", "os.mkdir", "os.rmdir", "os.link", "os.symlink", "os.truncate"), _WRITES
    ),
    **dict.fromkeys(("os.chmod", "os.chown", "os.utime", "sqlite3.connect", "mmap.__new__"), _WRITES),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.fork", "os.exec", "os.posix_spawn", "os.kill"), _STARTS),
    **dict.fromkeys(("_thread.start_new_thread", "_thread.start_joinable_thread"), _STARTS),
    **dict.fromkeys(("builtins.input", "builtins.breakpoint", "pdb.Pdb"), _BLOCKS),
    "socket.__new__": _TALKS,
}
_MODULES = {
    **dict.fromkeys(("_csv", "_sqlite3", "sqlite3", "_dbm", "_gdbm", "mmap", "fcntl", "syslog", "posix"), _WRITES),
    **dict.fromkeys(("_socket", "_ssl"), _TALKS),
    **dict.fromkeys(("_queue", "select", "_multiprocessing"), _BLOCKS),
}
_FUNCTIONS = {"dump": _WRITES, "tofile": _WRITES, "sleep": _BLOCKS}
_ONLY_LOOK = {"stat", "lstat", "fstat", "fspath", "listdir", "scandir", "readlink", "access", "urandom", "cpu_count"}
_COMPUTING = ("torch", "numpy", "triton", "scipy", "pybind11_builtins")
_WRITING_MODULES = ("torch.serialization",)
_NATIVE = (types.MethodDescriptorType, types.ClassMethodDescriptorType, types.BuiltinFunctionType)
_guarded: set[int] = set()


class Refusal(BaseException):
    """Why a replay cannot go on. Not an Exception, so that the program's handlers let it through."""


class _Nowhere(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)


def _refuse(what: str) -> None:
    raise Refusal(f"it would {what}")


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if threading.get_ident() in _guarded and not local.is_hidden:
        if event in _EVENTS:
            _refuse(_EVENTS[event])
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
            _refuse(_WRITES)


def _profile(frame: FrameType, event: str, function: Any) -> None:
    """Audit events miss what is done with a file, socket or lock that is already open."""
    if local.is_hidden:
        return
    if event == "call":
        name = frame.f_code.co_name
        if frame.f_globals.get("__name__") in _WRITING_MODULES and name == "save":
            _refuse(_WRITES)
        if (
            name == "write"
            and isinstance(stream := frame.f_locals.get("self"), io.IOBase)
            and type(stream) is not _Nowhere
        ):
            _refuse(_WRITES)
    elif event == "c_call":
        _check_native_call(function.__name__, getattr(function, "__self__", None), function.__module__)


def _check_native_call(name: str, owner: Any, module: str | None) -> None:
    if module is None and not isinstance(owner, ModuleType):
        kinds = (*owner.__mro__, *type(owner).__mro__) if isinstance(owner, type) else type(owner).__mro__
        module = next((kind.__module__ for kind in kinds if isinstance(vars(kind).get(name), _NATIVE)), "builtins")
    package = (module or "builtins").partition(".")[0]
    if isinstance(owner, io.IOBase) and not isinstance(owner, (io.StringIO, io.BytesIO, _Nowhere)):
        if not owner.closed and (owner.writable() or not owner.seekable()) and name not in ("fileno", "isatty"):
            _refuse(_WRITES if owner.writable() else _BLOCKS)
    elif (
        name == "acquire"
        and package == "_thread"
        and getattr(owner, "locked", bool)()
        and not hasattr(owner, "_is_owned")
    ):
        _refuse(_BLOCKS)
    elif (
        package in _MODULES
        and name not in _ONLY_LOOK
        and not (package == "posix" and name.startswith(("get", "_path")))
    ):
        _refuse(_MODULES[package])
    elif name in _FUNCTIONS:
        _refuse(_FUNCTIONS[name])
    elif package not in sys.stdlib_module_names and package not in _COMPUTING and not _is_extension_of_torch(module):
        _refuse(f"call into {package}, which may write files")


def _is_extension_of_torch(module: str | None) -> bool:
    """The hooks have wrapped the functions of those."""
    return any(
        type(member).__name__ == "_ExtensionFunction" for member in vars(sys.modules.get(module or "", sys)).values()
    )


def _has_mapped_a_file() -> bool:
    """Writing to one takes no call at all."""
    mapped = [path for _, permissions, path in pages.mapped_files() if permissions == "rw-s"]
    record = os.environ.get("GPUWHY_RECORD", "\0")
    return any(os.path.isfile(path) and not path.startswith(("/dev/", record)) for path in mapped)


@functools.cache
def _add_audit_hook() -> None:
    sys.addaudithook(_audit)


@contextlib.contextmanager
def forbidden() -> Iterator[None]:
    """It also mutes what is printed, logged or warned of."""
    if _has_mapped_a_file():
        raise Refusal("it might write to a file that the program has mapped")
    _add_audit_hook()
    with contextlib.ExitStack() as stack:
        for owner, name, value in (
            (builtins, "print", lambda *_, **__: None),
            (sys, "stdout", _Nowhere()),
            (sys, "stderr", _Nowhere()),
            (sys, "dont_write_bytecode", True),
        ):
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.CRITICAL)
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        if threading.current_thread() is threading.main_thread():
            stack.callback(
                signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, lambda *_: _refuse("take too long")) or 0
            )
            signal.alarm(MAX_SECONDS)
            stack.callback(signal.alarm, 0)
        stack.callback(_guarded.clear)
        _guarded.add(threading.get_ident())
        stack.callback(sys.setprofile, sys.getprofile())
        sys.setprofile(_profile)
        yield


def guard_again() -> None:
    """Python drops a profiler that has raised."""
    sys.setprofile(_profile)
