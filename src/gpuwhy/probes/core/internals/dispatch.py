"""Sees operators through a dispatch key that torch leaves free.

A TorchDispatchMode will not do: while one is on, torch takes other paths, and some give other results. Nor will a
key for a back end, at which an operator's composite kernel would replace its own.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from ...runtime.patches import transparent

C = torch._C
Function = Callable[..., Any]
_NAME = "TESTING_ONLY_GenericMode"  # Above autograd, autocast and torch.func.
_COMPOSITE = "CompositeImplicitAutograd"
# as_subclass and Parameter fail on a result that Python has seen. The others tell nothing, or return odd types.
_UNSEEN = re.compile(
    r"aten::(alias|detach|qscheme|is_same_size|_has_same_storage_numel)$|(profiler|prims?|debugprims)::"
)
_libraries: dict[str, Any] = {}
_known: set[str] = set()


def _key(name: str) -> Any:
    return C._dispatch_key_parse(name)


def _keys(*names: str) -> Any:
    return functools.reduce(operator.or_, (C.DispatchKeySet(_key(name)) for name in names))


_KEY, _OWN = _key(_NAME), _keys(_NAME)
_AUTOCAST = (C.DispatchKey.AutocastCPU, C.DispatchKey.AutocastCUDA)
_TRANSFORMS = (C.DispatchKey.FuncTorchDynamicLayerFrontMode, C.DispatchKey.FuncTorchDynamicLayerBackMode)
_FROM_DATA, _TRACER = _key("DeferredInit"), _key("Tracer")
_AUTOCAST_KEYS = _keys("AutocastCPU", "AutocastCUDA")
_OTHERS = _keys(_NAME, "Python", "PythonTLSSnapshot", "PreDispatch", "PythonDispatcher", "Tracer")
_OTHERS |= C.DispatchKeySet(_TRANSFORMS[0]) | C.DispatchKeySet(_TRANSFORMS[1])
_ALL_HIDDEN = _OTHERS | _AUTOCAST_KEYS | C.DispatchKeySet(C.DispatchKey.AutogradFunctionality)
_Exclude, _NoFunctions = C._ExcludeDispatchKeyGuard, C.DisableTorchFunction
_include, _is_excluded = C._dispatch_tls_set_dispatch_key_included, C._dispatch_tls_is_dispatch_key_excluded


class Route(NamedTuple):
    rest: Any  # The keys that are still to come.
    returns: bool  # One of them will call the operator anew, with the arguments that it really runs on.
    is_traced: bool


def install(handler_for: Callable[[str], Function]) -> None:
    """Every operator passes the key, until it is given a handler. A fallback in Python would fail under any mode."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_libraries))  # torch.library would undo them at exit, key on or not.
    _libraries["_"] = C._dispatch_library("IMPL", "_", "")
    _libraries["_"].fallback_fallthrough(_NAME)
    torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(_KEY)
    for higher_order in torch._ops._higher_order_ops.values():
        higher_order.fallthrough(_KEY)
    _add_handlers(C._dispatch_get_all_op_names(), handler_for)
    look_up = torch._ops._get_packet

    def look_up_and_handle(name: str, *args: Any) -> Any:
        """Python's first use of an operator, which a library may have defined just now."""
        packet, overloads = look_up(name, *args)
        names = (f"{name}.{overload}".rstrip(".") for overload in overloads or ())
        _add_handlers(filter(C._dispatch_has_kernel, names), handler_for)
        return packet, overloads

    torch._ops._get_packet = look_up_and_handle


def _add_handlers(candidates: Iterable[str], handler_for: Callable[[str], Function]) -> None:
    """A handler takes the keys and the operator's arguments. Composites get none, so that their parts are seen."""
    names = set(candidates) - _known
    _known.update(names)
    has = C._dispatch_has_kernel_for_dispatch_key
    for name in names:
        space = name.partition("::")[0]
        if not _UNSEEN.match(name) and (not has(name, _COMPOSITE) or has(name, "CPU") or has(name, "CUDA")):
            library = _libraries.get(space) or _libraries.setdefault(space, C._dispatch_library("IMPL", space, ""))
            library.impl(name, _NAME, handler_for(name), True)


def set_observing(on: bool) -> None:
    """For this thread. A backward pass takes it along to autograd's threads."""
    _include(_KEY, on)


def route_of(keys: Any) -> Route:
    returns = any(keys.has(key) for key in (*_AUTOCAST, *_TRANSFORMS))
    return Route(keys - _OWN, returns, keys.has(_TRACER))


def is_making_from_data() -> bool:
    """Inside torch.tensor(), which fills its memory without an operator."""
    return bool(_is_excluded(_FROM_DATA))


def has_modes() -> bool:
    """Whether the program would see the probes' own tensor work, outside `Unobserved`."""
    return bool(C._len_torch_function_stack() or C._len_torch_dispatch_stack() or C._is_tracing())


def own_key_off() -> Any:
    return _Exclude(_OWN)


@transparent
def call_from_the_top(overload: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The only way to give back a Python number where an operator takes a tensor. It has passed its overrides."""
    with _NoFunctions():
        return overload._op(*args, **kwargs)


class Unobserved:
    """Inside, the probes' own tensor work is hidden from every mode, subclass and transform, and from autograd."""

    __slots__ = ("_functions", "_grad", "_keys")

    def __enter__(self) -> None:
        self._keys, self._functions, self._grad = _Exclude(_ALL_HIDDEN), _NoFunctions(), torch.is_grad_enabled()
        self._keys.__enter__()
        self._functions.__enter__()
        C._set_grad_enabled(False)

    def __exit__(self, *_: object) -> None:
        C._set_grad_enabled(self._grad)
        self._functions.__exit__(None, None, None)
        self._keys.__exit__(None, None, None)


def _has_saved_tensor_hooks() -> bool:
    query = getattr(C._autograd, "_top_saved_tensors_default_hooks", lambda _: True)
    return bool(C._autograd._saved_tensors_hooks_is_enabled() and query(True))


@contextlib.contextmanager
def as_in_a_new_thread() -> Iterator[None]:
    """Autograd works, and none of the program's modes, transforms, hooks or precisions applies."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.utils._python_dispatch._disable_current_modes())
        stack.enter_context(C._ForceDispatchKeyGuard(_keys("BackendSelect", "ADInplaceOrView"), _AUTOCAST_KEYS))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(torch.enable_grad())
        if _has_saved_tensor_hooks():  # Or an enclosing checkpoint would count these as its own.
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved))
        yield
