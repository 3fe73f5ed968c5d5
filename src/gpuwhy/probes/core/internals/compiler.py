"""What the probes need of Dynamo's graphs and of Inductor."""

from __future__ import annotations

import functools
import math
import re
import sys
from collections.abc import Callable
from typing import Any

import torch

from ....format.site import Site

Function = Callable[..., Any]
BACKEND = (torch._TorchCompileInductorWrapper, "__call__")
_FRAME = re.compile(r'File "(.+)", line (\d+), in (\S+)')


def copy_of(module: Any) -> tuple[Any, dict[str, Any]]:
    """Its graph and its subgraphs, before Inductor changes them. The nodes keep no fake tensors."""
    graph = torch.fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    given = [node.meta.get("example_value") for node in graph.nodes if node.op == "placeholder"]
    symbols = {value.node.expr: number for number, value in enumerate(given) if isinstance(value, torch.SymInt)}
    for node in graph.nodes:
        value, node.meta = node.meta.get("example_value"), {"stack_trace": node.meta.get("stack_trace")}
        if isinstance(value, torch.Tensor):
            node.meta.update(dtype=value.dtype, device=value.device)
            if node.op != "placeholder" and value._base is None and not value.is_nested:
                sizes = [size.node.expr if isinstance(size, torch.SymInt) else size for size in value.shape]
                node.meta["elements"] = functools.partial(_elements, sizes, symbols)
    return graph, {node.target: getattr(module, node.target, None) for node in graph.nodes if node.op == "get_attr"}


def _elements(sizes: list[Any], symbols: dict[Any, int], inputs: list[Any]) -> int:
    """A size that depends on the data counts as 1."""
    known = {symbol: inputs[number] for symbol, number in symbols.items()}
    found = (size if isinstance(size, int) else size.xreplace(known) for size in sizes)
    return math.prod(int(size) for size in found if isinstance(size, int) or size.is_number)


def kept_wrapped(wrapper: Function) -> Function:
    """torch 2.6 would follow this attribute, which came with the original's others, and call past the wrapper."""
    vars(wrapper).pop("_torchdynamo_orig_callable", None)
    return wrapper


def options_of(backend: Any) -> dict[str, Any]:
    return {name: value for name, value in backend.config.items() if type(value) in (bool, int, str)}


def obstacle_in(options: dict[str, Any]) -> str | None:
    config = sys.modules["torch._inductor.config"]
    if options.get("triton.cudagraphs", config.triton.cudagraphs):
        return "it runs as a CUDA graph, whose results another call would overwrite"
    return "its weights are frozen into it" if options.get("freezing", config.freezing) else None


def has_option(name: str) -> bool:
    return name in torch._inductor.list_options()


def compile_again(parts: dict[str, Any], graph: Any, **how: Any) -> Function:
    copy = torch.fx.Graph()
    copy.output(copy.graph_copy(graph, {}))
    return torch.compile(torch.fx.GraphModule(parts, copy).forward, dynamic=False, **how)


def backward_node(output: torch.Tensor, first: int) -> Any:
    """The node that runs the backward graph behind this output or its base, unless it is older than `first`."""
    node = output.grad_fn
    while node is not None and node._sequence_nr() >= first and node.next_functions:
        if node.name() == "CompiledFunctionBackward":
            return node
        node = node.next_functions[0][0]
    return None


def public_name(function: Any) -> str:
    if hasattr(function, "_schema") or hasattr(function, "_qualified_op_name"):
        return f"torch.ops.{function}"
    return f"{function.__module__.removeprefix('_')}.{function.__name__}"


def site_of(node: Any) -> Site | None:
    frames = [frame for frame in _FRAME.findall(node.meta.get("stack_trace") or "") if "-packages/" not in frame[0]]
    if not frames:
        return None
    file, line, function = frames[-1]
    return Site(file, int(line), re.sub(r"^(torch_dynamo_resume_in_)+|(_at_\d+)+$", "", function))


def source_name(graph: Any, number: int) -> str:
    """Dynamo names an input after the expression that gives it."""
    name = str([node for node in graph.nodes if node.op == "placeholder"][number].target)
    return re.sub(r"_(modules|parameters|buffers)_", ".", re.sub(r"^[LlGg]_", "", name)).strip("_")


def nanoseconds_spent() -> int:
    """In Dynamo and its back end, so far."""
    spent = getattr(sys.modules.get("torch._dynamo.utils"), "cumulative_time_spent_ns", {})
    return int(sum(spent.get(name, 0) for name in ("entire_frame_compile", "entire_backward_compile")))
