"""Follows each non-blocking copy to or from pinned memory, until the program waits for it or uses that memory."""

from __future__ import annotations

import collections
import functools
import re
import weakref
from dataclasses import dataclass
from typing import Any

import torch

from ....format import events
from ....format.site import Site, describe_site
from ...core import internals, tensors
from ...core.check import Backward, Call, Check, Launch, Update
from ...core.context import Context
from ...core.operators import Invocation, OperatorInfo
from ...core.session import Session
from ...runtime import journal, sites
from . import waits

FIRST_COPIES, EVERY = 32, 16  # Of each line, the first are followed, and then a sample.
MAX_PENDING = 64
SAMPLED_ELEMENTS = 1024
_NEVER_WAITS = re.compile(
    r"(add|b|badd)?mm|convolution|.*softmax|native_layer_norm|sum|mean|a?(max|min)|arg(max|min)|cat|stack|clone|zeros?"
    r"|ones|full|fill|randn?|normal|uniform|\w+_like|topk|embedding|gather"
)


@dataclass
class _Copy:
    to_host: bool
    storage: Any  # Weak, so that no other storage gets its address.
    address: int
    span: tuple[int, int]
    site: Site | None
    event: Any
    waits: int  # How often the program had waited when the copy began.
    content: torch.Tensor | None  # Part of what an upload is to carry.
    may_be_awaited: bool  # Something ran since that may have waited for the GPU.

    def is_touched_by(self, tensor: torch.Tensor) -> bool:
        if not tensor.numel() or internals.storage_address(tensor) != self.address:
            return False
        (start, end), (first, last) = tensors.span(tensor), self.span
        return start < last and first < end if tensor.is_contiguous() else first <= start and end <= last


class TransferCheck(Check):
    name = "the check of non-blocking copies"
    closes_on_host = True

    def __init__(self, session: Session) -> None:
        self._session = session
        self._follow_waits = functools.cache(lambda: waits.install(session))

    def start(self) -> None:
        self._pending: list[_Copy] = []
        self._arrays: list[tuple[_Copy, Any, dict[str, Any]]] = []
        self._counts: collections.Counter[Any] = collections.Counter()
        self._reported: set[Any] = set()

    def before_operator(self, context: Context, invocation: Invocation) -> None:
        info = invocation.info
        if not self._pending or info.is_view or info.allocates:
            return
        given = [one for one in tensors.inside((invocation.args, invocation.kwargs)) if tensors.has_memory(one)]
        transfer = invocation.transfer()
        if transfer is not None and transfer.non_blocking:
            if not transfer.to_host and tensors.has_memory(transfer.host):
                self._notice_refill(context, transfer.host)
        elif transfer is not None or any(one.is_cuda for one in given) or not given:
            if transfer is not None or _may_wait(info, given):
                self._lose_track()
        else:
            read = [value for _, value in info.inputs(invocation.args, invocation.kwargs) if tensors.has_memory(value)]
            self._use(context, read, info.name, writes=False)
            self._use(context, info.targets(invocation.args, invocation.kwargs), info.name, writes=True)

    def after_operator(self, context: Context, invocation: Invocation, begun: None) -> None:
        if invocation.info.imports:  # torch.tensor() fills a GPU's memory unseen, and waits.
            if getattr(invocation.output, "is_cuda", False):
                self._lose_track()
            return
        transfer = None if invocation.error else invocation.transfer()
        if transfer is None or not transfer.non_blocking or not tensors.has_memory(host := transfer.host):
            return
        site = context.site()
        count = self._counts[site] = self._counts[site] + 1
        if (count > FIRST_COPIES and count % EVERY > 1) or not (
            host.numel() and host.is_contiguous() and host.is_pinned()
        ):
            return
        self._follow_waits()
        device = next(
            one for one in (invocation.output, *invocation.args) if getattr(one, "is_cuda", False)
        ).get_device()
        event = waits.mark(device)
        content = None if transfer.to_host else _sample_of(host)
        place = (internals.weak_storage(host), internals.storage_address(host), tensors.span(host))
        copy = _Copy(transfer.to_host, *place, site, event, waits.count(), content, sites.in_library() is not None)
        self._pending = [*self._pending[-MAX_PENDING:], copy]

    def on_read(self, context: Context, tensor: torch.Tensor, array: Any = None) -> None:
        if self._pending and tensors.has_memory(tensor):
            if tensor.is_cuda:
                self._lose_track()
            elif array is None:
                self._use(context, [tensor], None, writes=False)
            else:
                self._hand_over(context, tensor, array)

    def before_call(self, context: Context, call: Call) -> None:
        if self._pending and (not context.sees_all or call.kind != "module"):
            self._lose_track()

    def before_launch(self, context: Context, launch: Launch) -> None:
        if launch.source is None:
            self._lose_track()

    def before_backward(self, context: Context, backward: Backward) -> None:
        self._lose_track()

    def before_update(self, context: Context, update: Update) -> None:
        self._lose_track()

    def on_compiled(self, context: Context) -> None:
        self._lose_track()

    def on_stream(self, context: Context) -> None:
        self._pending, self._arrays = [], []

    def after_step(self, context: Context) -> None:
        self._settle_arrays()
        self._pending = [one for one in self._pending if not (one.storage.expired() or self._is_over(one))]

    def close(self, context: Context) -> None:
        self._settle_arrays()

    def _lose_track(self) -> None:
        for copy in self._pending:
            copy.may_be_awaited = True

    def _is_unordered(self, copy: _Copy) -> bool:
        return not copy.may_be_awaited and copy.waits == waits.count() and not waits.may_be_unseen(copy.site)

    def _is_over(self, copy: _Copy) -> bool:
        return not self._is_unordered(copy) and waits.has_passed(copy.event)

    def _use(self, context: Context, used: list[torch.Tensor], op: str | None, writes: bool) -> None:
        for copy in self._pending:
            if (writes or copy.to_host) and any(copy.is_touched_by(one) for one in filter(tensors.has_memory, used)):
                in_flight = not waits.has_passed(copy.event)
                if in_flight or (self._is_unordered(copy) and self._session.is_alone(context)):
                    self._report(copy, self._facts(context, "write" if writes else "read", op, in_flight))

    def _notice_refill(self, context: Context, host: torch.Tensor) -> None:
        """NumPy writes unseen, but the next upload finds other values while the last is still under way."""
        for copy in self._pending:
            if copy.content is not None and copy.is_touched_by(host) and tensors.span(host) == copy.span:
                if host.is_contiguous() and not torch.equal(copy.content, _sample_of(host)):
                    if not waits.has_passed(copy.event) and not any(key[0] == copy.site for key in self._reported):
                        self._report(copy, self._facts(context, "refill", None, in_flight=True))

    def _hand_over(self, context: Context, tensor: torch.Tensor, array: Any) -> None:
        """An array is only a view. It is misused if it is dropped, or the program ends, before any wait."""
        self._settle_arrays()
        for copy in self._pending:
            if copy.to_host and copy.is_touched_by(tensor) and len(self._arrays) < MAX_PENDING:
                in_flight = not waits.has_passed(copy.event)
                if in_flight or self._is_unordered(copy):
                    facts = self._facts(context, "array", None, in_flight)
                    dropped: list[bool] = []
                    if in_flight:  # So whatever ran since did not wait for it.
                        copy.may_be_awaited, copy.waits = False, waits.count()
                    watch = weakref.ref(array, lambda _, c=copy, d=dropped: d.append(self._is_unordered(c)))  # type: ignore[misc]
                    self._arrays.append((copy, (watch, dropped), facts))

    def _settle_arrays(self) -> None:
        arrays, self._arrays = self._arrays, []
        for copy, (watch, dropped), facts in arrays:
            if any(dropped) or (not dropped and self._session.has_ended and self._is_unordered(copy)):
                self._report(copy, facts)
            elif not dropped and self._is_unordered(copy):
                self._arrays.append((copy, (watch, dropped), facts))

    def _facts(self, context: Context, use: str, op: str | None, in_flight: bool) -> dict[str, Any]:
        return {"use": use, "op": op, "site": context.site(), "step": context.step, "in_flight": in_flight}

    def _report(self, copy: _Copy, facts: dict[str, Any]) -> None:
        key = (copy.site, facts["site"], facts["in_flight"])
        if key not in self._reported and len(self._reported) < MAX_PENDING:
            self._reported.add(key)
            journal.write(
                events.EarlyUse,
                **{**facts, "site": describe_site(facts["site"])},
                copied=describe_site(copy.site),
                to_host=copy.to_host,
                bytes=copy.span[1] - copy.span[0],
            )


def _may_wait(info: OperatorInfo, given: list[torch.Tensor]) -> bool:
    is_known = info.name.startswith("aten.") and (info.pointwise or _NEVER_WAITS.fullmatch(info.stem))
    return not is_known or info.reads_number or info.stem in ("equal", "allclose")


def _sample_of(host: torch.Tensor) -> torch.Tensor:
    content = host.detach().reshape(-1)
    return content[:: 1 + len(content) // SAMPLED_ELEMENTS].clone().view(torch.uint8)


make = TransferCheck
