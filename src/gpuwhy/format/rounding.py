"""What honest rounding may do to a result. It needs no torch, so that `compare` judges by the same numbers."""

from __future__ import annotations

import math
import re

# The largest relative error of one rounding.
UNITS = {
    "float64": 2.0**-53, "float32": 2.0**-24, "tf32": 2.0**-11, "float16": 2.0**-11, "bfloat16": 2.0**-8,
    "complex128": 2.0**-53, "complex64": 2.0**-24, "float8_e4m3fn": 2.0**-4, "float8_e5m2": 2.0**-3,
}  # fmt: skip
LEAST_ERROR = 1e-3  # `run` calls nothing below this a wrong result.
SINGLE = UNITS["float32"]
PRODUCTS = re.compile(r"(add|b|badd|addb)?mm|(add)?mv|v?dot|linear|matmul|.*convolution.*|conv.d|addmm_activation")
# Kernels that one device or library has and another lacks.
LIBRARY_BOUND = re.compile(r".*(attention|rnn|lstm|gru|cudnn|miopen|mkldnn|batch_norm|native_dropout|fused).*")
# These add up in the result's own type, and not in float32.
_NARROW_SUMS = re.compile(
    r".*(index_(add|put|reduce)|scatter|segment|embedding|cumsum|cumprod|pool|upsample|pad|nll_loss|col2im|unfold).*"
)
# Winograd and FFT convolutions, approximate gates and computed coordinates lose digits that a plain sum keeps.
_APPROXIMATE = re.compile(r".*(cudnn|miopen|rnn|upsample|grid_sampler).*")


def limit(op: str, precision: str, length: int, is_cuda: bool = False) -> float:
    """The relative error allowed to a well-conditioned operator that adds up `length` terms for each result."""
    unit, stem = UNITS.get(precision, 0.0), op.partition(".")[2]
    summed = max(320, 8 * math.sqrt(length))
    if _APPROXIMATE.fullmatch(stem) or (is_cuda and "conv" in stem):
        summed = max(summed, 4096)
    if unit <= SINGLE:
        return max(unit * summed, 1e-12)
    roundings = 4 * math.sqrt(length) if _NARROW_SUMS.fullmatch(stem) else 16 if "conv" in stem and is_cuda else 4
    return unit * roundings * (4 if "attention" in stem or "rnn" in stem else 1) + SINGLE * summed


def is_miscompiled(error: float, eager: float, shaken: float) -> bool:
    """Each is a distance from float64: of the compiled result, of the eager one, and of one with roundings added."""
    return error > max(LEAST_ERROR, 5 * eager, 5 * shaken)


def coarsest(precisions: list[str]) -> str | None:
    return max((name for name in precisions if name in UNITS), key=lambda name: (UNITS[name], name), default=None)
