"""Runs the call that made a NaN or Inf again: as it was, in other precisions, and on other back ends."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch

from ....core import tensors
from ....core.operators import Invocation
from ....numerics import reproducer
from ....numerics.call import Call
from ....numerics.public_calls import ATTENTION, ATTENTION_KERNELS, only_attention_kernel, public_call
from ....runtime import guard
from ..provenance import Origin
from . import headroom, lookback, remedies

REPEATS = 3
MAX_CPU_ELEMENTS = 1 << 25
MAX_OFFENDERS = 3
_OPERANDS = ("exponent", "other")
_USES_CUDNN = re.compile(r"conv|rnn|lstm|gru|batch_norm|ctc_loss|grid_sampler")


def examine(origin: Origin, may_save_inputs: bool) -> dict[str, Any]:
    invocation = origin.invocation
    assert invocation is not None
    exact = Call.of(invocation)
    call = public_call(invocation) or exact
    repeats = [outcome(lambda: exact) for _ in range(REPEATS)]
    named = {name: value for name, value in call.arguments.items() if name not in call.written or name == "self"}
    facts: dict[str, Any] = {
        "inputs": _describe_inputs(call),
        "numbers": {name: value for name, value in named.items() if type(value) in (int, float)},
        "random": exact.draws,
        "on_gpu": any(tensor.is_cuda for tensor in call.tensors()),
        "repeats": repeats,
        "trials": {name: outcome(make) for name, make in _variants(invocation, call).items()},
    }
    optional: dict[str, Callable[[], Any]] = {
        "offenders": lambda: _offenders(invocation, exact),
        "largest_intermediate": lambda: headroom.largest_intermediate(invocation, call),
        "fully_masked_rows": lambda: _fully_masked_rows(invocation, call),
        "look_back": lambda: lookback.redo_in_float64(origin.earlier),
        "remedy": lambda: remedies.try_remedy(origin, exact),
        "reproducer": lambda: reproducer.prepare(
            [call, exact] if call is not exact else [exact], _gives_nonfinite, may_save_inputs
        ),
    }
    for name, measure in optional.items():
        try:
            facts[name] = measure()
        except Exception as error:  # A missing fact only makes the verdict more careful.
            guard.pass_on_if_foreign(error)
            facts[name] = None
    return facts


def _gives_nonfinite(call: Call) -> bool:
    return any(tensors.is_nonfinite(result) for result in call.run())


def outcome(make: Callable[[], Call]) -> dict[str, Any]:
    try:
        results = make().run()
        found = [tensors.flags(result) for result in results]
        largest = max((result.abs().nan_to_num(0.0, 0.0).amax().item() for result in results), default=0.0)
    except Exception as error:
        guard.pass_on_if_foreign(error)
        return {"error": str(error).partition("\n")[0][:160] or type(error).__name__}
    return {"nan": any(flags.nan for flags in found), "inf": any(flags.inf for flags in found), "largest": largest}


def _variants(invocation: Invocation, call: Call) -> dict[str, Callable[[], Call]]:
    given = call.tensors()
    on_gpu = any(tensor.is_cuda for tensor in given)
    dtypes = {tensor.dtype for tensor in given} | {v for v in call.arguments.values() if isinstance(v, torch.dtype)}
    reference = call.with_backends(**only_attention_kernel("math")) if call.function == ATTENTION else call
    variants: dict[str, Callable[[], Call]] = {"float64": lambda: reference.as_reference()}
    if dtypes & {torch.float16, torch.bfloat16}:
        widened = call.with_backends(**{f"{name}_attention": True for name in ATTENTION_KERNELS})
        variants["float32"] = lambda: (widened if call.function == ATTENTION else call).in_dtype(torch.float32)
    if torch.float16 in dtypes:
        variants["bfloat16"] = lambda: call.in_dtype(torch.bfloat16)
    if on_gpu and sum(tensor.numel() for tensor in given) <= MAX_CPU_ELEMENTS:
        variants["cpu"] = call.on_cpu
    if call.function == ATTENTION:
        everything = {f"{name}_attention": True for name in ATTENTION_KERNELS}
        for name in ATTENTION_KERNELS[:-1]:
            if call.backends.get(f"{name}_attention"):
                variants[f"without_{name}_attention"] = lambda off=f"{name}_attention": call.with_backends(  # type: ignore[misc]
                    **{**everything, off: False}
                )
        variants["math_attention"] = lambda: reference
    elif _USES_CUDNN.search(invocation.info.stem):
        variants["without_cudnn"] = lambda: call.with_backends(cudnn=False)
        if not on_gpu:
            variants["without_mkldnn"] = lambda: call.with_backends(mkldnn=False)
    return variants


def _describe_inputs(call: Call) -> list[dict[str, Any]]:
    named = [*call.arguments.items(), ("gradient", call.gradients)]
    described = [
        {"name": name, **tensors.describe(tensor)}
        for name, value in named
        if name not in call.written or name == "self"
        for tensor in tensors.inside(value)
    ]
    return described[:12]


def _offenders(invocation: Invocation, call: Call) -> dict[str, Any] | None:
    """The first bad elements of the result and, where each has its own, the inputs that gave them."""
    result = next((result for result in call.run() if tensors.is_nonfinite(result)), None)
    if result is None:
        return None
    bad = ~result.isfinite()
    sources = [(n, v) for n, v in invocation.info.inputs(invocation.args, invocation.kwargs) if tensors.has_memory(v)]
    elements = []
    for flat in bad.reshape(-1).nonzero()[:MAX_OFFENDERS, 0].tolist():
        position = tuple(tensors.position(flat, bad.shape))
        element: dict[str, Any] = {"position": position, "result": _number(result[position])}
        if invocation.info.pointwise:
            element["inputs"] = {name: _number(value.broadcast_to(bad.shape)[position]) for name, value in sources}
            element["inputs"].update(
                {name: call.arguments[name] for name in _OPERANDS if type(call.arguments.get(name)) in (int, float)}
            )
        elements.append(element)
    facts = {"count": int(bad.sum()), "of": bad.numel(), "elements": elements}
    row = elements[0]["position"][:1]
    return facts | ({"row": row[0]} if row and int(bad[row].sum()) == facts["count"] else {})


def _number(element: torch.Tensor) -> Any:
    return element.abs().item() if element.is_complex() else element.item()


def _fully_masked_rows(invocation: Invocation, call: Call) -> int | None:
    if call.function == ATTENTION:
        scores, dimension = call.arguments["attn_mask"], -1
    elif "softmax" in invocation.info.stem and "backward" not in invocation.info.stem:
        scores, dimension = call.arguments["self"], call.arguments["dim"]
    else:
        return None
    if scores is None:
        return 0
    return int((~scores if scores.dtype is torch.bool else scores.isneginf()).all(dimension).sum())
