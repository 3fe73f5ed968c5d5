"""What is kept of one call of an operator, so that its result can be held against a reference."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from ..core import internals, tensors
from ..core.operators import Invocation, OperatorInfo
from . import recurrent, room, slices
from .call import Call
from .public_calls import public_call
from .reference import Subject, run

# The elements to which a call is cut down, and how many are borne where it cannot be cut.
LIMITS = {"cpu": (1 << 19, 1 << 23), "cuda": (1 << 22, 1 << 26)}
BYTES_AN_ELEMENT = 8 * 8  # Inputs, results and differences, in float64.
# In float64 these mean something else, have several right answers, or do not exist.
_NO_REFERENCE = re.compile(
    r".*(amp_|fused|linalg_(?!vector_norm)|ctc_loss|quantize|nan_to_num|nextafter|hist|upsample_nearest|rms_norm|assert"
    r"|pin_memory|scaled_mm|cudnn_rnn_flatten|unique|frexp|grid_sampler|random|nested|as_strided|view|resize"
    r"|logit|[cp]dist|euclidean_dist).*"
)
# On the CPU, these add up their weights' gradients in the inputs' 16 bits.
_SUMS_NARROWLY = re.compile(r"native_(layer|group)_norm_backward")


class TooLarge(RuntimeError):
    pass


def has_reference(info: OperatorInfo, inputs: list[Any]) -> bool:
    """Another library's operator may have effects besides its result."""
    if not info.name.startswith("aten.") or _NO_REFERENCE.fullmatch(info.stem):
        return False
    return not any(tensor.is_complex() or (tensor.dtype is torch.float64 and tensor.dim()) for tensor in inputs)


class Sample:
    """Made before the operator runs, since it may overwrite its inputs."""

    def __init__(self, invocation: Invocation) -> None:
        info = self._info = invocation.info
        arguments = {**dict(zip(info.argument_names, invocation.args)), **invocation.kwargs}
        written = (*info.written, *("running_mean", "running_var") * info.updates_statistics)
        exact = Call(f"ops.{info.operator}", arguments, written, None, {}, info.leading_results, len(invocation.args))
        self._exact = exact.changed(_detached)
        public = public_call(invocation)
        self._whole = public.changed(_detached) if public else self._exact
        self.device = next(tensor.device for tensor in sorted(exact.tensors(), key=lambda tensor: tensor.is_cpu))
        self.parts = [] if "cudnn_rnn" in info.stem else slices.parts_of(info, self._whole, LIMITS[self.device.type][0])
        for part in self.parts:
            self.require_room(slices.size_of(info, part.call))
        targets = {internals.storage_address(one) for one in info.targets(invocation.args, invocation.kwargs)}

        def kept(value: Any) -> Any:  # An input may be the output too, as in mul(x, y, out=x).
            is_changed = isinstance(value, torch.Tensor) and internals.storage_address(value) in targets
            return value.clone() if is_changed else value

        if targets:
            self.parts = [part._replace(call=part.call.changed(kept)) for part in self.parts]

    def require_room(self, elements: int) -> None:
        if elements > LIMITS[self.device.type][1] or elements * BYTES_AN_ELEMENT > room.spare(self.device):
            raise TooLarge

    def subjects(self, invocation: Invocation) -> Iterator[tuple[Subject, slices.Part | None]]:
        if "cudnn_rnn" in self._info.stem and (subject := recurrent.subject_of(invocation)):
            yield subject, None
        results = self._exact.results_in(invocation.output, self._exact.arguments)
        if self._info.written and invocation.output is not None:  # It returns what it has written.
            results = results[: -len(self._info.written)]
        if self._whole is not self._exact or self._info.updates_statistics:  # The other results serve one kernel only.
            results = results[: 3 if self._whole.gradients and "attention" in self._info.stem else 1]
        elif (
            _SUMS_NARROWLY.fullmatch(self._info.stem)
            and self.device.type == "cpu"
            and self._exact.tensors()[0].itemsize == 2
        ):
            results = results[:1]
        for part in self.parts:
            pieces = part.of_results(results)
            masked = part.call.arguments.get("output_mask")
            picked = [n for n, one in enumerate(pieces) if tensors.is_checked(one) and (not masked or masked[n])]
            if picked:
                self.require_room(max(pieces[n].numel() for n in picked))
                call = replace(part.call, picked=tuple(picked))
                can_repeat = not self._info.written and self._fits_again(results)
                again = functools.partial(self._again, part, picked) if can_repeat else None
                yield Subject(call, [pieces[n].detach() for n in picked], again, self._whole if again else None), part

    def _fits_again(self, results: list[Any]) -> bool:
        return 2 * sum(one.nbytes for one in results if tensors.has_memory(one)) < room.spare(self.device)

    def _again(self, part: slices.Part, picked: list[int], call: Call | None = None) -> list[torch.Tensor]:
        """The whole call, since a part may get another kernel."""
        pieces = part.of_results(run(call or self._exact, as_returned=True))
        return [pieces[n] for n in picked]


def _detached(value: Any) -> Any:
    return value.detach() if isinstance(value, torch.Tensor) else value
