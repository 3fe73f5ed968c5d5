"""Holds one call of an operator against float64, on its own inputs."""

from __future__ import annotations

import contextlib
import functools
import math
import random
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from ...format import rounding
from ..core import internals, tensors
from ..runtime import guard
from .call import Call

_NOISE_LENGTH = 4099
FEW_ELEMENTS = 32  # One shaking may leave so few where they were, by chance.
# The bits of a float32's mantissa that each format drops, and what is added first: half to round, or 0 to cut off.
_NARROWINGS = (("tf32", 13, 1 << 12), ("tf32", 13, 0), ("bfloat16", 16, 1 << 15), ("bfloat16", 16, 0))


class Subject(NamedTuple):
    call: Call
    results: list[torch.Tensor]
    again: Callable[..., list[torch.Tensor]] | None = None  # Repeats the program's kernel, if the call does not.
    whole: Call | None = None  # What the call was cut from. `again` also takes a variant of it.


@contextlib.contextmanager
def attempt() -> Iterator[None]:
    """An operator may have no float64 form, or the GPU no room for it."""
    try:
        yield
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        guard.pass_on_if_foreign(error)
        if "CUDA error" in str(error):
            raise


def check(subject: Subject, op: str, precision: str, length: int, limit: float) -> dict[str, Any]:
    """The relative `error`, and whether that is `wrong` or comes from a narrower format. Empty if it cannot be told.

    `zeros` says that some or all of the true results are zero throughout, where few faults would show. With NaN or
    Inf, which another check judges, there is only `not_finite`.
    """
    call, results, repeat, _ = subject
    expected = run(call.as_reference())
    pairs = [pair for pair in zip(results, expected) if pair[0].shape == pair[1].shape]
    if not pairs or len(pairs) < min(len(results), len(expected)):
        return {}
    results, expected = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    errors, sizes = distances(results, expected)
    if not all(map(math.isfinite, errors + sizes)):
        return {"not_finite": True}
    relative = [error / max(size, error, 1e-300) for error, size in zip(errors, sizes)]
    outcome: dict[str, Any] = {"error": max(relative)}
    outcome |= {"zeros": "some" if any(sizes) else "all"} if not all(sizes) else {}
    # Under TF32, the narrower limit of float32 tells whether the library used it.
    tight = limit / 64 if precision == "tf32" else limit
    if max(relative) <= tight:
        return outcome
    scales = _scales(call, op, results, expected, sizes, rounding.UNITS[precision], limit)
    worst = max(range(len(errors)), key=lambda index: errors[index] / scales[index])
    if errors[worst] <= limit * scales[worst]:
        return outcome | ({"computes_in": "tf32"} if errors[worst] > tight * scales[worst] else {})
    outcome["error"] = relative[worst]
    narrower = _narrower_format(call, op, results, worst, errors[worst], relative[worst])
    if narrower is not None:
        return outcome | {"computes_in": narrower}
    if _with_rounded_numbers(call, results, worst) <= limit * scales[worst]:
        return outcome
    if relative[worst] <= length * rounding.SINGLE and _needs_equal_terms(call, worst, limit):
        return outcome
    # A fault that comes and goes may have struck the reference.
    if not distances(results, run(call.as_reference()))[0][worst] > limit * scales[worst]:
        return {}
    again = distances(results, repeat() if repeat else run(call))[0][worst]
    allowed = limit * scales[worst] / max(sizes[worst], errors[worst])
    return outcome | {"wrong": True, "limit": allowed, "repeats": again < errors[worst] / 4, "result": worst}


def run(call: Call, as_returned: bool = False) -> list[torch.Tensor]:
    with contextlib.nullcontext() if call.gradients is None else internals.as_in_a_new_thread():
        return call.as_returned() if as_returned else call.run()


def distances(found: list[torch.Tensor], expected: list[torch.Tensor]) -> tuple[list[float], list[float]]:
    """The norms of the differences, and of what is expected. An infinity that both have, as a mask's, counts as 0."""
    norm = torch.linalg.vector_norm
    pairs = [
        (tensors.as_real(one), tensors.as_real(truth).to(one.device, torch.float64))
        for one, truth in zip(found, expected)
    ]
    for _ in range(2):
        numbers = [norm(part) for one, truth in pairs for part in (truth - one, truth)]
        fetched = torch.stack([number.to(numbers[0].device) for number in numbers]).tolist()
        if all(map(math.isfinite, fetched[1::2])):
            break
        masks = [truth.isinf() & (one == truth) for one, truth in pairs]
        pairs = [(one.masked_fill(mask, 0), truth.masked_fill(mask, 0)) for (one, truth), mask in zip(pairs, masks)]
    return fetched[::2], fetched[1::2]


def _scales(
    call: Call, op: str, results: list[Any], expected: list[Any], sizes: list[float], unit: float, limit: float
) -> list[float]:
    """What each error is measured by. Where terms cancel, that is more than the size of the result."""
    shake, wide = _shaker(unit), call.as_reference()
    tries = 8 if min(one.numel() for one in results) < FEW_ELEMENTS else 1
    responses = [0.0] * len(results)
    for _ in range(tries):
        found = distances(run(wide.changed(shake)), expected)[0]
        responses = [max(one, other) if math.isfinite(other) else math.inf for one, other in zip(responses, found)]
    inputs = [tensor for tensor in call.tensors() if tensors.is_checked(tensor)]
    stem, typical = op.partition(".")[2], 0.0
    if not rounding.PRODUCTS.fullmatch(stem) and not re.fullmatch("mul|div|addc.*|.*attention.*", stem):
        # Terms of the inputs' size may cancel inside the kernel, where no shaking shows it.
        considered = inputs[:1] if "backward" in stem else inputs
        typical = max(torch.linalg.vector_norm(one.double()).item() / math.sqrt(one.numel()) for one in considered)
    least = 2 * unit * typical + _underflow(call, inputs)
    floors = [(torch.finfo(one.dtype).tiny / 16 + least) * math.sqrt(one.numel()) for one in results]
    if "upsample" in stem:  # Its coordinates are float32, and lose digits along a long signal.
        extent = max(*call.arguments.get("input_size", ()), *(n for one in (*inputs, *results) for n in one.shape[2:]))
        floors = [floor + 4 * extent * rounding.SINGLE * size for floor, size in zip(floors, sizes)]
    return [max(size, response / unit) + floor / limit for size, response, floor in zip(sizes, responses, floors)]


def _underflow(call: Call, inputs: list[torch.Tensor]) -> float:
    """What is lost where a kernel squares its terms, or takes a norm's higher power."""
    order = call.arguments.get("ord")
    order = order if isinstance(order, (int, float)) and 2 < order < math.inf else 2
    return float((max((one.numel() for one in inputs), default=1) * torch.finfo(torch.float32).tiny) ** (1 / order))


def _with_rounded_numbers(call: Call, results: list[Any], worst: int) -> float:
    """The error, if the kernel takes an exponent or a threshold in its tensors' dtype."""
    moves = []

    def round_number(value: Any) -> Any:
        if type(value) is not float:
            return value
        rounded = torch.tensor(value, dtype=torch.float64, device="cpu").to(results[worst].dtype).item()
        moves.append(rounded != value)
        return rounded

    rounded = call.changed(round_number)
    return distances(results, run(rounded.as_reference()))[0][worst] if any(moves) else math.inf


def _needs_equal_terms(call: Call, worst: int, limit: float) -> bool:
    """In a long sum of equal terms, every rounding goes the same way. Uneven terms tell that from a fault."""
    shake = _shaker(0.25)

    def uneven(value: Any) -> Any:
        return torch.empty_like(value).copy_(shake(value.double())) if tensors.is_checked(value) else value

    def is_right(call: Call) -> bool:
        errors, sizes = distances(run(call), run(call.as_reference()))
        return errors[worst] <= limit * sizes[worst]

    return not is_right(call) and is_right(call.changed(uneven))


def noise(count: int, seed: int) -> torch.Tensor:
    """Numbers of variance 1, none near 0. They come from Python, whose generator is the same under every torch."""
    even = torch.frombuffer(bytearray(random.Random(seed).randbytes(2 * count)), dtype=torch.int16).double() / 32768
    return (even + torch.where(even < 0, -0.5, 0.5)) / (13 / 12) ** 0.5


@functools.cache
def _noise(device: torch.device) -> torch.Tensor:
    return noise(_NOISE_LENGTH, seed=99).to(device)


def _shaker(unit: float) -> Callable[[Any], Any]:
    """Moves each element by about one rounding, and each tensor in another way."""
    shifts = iter(range(0, 1 << 30, 101))

    def shake(value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or value.dtype is not torch.float64:
            return value
        pattern = _noise(value.device).roll(next(shifts)).repeat(value.numel() // _NOISE_LENGTH + 1)
        return value * (1 + unit * pattern[: value.numel()].view(value.shape))

    return shake


def _narrower_format(call: Call, op: str, results: list[Any], worst: int, error: float, relative: float) -> str | None:
    """Whether a float32 product is right for inputs of fewer bits. That is a choice of precision, and no fault."""
    result = results[worst]
    if result.dtype is not torch.float32 or relative > 0.05 or not rounding.PRODUCTS.fullmatch(op.partition(".")[2]):
        return None
    for name, bits, half in _NARROWINGS:
        if relative > 16 * rounding.UNITS[name]:
            continue
        if torch.equal(_narrowed(result, bits, 0, 0), result):
            return "bfloat16" if torch.equal(_narrowed(result, 16, 0, 0), result) else name
        for least_dimensions in (2, 0):  # A bias is usually added in full.
            narrow = functools.partial(_narrowed, bits=bits, half=half, least_dimensions=least_dimensions)
            expected = run(call.changed(narrow).as_reference())
            if distances(results, expected)[0][worst] < error / 5:
                return name
    return None


def _narrowed(value: Any, bits: int, half: int, least_dimensions: int) -> Any:
    if not isinstance(value, torch.Tensor) or value.dtype is not torch.float32 or value.dim() < least_dimensions:
        return value
    return ((value.contiguous().view(torch.int32) + half) & -(1 << bits)).view(torch.float32)
