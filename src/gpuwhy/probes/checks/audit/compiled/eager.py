"""Runs Dynamo's graph node by node: as it is, in float64, or with each result moved by a rounding."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator
from time import monotonic
from typing import Any

import torch

from .....format import rounding
from ....core import internals, tensors
from ....core.check import Graph
from ....doctor import software
from ....numerics.precision import has_tf32

# Far more than one rounding, so that whatever a rounding may tip over, such as a ReLU, is tipped here too.
SINGLE_SHAKE = 2.0**-17
_PURE_MODULES = re.compile(
    r"_?operator|math|einops.*|torch|torch\.(functional|_tensor|nn\.functional|_C\._(nn|linalg|fft|special))"
)
_PURE_NAMES = {
    "getattr", "slice", "min", "max", "round", "_set_grad_enabled", "_log_api_usage_once", "_enter_autocast",
    "_exit_autocast", "tag_activation_checkpoint", "autograd_function_apply", "cond",
}  # fmt: skip
_EFFECTS = re.compile(
    r"register_.*|backward|record.*|wait.*|synchronize|_?print|.*manual_seed|set_default.*|.*assert.*"
)
_HAS_LAYOUTS = re.compile(r"pool|conv|norm|interpolate|upsample|pad|attention|grid_sample")
_PRODUCTS = re.compile(r"conv|linear|mm$|matmul|einsum|attention")
_RANKS = re.compile(r"topk|sort|arg(max|min)|median|kthvalue|^(max|min|mode)$")


def name_of(node: Any) -> str:
    target = node.target
    return target if isinstance(target, str) else str(getattr(target, "__name__", target)).partition(".")[0]


def obstacle(graph: Any, parts: dict[str, Any]) -> str | None:
    """Why running this graph again might be noticed."""
    for node in graph.nodes:
        name = name_of(node)
        if node.op == "get_attr" and isinstance(part := parts.get(node.target), torch.fx.GraphModule):
            if problem := obstacle(part.graph, dict(part.named_children())):
                return problem
        elif node.op in ("get_attr", "call_module"):
            return "it holds modules or tensors of its own"
        elif node.op.startswith("call") and (_EFFECTS.fullmatch(name) or not _is_pure(node, name)):
            if "assert" not in name:
                return f"it calls {name[:60]}, which may have other effects"
    return None


def _is_pure(node: Any, name: str) -> bool:
    module = str(getattr(node.target, "__module__", ""))
    if node.op == "call_method" or module in ("torch._ops.aten", "torch._ops.prims"):
        return True
    return bool(_PURE_MODULES.fullmatch(module)) or (name in _PURE_NAMES and module.startswith(("torch", "builtins")))


def units(graph: Any) -> Iterator[tuple[Any, float]]:
    """One rounding of each node's result."""
    flags = software.precision_flags(torch)
    for node in graph.nodes:
        dtype, device = node.meta.get("dtype"), node.meta.get("device")
        if dtype is not None and dtype.is_floating_point:
            unit, name = rounding.UNITS.get(tensors.dtype_name(dtype), 0.0), name_of(node)
            may_narrow = flags["tf32_matmul"] or ("conv" in name and flags["tf32_convolution"])
            if dtype is torch.float32 and _PRODUCTS.search(name):
                if device.type == "cpu" and (torch.backends.mkldnn.is_available() and _narrows_on_cpu()):
                    unit = rounding.UNITS["bfloat16"]
                elif device.type == "cuda" and may_narrow and has_tf32(device):
                    unit = rounding.UNITS["tf32"]
            yield node, unit


def _narrows_on_cpu() -> bool:
    return getattr(getattr(torch.backends.mkldnn, "matmul", None), "fp32_precision", None) in ("bf16", "tf32")


class OutOfTime(Exception):
    pass


class Eager(torch.fx.Interpreter):
    """`shake` is in roundings. Past the deadline it ends at the next product, for which a library may compile."""

    def __init__(
        self, graph: Graph, wide: bool = False, shake: float = 0, seed: int = 0, deadline: float = math.inf
    ) -> None:
        super().__init__(torch.nn.Module(), graph=graph.nodes)
        self._parts, self._wide, self._shake, self._seed = graph.parts, wide, shake, seed
        self._check_time = functools.partial(_check_time, deadline)  # As a hook, a method would keep the graph alive.
        self._units = dict(units(graph.nodes)) if shake else {}
        self._generators: dict[torch.device, torch.Generator] = {}
        self._open_autocasts: list[Any] = []

    def __call__(self, *inputs: Any) -> Any:
        try:
            return self.run(*inputs, enable_io_processing=False)
        finally:
            for autocast in reversed(self._open_autocasts):
                autocast.__exit__(None, None, None)

    def run_node(self, node: Any) -> Any:
        if node.op == "get_attr":
            return self._parts[node.target]
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        name = name_of(node)
        if not node.op.startswith("call"):
            return getattr(self, node.op)(node.target, args, kwargs)
        if "assert" in name:  # On other inputs it might fail, and that would end the GPU's context.
            return None
        if self._wide and _HAS_LAYOUTS.search(name):  # A fault that is tied to a layout must not reach the reference.
            args = tuple(one.contiguous() if isinstance(one, torch.Tensor) else one for one in args)
        if self._shake and _RANKS.search(name) and args and tensors.is_checked(args[0]):  # Ties may go either way.
            args = (args[0] + SINGLE_SHAKE * args[0].detach().abs().mean() * self._noise(args[0]), *args[1:])
        target = "reshape" if self._wide and name == "view" and _is_reshape(args) else node.target
        result = getattr(self, node.op)(target, args, kwargs)
        if _PRODUCTS.search(name):
            self._check_time()
            if isinstance(result, torch.Tensor) and result.grad_fn is not None:
                result.grad_fn.register_hook(self._check_time)
        if name == "_enter_autocast":
            self._open_autocasts.append(result)
        elif name == "_exit_autocast":
            self._open_autocasts.pop()
        return self._adjusted(node, result, (args, kwargs))

    def _adjusted(self, node: Any, result: Any, given: Any) -> Any:
        if not tensors.is_checked(result) or result.is_complex():
            return result
        result = result.double() if self._wide else result
        shared = (internals.storage_address(one) for one in tensors.inside(given) if tensors.has_memory(one))
        if not self._units.get(node) or internals.storage_address(result) in shared:  # Views must stay views.
            return result
        amount = max(self._shake * self._units[node], SINGLE_SHAKE) if self._units[node] > 1e-10 else 1e-13
        return torch.addcmul(result, result.nan_to_num(0.0, 0.0, 0.0), self._noise(result), value=amount)

    def _noise(self, like: torch.Tensor) -> torch.Tensor:
        if like.device not in self._generators:
            self._generators[like.device] = torch.Generator(like.device).manual_seed(self._seed)
        return torch.empty_like(like).normal_(generator=self._generators[like.device])


def _check_time(deadline: float, *_: Any) -> None:
    if monotonic() > deadline:
        raise OutOfTime


def _is_reshape(args: Any) -> bool:
    """Where the reference has another layout, a view may be impossible."""
    return isinstance(args[0], torch.Tensor) and not args[0].is_contiguous() and not isinstance(args[-1], torch.dtype)
