"""A loss far above those before it, and the sample of its step that stands out most."""

from __future__ import annotations

import collections
import statistics
from typing import Any

import torch

from ....format import events
from ....format.site import Site, describe_site
from ...core import borrowed, internals, tensors
from ...core.check import Call
from ...core.context import Context
from ...core.operators import Invocation
from ...runtime import journal
from .dataflow.losses import LOSS_OPERATORS
from .ledger import TrainingCheck

EARLIER, LEAST_EARLIER, LATER = 50, 5, 5
LEAST_RATIO = 10
SILENT, LEAST_VALUES = 1000, 32  # A sample this many times as small as any other upsets what divides by its size.
MAX_SPIKES = 8
MAX_BYTES, MAX_HELD = 1 << 20, 16


class SpikeCheck(TrainingCheck):
    name = "the check for spikes of the loss"

    def start(self) -> None:
        self._losses: dict[Site | None, collections.deque[float]] = {}
        self._open: dict[Site | None, dict[str, Any]] = {}
        self._given: collections.deque[tuple[int, str, _Held]] = collections.deque(maxlen=MAX_HELD)
        self._spikes = self._trial = 0
        self._computed_at: Site | None = None
        self._reduced_at: Site | None = None  # For a loss that is written by hand.

    def before_call(self, context: Context, call: Call) -> None:
        if call.grad and call.kind == "module" and not self.session.batches.recent:
            is_loss = isinstance(call.callee, internals.Loss)
            self._hold(context, call.args, "the target" if is_loss else "the model's input")

    def after_operator(self, context: Context, invocation: Invocation, begun: None) -> None:
        if invocation.info.stem in LOSS_OPERATORS and invocation.grad:
            self._computed_at = self._computed_at or context.site()
            if not context.depth and not self.session.batches.recent:
                self._hold(context, invocation.args[1:2], "the target")
        elif context.inspection.is_on and not context.in_backward and type(invocation.output) is torch.Tensor:
            if invocation.output.requires_grad and not invocation.output.dim():
                self._reduced_at = context.site()

    def on_loss(self, context: Context, step: int, loss: float, site: Site | None) -> None:
        if self._trial != self.session.trial:  # Another model's losses say nothing of this one's.
            self._trial, self._losses, self._open = self.session.trial, {}, {}
            return
        earlier = self._losses.get(site) or self._losses.setdefault(site, collections.deque(maxlen=EARLIER))
        if (spike := self._open.get(site)) is not None:
            spike["later"].append(loss)
            if len(spike["later"]) == LATER:
                journal.write(events.Spike, **self._open.pop(site))
        elif len(earlier) >= LEAST_EARLIER and loss > LEAST_RATIO * max(earlier) > 0 and self._spikes < MAX_SPIKES:
            self._spikes += 1
            usual = {"median": statistics.median(earlier), "highest": max(earlier), "lowest": min(earlier)}
            self._open[site] = {"step": step, "site": describe_site(site), "loss": loss, **usual, "later": []}
            computed = describe_site(self._computed_at or self._reduced_at)
            self._open[site] |= {"sample": self._outlier(step), "computed": computed}
        else:
            earlier.append(loss)

    def close(self, context: Context) -> None:
        for spike in self._open.values():
            journal.write(events.Spike, **spike)
        self._given.clear()

    def _hold(self, context: Context, values: Any, role: str) -> None:
        """Only small data, or a view of a dataset that the program keeps anyway."""
        for one in values:
            if (
                type(one) is torch.Tensor
                and not one.requires_grad
                and tensors.is_checked(one)
                and one.nbytes <= MAX_BYTES
            ):
                if one.untyped_storage().nbytes() <= MAX_BYTES or internals.base_of(one) is not None:
                    self._given.append((context.step, role, _Held(one)))

    def _outlier(self, step: int) -> dict[str, Any] | None:
        found = []
        batches = [batch for batch in self.session.batches.recent if step - 1 <= batch.step <= step]
        for batch in batches:
            for name, values in batch.fields.items():
                if (facts := _worst_row(values)) and (batch.indices is None or len(values) == len(batch.indices)):
                    found.append(
                        {
                            **facts,
                            "field": name,
                            "index": batch.place_of(facts["row"])[1],
                            "site": describe_site(batch.site),
                        }
                    )
        for _, role, held in (item for item in self._given if item[0] == step):
            if (values := held.get()) is not None and (facts := _worst_row(values)):
                is_slice = values.untyped_storage().nbytes() > values.nbytes and values.stride(0) > 0
                index = values.storage_offset() // values.stride(0) + facts["row"] if is_slice else None
                found.append({**facts, "field": role, "index": index, "site": None})
        return max(found, key=lambda facts: facts["ratio"], default=None)


class _Held:
    """A view of a large or borrowed tensor must not keep that alive."""

    def __init__(self, tensor: torch.Tensor) -> None:
        size = tensor.untyped_storage().nbytes()
        is_borrowed = size <= MAX_BYTES and borrowed.is_borrowed(tensor)
        is_small = size <= MAX_BYTES and not (is_borrowed and size > tensor.nbytes)
        self._tensor = None if not is_small else tensor.detach().clone() if is_borrowed else tensor.detach()
        self._place = None if is_small else (internals.weak_storage(tensor), tensors.geometry(tensor))

    def get(self) -> torch.Tensor | None:
        if self._place is None:
            return self._tensor
        storage = internals.strong_storage(self._place[0])
        return None if storage is None else tensors.view_of(storage, self._place[1])


def _worst_row(values: torch.Tensor) -> dict[str, Any] | None:
    """How many times as far from the median the worst row lies as a usual one."""
    if not tensors.is_checked(values) or values.is_complex() or not values.dim() or len(values) < 2:
        return None
    values = tensors.without_expansion(values.detach()).cpu().double()
    rows = values.reshape(len(values), -1)
    centre = rows.median() if len(rows) > 2 else 0.0
    distances, places = (rows - centre).abs().nan_to_num(0.0, 0.0).max(1)
    row, usual = int(distances.argmax()), float(distances.median())
    others = rows[distances <= usual]
    ratio = float(distances[row]) / max(usual, 1e-30) if usual else 0.0
    if ratio < LEAST_RATIO and (silent := _silent_row(rows)):
        return silent
    return {
        "row": row,
        "value": float(rows[row, places[row]]),
        "ratio": ratio,
        "usual": [float(others.min()), float(others.max())],
    }


def _silent_row(rows: torch.Tensor) -> dict[str, Any] | None:
    if len(rows) < 2 or rows.shape[1] < LEAST_VALUES:  # An expanded field has one row.
        return None
    sizes = rows.abs().amax(1)
    (least, second), (row, _) = (part.tolist() for part in sizes.topk(2, largest=False))
    facts = {"row": row, "value": least, "ratio": LEAST_RATIO, "usual": [second, float(sizes.max())], "is_silent": True}
    return facts if SILENT * least < second else None
