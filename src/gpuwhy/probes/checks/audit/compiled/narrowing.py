"""Compiles a faulty graph again in other ways, to find the pass at fault and a way round it."""

from __future__ import annotations

import functools
from dataclasses import replace
from time import monotonic
from typing import Any

import torch

from ....core import tensors
from ....core.check import Graph
from ....core.internals import compiler
from ....numerics import reproducer
from ....runtime import guard
from .comparison import Comparison, Gap, Key
from .eager import name_of
from .outcomes import Inputs, outcome_of

SECONDS = 30.0
MAX_NODES = 300
# Inductor's options that switch one optimisation off, the most often guilty first.
_SWITCHES: dict[str, Any] = {
    "pattern_matcher": False,
    "triton.mix_order_reduction": False,
    "max_fusion_size": 1,
    "inplace_buffers": False,
    "layout_optimization": False,
}


def trials(graph: Graph, inputs: Inputs, comparison: Comparison, key: Key) -> dict[str, float | None]:
    """The error of each. The search ends with the first switch that helps."""
    deadline, gap = monotonic() + SECONDS, comparison.gaps[key]

    def error_of(**how: Any) -> float | None:
        try:
            return comparison.error_of(compiler.compile_again(graph.parts, graph.nodes, **how), key)
        except Exception as error:
            guard.pass_on_if_foreign(error)
            return None

    def is_wrong(error: float | None) -> bool:
        return error is not None and Gap(error, gap.eager, gap.shaken).is_beyond_rounding

    found = {"again": error_of(options=graph.options), "aot_eager": error_of(backend="aot_eager")}
    on_gpu = any(tensor.is_cuda for tensor in inputs.tensors())
    for name, value in _SWITCHES.items() if is_wrong(found["again"]) and not is_wrong(found["aot_eager"]) else ():
        if monotonic() < deadline and compiler.has_option(name) and (on_gpu or "triton" not in name):
            error = found[f"{name}={value}"] = error_of(options={**graph.options, name: value})
            if error is not None and not is_wrong(error):
                break
    return found


def describe(graph: Graph, inputs: Inputs, key: Key) -> dict[str, Any] | None:
    """For a script, if made-up inputs show the fault too."""
    nodes = list(graph.nodes.nodes)
    if graph.parts or len(nodes) > MAX_NODES:
        return {"too_long": MAX_NODES}
    recipes = {id(tensor): reproducer.similar_recipe(tensor, seed) for seed, tensor in enumerate(inputs.tensors())}
    made_up = replace(inputs, values=[reproducer.made_up(one, recipes.get(id(one))) for one in inputs.values])
    compiled = compiler.compile_again(graph.parts, graph.nodes, options=graph.options)
    comparison = Comparison(graph, made_up, outcome_of(compiled, made_up), fits_wide=True)
    gap = comparison.gaps.get(key)
    if gap is None:
        return {"needs_data": True}
    numbers = {node: number for number, node in enumerate(nodes)}
    literal = functools.partial(reproducer.encoded, values_of=lambda tensor: {"recipe": recipes[id(tensor)]})

    def encode(value: Any) -> Any:
        if isinstance(value, torch.fx.Node):
            return {"node": numbers[value]}
        if isinstance(value, slice):
            return {"slice": [encode(part) for part in (value.start, value.stop, value.step)]}
        if isinstance(value, (tuple, list)):
            return {"tuple": list(map(encode, value))} if isinstance(value, tuple) else list(map(encode, value))
        return {"ellipsis": True} if value is ... else literal(value)

    return {
        "graph": [
            {
                "kind": node.op,
                "target": compiler.public_name(node.target) if node.op == "call_function" else name_of(node),
                "args": list(map(encode, node.args)),
                "kwargs": {name: encode(value) for name, value in node.kwargs.items()},
            }
            for node in nodes
        ],
        "inputs": list(map(literal, inputs.values)),
        "trained": inputs.trained,
        "grad": inputs.grad,
        "changes": key in comparison.changes,
        "autocast": [(device, tensors.dtype_name(dtype)) for device, dtype in inputs.autocast],
        "options": graph.options,
        "result": key,
        "tolerance": gap.error / 4,
    }
