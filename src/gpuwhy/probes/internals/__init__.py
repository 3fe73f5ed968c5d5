"""Every use of a private torch interface, with the differences between versions."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _python_dispatch

C = torch._C
storage_address: Callable[[torch.Tensor], int] = getattr(
    C, "_storage_address", lambda tensor: tensor.untyped_storage()._cdata
)
current_node: Callable[[], Any] = C._current_autograd_node
next_node_number: Callable[[], int] = C._autograd._get_sequence_nr
transforms_active: Callable[[], bool] = C._are_functorch_transforms_active
foreach_norm: Callable[..., Any] = torch._foreach_norm
FOREACH_NORM_TAKES_DTYPE = "dtype" in str(torch.ops.aten._foreach_norm.Scalar._schema)
Operator = torch._ops.OpOverload
Loss = torch.nn.modules.loss._Loss
BatchNorm = torch.nn.modules.batchnorm._NormBase
# Dynamo replaces this call with True in the code that it traces.
is_compiling: Callable[[], bool] = getattr(torch.compiler, "is_dynamo_compiling", None) or torch._utils.is_compiling
DYNAMO_MODULE = "torch._dynamo.eval_frame"
CAN_WRAP_KERNELS = hasattr(torch.library, "get_kernel")
CAN_SET_VERSIONS = hasattr(C._autograd, "_unsafe_set_version_counter")


class Mode(_python_dispatch.TorchDispatchMode):
    """A dispatch mode that neither turns torch.compile off nor imports it."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True


push_mode: Callable[[Mode], None] = C._push_on_torch_dispatch_stack


def lift_mode(mode: Mode) -> bool:
    """Take the mode off this thread's stack, unless another lies on top of it."""
    count = C._len_torch_dispatch_stack()
    if count and C._get_dispatch_stack_at(count - 1) is mode:
        C._pop_torch_dispatch_stack(None)
        return True
    return False


@contextlib.contextmanager
def only_mode(mode: Mode | None) -> Iterator[None]:
    with _python_dispatch._disable_current_modes():
        if mode is not None:
            push_mode(mode)
        try:
            yield
        finally:
            if mode is not None:
                lift_mode(mode)


class Unobserved:
    """Inside, the probes' own tensor work is hidden from every mode and subclass, and from autograd."""

    def __enter__(self) -> None:
        self._guards = (C._DisableTorchDispatch(), C.DisableTorchFunction())
        self._guards[0].__enter__()
        self._guards[1].__enter__()
        self._grad = torch.is_grad_enabled()
        C._set_grad_enabled(False)

    def __exit__(self, *_: object) -> None:
        C._set_grad_enabled(self._grad)
        self._guards[1].__exit__(None, None, None)
        self._guards[0].__exit__(None, None, None)


@contextlib.contextmanager
def observable() -> Iterator[None]:
    """Undoes `Unobserved`, for a replay."""
    keys = [
        key
        for key in (C.DispatchKey.Python, C.DispatchKey.PythonTLSSnapshot)
        if C._dispatch_tls_is_dispatch_key_excluded(key)
    ]
    for key in keys:
        C._dispatch_tls_set_dispatch_key_excluded(key, False)
    try:
        with C._EnableTorchFunction():
            yield
    finally:
        for key in keys:
            C._dispatch_tls_set_dispatch_key_excluded(key, True)


def in_engine() -> bool:
    return bool(C._current_graph_task_id() != -1)


def is_below_autograd() -> bool:
    """True inside another dispatch mode or a Python kernel, where no backward pass could be replayed."""
    excluded = C._dispatch_tls_is_dispatch_key_excluded(C.DispatchKey.AutogradFunctionality)
    return (bool(excluded) and not torch.is_inference_mode_enabled()) or C._dispatch_tls_is_dispatch_key_excluded(
        C.DispatchKey.PythonTLSSnapshot
    )


@contextlib.contextmanager
def above_autograd() -> Iterator[None]:
    """From inside a dispatch mode, go back to the state in which the operator was called."""
    with torch.overrides.enable_reentrant_dispatch():
        yield


def is_tracing() -> bool:
    """Whether torch.jit or torch.func is transforming the code, so that its tensors are not ordinary."""
    return transforms_active() or bool(C._is_tracing())


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def kernel_of(operator: Any) -> Callable[..., Any]:
    """Calls the operator without adding a Python frame."""
    return getattr(operator, "_op", operator)


def operator_names() -> set[str]:
    return set(C._dispatch_get_all_op_names())


def operator_named(name: str) -> Any:
    space, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, space), packet), overload or "default")


def schema_of(operator: Any) -> Any:
    return operator._schema


def has_kernel(operator: Any, key: str) -> bool:
    try:
        return bool(C._dispatch_has_kernel_for_dispatch_key(operator.name(), key))
    except RuntimeError:
        return False


def wrap_kernel(library: Any, operator: Any, key: str, wrap: Callable[[Callable[..., Any]], Any]) -> None:
    """Put a Python function around one operator's kernel, and leave all others in C++."""
    composite = has_kernel(operator, "CompositeImplicitAutograd")
    original = torch.library.get_kernel(operator, key)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        target = "CompositeImplicitAutograd" if composite else key
        library.impl(operator, wrap(original.call_boxed), target, with_keyset=True, allow_override=True)


def version_of(tensor: torch.Tensor) -> int | None:
    """Counts in-place changes. Tensors made under inference_mode have no count."""
    return None if tensor.is_inference() else int(tensor._version)


def versions_of(tensors: list[torch.Tensor]) -> list[int]:
    return [tensor._version for tensor in tensors]


def set_versions(tensors: list[torch.Tensor], versions: list[int]) -> None:
    try:
        C._autograd._unsafe_set_version_counter(tensors, versions)
    except TypeError:  # Older versions of torch take one at a time.
        for tensor, version in zip(tensors, versions):
            C._autograd._unsafe_set_version_counter(tensor, version)


def copies_of(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """In a few fused kernels."""
    return list(torch._foreach_mul(tensors, 1))


def base_of(view: torch.Tensor) -> torch.Tensor | None:
    return view._base


def revive(reference: Callable[[], Any]) -> Any:
    """Follow a weak reference to a tensor that may be owned by C++ alone."""
    tensor = reference()
    if tensor is not None and hasattr(tensor, "_fix_weakref"):
        tensor._fix_weakref()
    return tensor


def weak_storage(tensor: torch.Tensor) -> Any:
    """While this lives, no other storage gets the same address."""
    return StorageWeakRef(tensor.untyped_storage())


def has_own_dispatch(tensor: torch.Tensor) -> bool:
    return bool(C._dispatch_keys(tensor).has(C.DispatchKey.Python))


def subclass_among(types: Any) -> type | None:
    """Of the types that a mode is told about, one with its own dispatch. `detach` lists ordinary tensors too."""
    return next((kind for kind in types if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__), None)


def stored_values(tensor: torch.Tensor) -> torch.Tensor:
    """The plain tensor behind a sparse or sharded one."""
    return tensor._values() if tensor.is_sparse else getattr(tensor, "_local_tensor", tensor)


def parameter_slots(module: torch.nn.Module) -> Any:
    return module._parameters


def buffer_slots(module: torch.nn.Module) -> Any:
    return module._buffers


def is_replica(module: torch.nn.Module) -> bool:
    """One of the short-lived copies that DataParallel makes for each call."""
    return bool(vars(module).get("_is_replica"))


def forward_hooks(module: torch.nn.Module) -> list[Any]:
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values(), *module._backward_hooks.values()]


def gradient_hooks(tensor: torch.Tensor) -> list[Any]:
    return list((tensor._backward_hooks or {}).values())


def loss_scale(scaler: Any) -> torch.Tensor | None:
    return getattr(scaler, "_scale", None)


def has_unscaled(scaler: Any) -> bool:
    return any(state["stage"].name != "READY" for state in scaler._per_optimizer_states.values())


def saved_tensor_hooks_active() -> bool:
    query = getattr(C._autograd, "_top_saved_tensors_default_hooks", None)
    return True if query is None else query(True) is not None


def raw_stream(device: int) -> int | None:
    """The handle of the current stream, if this is the current device."""
    return C._cuda_getCurrentRawStream(device) if device == C._cuda_getDevice() else None


def has_setup(optimizer: Any) -> bool:
    """torch's own optimizers, but for L-BFGS, gather their tensors and then change them once."""
    is_torchs = type(optimizer).__module__.startswith("torch.optim.")
    return is_torchs and hasattr(optimizer, "_init_group") and "_init_group" not in vars(optimizer)


def after_setup(optimizer: Any, callback: Callable[[], None]) -> Callable[[], None] | None:
    """Call back within the next step, once the optimizer has gathered its tensors and before it changes any.

    Returns how to undo that, or None for an optimizer that has no such moment.
    """
    if not has_setup(optimizer):
        return None
    setup = optimizer._init_group

    def setup_then_call_back(*args: Any, **kwargs: Any) -> Any:
        result = setup(*args, **kwargs)
        callback()
        return result

    optimizer._init_group = setup_then_call_back
    return lambda: delattr(optimizer, "_init_group")


def allocated_bytes(device: int) -> dict[str, int]:
    """Now ("current") and at most so far ("peak")."""
    return dict(C._cuda_memoryStats(device)["allocated_bytes"]["all"])


def replace_backward(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Wrap the one call through which both backward() and autograd.grad() start the engine."""
    if hasattr(torch.autograd, "_engine_run_backward"):
        torch.autograd._engine_run_backward = wrap(torch.autograd._engine_run_backward)
        return
    engine = torch.autograd.Variable._execution_engine

    class Engine:
        run_backward = staticmethod(wrap(engine.run_backward))

        def __getattr__(self, name: str) -> Any:
            return getattr(engine, name)

    torch.autograd.Variable._execution_engine = Engine()


def replace_first_gradients(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Wrap the function that makes the ones with which a backward pass begins."""
    torch.autograd._make_grads = wrap(torch.autograd._make_grads)


def replace_hooked_steps(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Wrap the steps that torch has already put its hooks around. In place, since a scheduler holds on to them."""
    kinds = {torch.optim.Optimizer}
    while added := {kind for parent in kinds for kind in parent.__subclasses__()} - kinds:
        kinds |= added
    for step in {vars(kind).get("step") for kind in kinds}:
        if getattr(step, "hooked", False) and "func" in step.__code__.co_freevars:
            cell = step.__closure__[step.__code__.co_freevars.index("func")]
            cell.cell_contents = wrap(cell.cell_contents)


def has_step_hooks(optimizer: Any) -> bool:
    module, own = sys.modules[torch.optim.Optimizer.__module__], vars(optimizer)
    hooks = module._global_optimizer_pre_hooks or module._global_optimizer_post_hooks
    return bool(hooks or own.get("_optimizer_step_pre_hooks") or own.get("_optimizer_step_post_hooks"))


def replace_tensor_printing(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    torch._tensor_str._str = wrap(torch._tensor_str._str)


def replace_loader_fetch(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    iterator = torch.utils.data.dataloader._BaseDataLoaderIter
    iterator.__next__ = wrap(iterator.__next__)


def replace_worker_loop(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    worker = torch.utils.data._utils.worker
    worker._worker_loop = wrap(worker._worker_loop)


def replace_compiled_functions(wrap: Callable[[Callable[..., Any], Callable[..., Any]], Callable[..., Any]]) -> None:
    """Wrap each function that torch.compile makes; `wrap` also gets the eager original."""
    dynamo = sys.modules[DYNAMO_MODULE]
    original = dynamo._TorchDynamoContext.__call__

    def decorate(context: Any, function: Any) -> Any:
        compiled = original(context, function)
        if isinstance(context, dynamo.DisableContext) or isinstance(compiled, (type, torch.nn.Module)):
            return compiled
        wrapper: Any = wrap(compiled, dynamo.innermost_fn(function))
        if hasattr(compiled, "_torchdynamo_wrapper_id"):
            wrapper._torchdynamo_wrapper_id = id(wrapper)
        return wrapper

    dynamo._TorchDynamoContext.__call__ = decorate


def never_compile(code: Any) -> None:
    """Dynamo may still inline this code, but does not compile it as a frame of its own."""
    sys.modules[DYNAMO_MODULE].skip_code(code)


def outside_dynamo(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    previous = C._dynamo.eval_frame.set_eval_frame(None)
    try:
        return function(*args, **kwargs)
    finally:
        C._dynamo.eval_frame.set_eval_frame(previous)


def before_threads_are_joined(callback: Callable[[], None]) -> None:
    """Earlier than atexit, whose other handlers may abort once the device has failed."""
    with contextlib.suppress(RuntimeError):
        sys.modules["threading"]._register_atexit(callback)


if hasattr(torch, "get_autocast_dtype"):

    def autocast_state() -> tuple[tuple[str, Any], ...]:
        enabled = [device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]
        return tuple((device, torch.get_autocast_dtype(device)) for device in enabled)

else:

    def autocast_state() -> tuple[tuple[str, Any], ...]:
        cpu = (("cpu", torch.get_autocast_cpu_dtype()),) * torch.is_autocast_cpu_enabled()
        return cpu + (("cuda", torch.get_autocast_gpu_dtype()),) * torch.is_autocast_enabled()


# The switches that choose a library kernel, as (read, write). The writers bypass torch's deprecation warnings.
BACKEND_SWITCHES: dict[str, tuple[Callable[[], bool], Callable[[bool], None]]] = {
    name: (getattr(C, read), getattr(C, write))
    for name, read, write in (
        ("cudnn", "_get_cudnn_enabled", "_set_cudnn_enabled"),
        ("mkldnn", "_get_mkldnn_enabled", "_set_mkldnn_enabled"),
        ("cudnn_attention", "_get_cudnn_sdp_enabled", "_set_sdp_use_cudnn"),
        ("flash_attention", "_get_flash_sdp_enabled", "_set_sdp_use_flash"),
        ("efficient_attention", "_get_mem_efficient_sdp_enabled", "_set_sdp_use_mem_efficient"),
        ("math_attention", "_get_math_sdp_enabled", "_set_sdp_use_math"),
    )
    if hasattr(C, read)
}
