"""Checks every operator's result while its inputs are at hand, and labels the memory that holds NaN or Inf."""

from __future__ import annotations

import math
from collections import deque
from typing import Any, NamedTuple

import torch

from ...core import borrowed, internals, tensors
from ...core.operators import Invocation, OperatorInfo
from ...core.places import Place, Places
from ...core.tensors import Flags
from ...numerics import finite
from ...runtime import sites
from . import blame
from .provenance import Iteration, Kind, Label, Labels, Origin, Provenance, Unchecked

# A larger import, such as a memory-mapped data set, is first read where the program uses it.
MAX_IMPORT_BYTES = 64 << 20
LOOK_BACK = 24
_DECIDES = {"argmax", "argmin", "max", "min", "topk", "sort", "argsort"}
_TESTS = {"isnan", "isfinite", "ne", "eq", "nan_to_num", "nansum", "nanmean", "nanmedian"}
Copies = dict[int, torch.Tensor]


class Limits(NamedTuple):
    """The most bytes to copy before an in-place call, and to hold per call for a look back."""

    copied: int
    held: int


# The first steps of a healthy run must not raise its peak memory. --deep may, and a replay happens only once.
FRUGAL = Limits(copied=2 << 20, held=256 << 10)
THOROUGH = Limits(copied=512 << 20, held=2 << 20)
EXHAUSTIVE = Limits(copied=512 << 20, held=64 << 20)


class Tracker:
    """`where` is the context of the thread that runs the operator."""

    def __init__(self, labels: Labels, limits: Limits, iteration: Iteration) -> None:
        self.labels, self.limits, self.iteration = labels, limits, iteration
        self.places = Places()
        self.decisions: list[tuple[Provenance, Place]] = []
        self.latest_by_shape: dict[Any, Label] = {}
        self._ignored_all = False
        self._recent: deque[Invocation] = deque(maxlen=LOOK_BACK)
        self._node: int | None = None
        self.places.next_iteration()

    def next_iteration(self) -> None:
        self.places.next_iteration()
        self._recent.clear()
        self.latest_by_shape.clear()

    def before(self, call: Invocation) -> Copies:
        """Copies of the inputs that the call is about to overwrite, by their id."""
        info = call.info
        if not info.written or info.collective or info.allocates or info.stem in ("copy", "zero", "fill", "set"):
            return {}
        targets = [tensor for tensor in info.targets(call.args, call.kwargs) if tensors.is_checked(tensor)]
        if sum(map(tensors.size_in_bytes, targets)) > self.limits.copied:
            return {}
        if len(targets) > finite.MAX_SINGLY and not any(map(torch.is_complex, targets)):
            return dict(zip(map(id, targets), internals.copies_of(targets)))
        return {id(tensor): tensor.clone() for tensor in targets}

    def after(self, where: Any, call: Invocation, copies: Copies) -> None:
        info = call.info
        self.places.note_forward(where, info)
        if info.imports:
            self._check_import(where, call)
        elif info.allocates or info.collective:
            self._note_unchecked(where, info, (call.output, call.args) if info.collective else call.output)
        elif not info.is_view:
            if info.moves and (transfer := call.transfer()) and transfer.to_host and transfer.non_blocking:
                torch.cuda.current_stream(call.args[bool(info.written)].device).synchronize()
            self._check_results(where, call, copies)
        elif self._recent and tensors.has_memory(call.output) and tensors.has_memory(call.args[0]):
            if tensors.geometry(self._recent[-1].output) == tensors.geometry(call.args[0]):
                self._recent.append(_detached(call, {}))

    def _check_results(self, where: Any, call: Invocation, copies: Copies) -> None:
        info, output = call.info, call.output
        is_simple = type(output) is torch.Tensor and not (info.written or info.updates_statistics)
        if is_simple and not self.labels.nonfinite:  # Nearly every call, so it gets the shortest way.
            if not tensors.is_checked(output):
                return
            if finite.surely_finite((output,)):
                self._remember(call, copies)
                return
        checked = [(position, result) for position, result in enumerate(call.results()) if tensors.is_checked(result)]
        all_finite = not checked or finite.surely_finite([result for _, result in checked])
        if all_finite and len(checked) > finite.MAX_SINGLY:
            return
        clean = True
        for position, result in checked:
            found = tensors.CLEAN if all_finite else tensors.flags(result)
            if any(found):
                clean = False
                self._label(where, call, copies, position, result, found)
            elif info.written and self.labels.nonfinite and _fills_its_memory(result):
                self._note_handled(where, info, [result])
                self.labels.nonfinite.discard(result)
        if self.labels.nonfinite and (clean or info.stem in _DECIDES):
            self._note_handled(where, info, [value for _, value in info.inputs(call.args, call.kwargs)])
        if info.stem in ("nll_loss_forward", "nll_loss2d_forward") and call.args[3] and tensors.has_memory(output[1]):
            self._ignored_all = not output[1].item()  # The weight of the labels that count.
        if checked and tensors.has_memory(output):
            self._remember(call, copies)

    def _remember(self, call: Invocation, copies: Copies) -> None:
        size = call.output.nbytes
        for argument in call.args:
            if isinstance(argument, torch.Tensor):
                size += argument.untyped_storage().nbytes() if tensors.has_memory(argument) else self.limits.held
            elif type(argument) is list and argument and type(argument[0]) is not int:
                return
        if size <= self.limits.held and not any(isinstance(value, torch.Tensor) for value in call.kwargs.values()):
            self._leave_node()
            self._recent.append(_detached(call, copies))

    def _leave_node(self) -> None:
        """In the backward pass, a look back stays within one derivative."""
        node = internals.current_node()
        number = None if node is None else internals.node_number(node)
        if number != self._node:
            self._node = number
            self._recent.clear()

    def _note_handled(self, where: Any, info: OperatorInfo, inputs: list[Any]) -> None:
        for value in inputs:
            label = self.labels.nonfinite.get(value) if tensors.is_checked(value) else None
            if label is None or label.nan is None:
                continue
            if info.stem in _DECIDES:
                if len(self.decisions) < 8 and tensors.flags(value).nan:
                    self.decisions.append((label.nan, self.places.of(where, info)))
            elif info.moves or info.stem in _TESTS:
                label.nan.origin.handled = True

    def _label(
        self, where: Any, call: Invocation, copies: Copies, position: int, result: torch.Tensor, found: Flags
    ) -> None:
        info, args, kwargs = call.info, call.args, call.kwargs
        place = self.places.of(where, info)
        overwritten = {id(tensor) for tensor in info.targets(args, kwargs)} - copies.keys()
        if info.foreach:
            args = [value[position] if isinstance(value, (list, tuple)) else value for value in args]
        inputs = info.inputs(args, kwargs)
        if info.updates_statistics and id(result) in overwritten and self.labels.nonfinite.get(result):
            inputs.append(("statistic", result))
        found_in = (
            self._carrier(where, name, value, copies, id(value) in overwritten, place) for name, value in inputs
        )
        carriers = [carrier for carrier in found_in if carrier is not None]
        numbers = [value for _, value in inputs if isinstance(value, float) and not math.isfinite(value)]
        is_blind = any(isinstance(value, torch.Tensor) and not tensors.has_memory(value) for _, value in inputs)
        begun: dict[Kind, Provenance] = {}

        def begin(kind: Kind) -> Provenance:
            if kind not in begun:
                origin = Origin(kind, place, self.iteration)
                if kind is Kind.COMPUTED and is_blind and not carriers:  # Its unreadable input may have held it.
                    origin.kind, origin.facts["replay"] = Kind.UNLOCATED, "it takes a tensor of a special kind"
                elif kind is Kind.COMPUTED:
                    intact = not is_blind and not any(id(value) in overwritten for _, value in inputs)
                    self._keep_evidence(origin, Invocation(info, args, kwargs), copies, intact)
                    origin.facts["result"] = {"shape": list(result.shape), "dtype": tensors.dtype_name(result.dtype)}
                    origin.facts["nan"] = found.nan
                    written = [c.label.inf.origin.place.site for c in carriers if c.label.inf and c.flags.inf]
                    origin.related += [("wrote the infinity", site) for site in written[:1]]
                begun[kind] = Provenance(origin, used=kind is Kind.COMPUTED, in_model=place.module is not None)
            return begun[kind]

        self._set(
            result, blame.label_result(info, info.bind(args, kwargs), numbers, carriers, result, found, place, begin)
        )

    def _keep_evidence(self, origin: Origin, call: Invocation, copies: Copies, intact: bool) -> None:
        origin.facts["computed_in"] = call.info.name
        if origin.place.phase != "backward":
            origin.related.append(("inside this library call", sites.in_library()))
        if not intact:
            return
        self._leave_node()
        call = _detached(call, copies)

        def keep(value: Any) -> Any:
            """A small input is copied, since the program may change it before any effect shows."""
            is_small = tensors.has_memory(value) and tensors.size_in_bytes(value) <= self.limits.held
            return value.clone() if is_small else value

        kept = tensors.mapped(call.args, keep), tensors.mapped(call.kwargs, keep)
        origin.facts["all_ignored"] = self._ignored_all
        origin.invocation, origin.earlier = Invocation(call.info, *kept), (*self._recent, call)
        origin.checksum = tensors.checksum(kept)

    def _carrier(
        self, where: Any, name: str, value: Any, copies: Copies, overwritten: bool, place: Place
    ) -> blame.Carrier | None:
        if not tensors.is_checked(value):
            return None
        label = self.labels.nonfinite.get(value)
        if overwritten:  # Its old values are gone, so only the label can tell.
            return label and blame.Carrier(name, value, Flags(label.nan is not None, label.inf is not None), label)
        before = copies.get(id(value), value)
        found = tensors.flags(before)
        if not any(found):
            return None
        if label is None or (found.nan and label.nan is None) or (found.inf and label.worst() is None):
            label = self.label_arrival(value, before, found, place, where.has_gaps)
        return blame.Carrier(name, before, found, Label(label.nan, label.inf or label.nan))

    def label_arrival(
        self, tensor: torch.Tensor, values: torch.Tensor, found: Flags, place: Place, has_gaps: bool
    ) -> Label:
        """Label non-finite values that no checked operator made."""
        unchecked = self.labels.unchecked.get(tensor)
        facts: dict[str, Any] = {}
        related: list[tuple[str, sites.Site | None]] = []
        if unchecked is not None:
            kind, made_at, facts["custom_kernel_possible"] = unchecked
            if made_at.site is not None:
                related, place = [("first read here", place.site)], made_at
        elif looks_like_a_mask(values):
            kind = Kind.DELIBERATE
        elif found.nan and values.numel() == 1 and place.op == "aten.lift_fresh":
            kind = Kind.DELIBERATE  # A placeholder such as torch.tensor(float("nan")).
        elif _is_weight(tensor):
            kind = Kind.STORED
        elif has_gaps and place.op != "aten.lift_fresh":
            kind, facts["replay"] = Kind.UNLOCATED, "some of the operators before it were not seen"
        else:
            kind = Kind.INCOMING
        if kind in (Kind.INCOMING, Kind.STORED):
            place = place._replace(phase="input")
        if kind is not Kind.DELIBERATE:
            facts["values"] = tensors.describe(values)
            facts["address"] = internals.storage_address(tensor)
            facts["from_checkpoint"] = any(_loads_a_checkpoint(frame) for frame in sites.stack())
        provenance = Provenance(Origin(kind, place, self.iteration, facts, related))
        return self._set(tensor, Label(provenance if found.nan else None, provenance if found.inf else None))

    def _set(self, tensor: torch.Tensor, label: Label) -> Label:
        earlier = self.labels.nonfinite.get(tensor)
        if earlier is not None and not _fills_its_memory(tensor):
            label = Label(label.nan or earlier.nan, label.inf or earlier.inf)
        self.labels.nonfinite.set(tensor, label)
        self.latest_by_shape[tensor.shape, tensor.dtype] = label
        return label

    def _check_import(self, where: Any, call: Invocation) -> None:
        output = call.output
        if tensors.is_checked(output) and tensors.size_in_bytes(output) <= MAX_IMPORT_BYTES:
            found = tensors.flags(output)
            if any(found) and self.labels.nonfinite.get(output) is None:
                self.label_arrival(output, output, found, self.places.of(where, call.info), False)

    def _note_unchecked(self, where: Any, info: OperatorInfo, values: Any) -> None:
        for tensor in filter(tensors.is_checked, tensors.inside(values)):
            kind, phase = (Kind.RECEIVED, None) if info.collective else (Kind.UNWRITTEN, "input")
            place = Place(info.name, where.site(), where.module_path(), phase)
            self.labels.unchecked.set(tensor, Unchecked(kind, place, bool(where.function) or internals.in_engine()))


def _detached(call: Invocation, copies: Copies) -> Invocation:
    """It holds the memory, but neither the program's own objects nor their graphs."""

    def detach(value: Any) -> Any:
        return _unlinked(copies.get(id(value), value))

    args, kwargs = tensors.mapped(call.args, detach), tensors.mapped(call.kwargs, detach)
    return Invocation(call.info, args, kwargs, _unlinked(call.output))


def _unlinked(value: Any) -> Any:
    return borrowed.keepable(value.detach()) if isinstance(value, torch.Tensor) else value


def _fills_its_memory(tensor: torch.Tensor) -> bool:
    return bool(tensors.size_in_bytes(tensor) >= tensor.untyped_storage().nbytes())


def looks_like_a_mask(values: torch.Tensor) -> bool:
    """Infinities beside at most zeros, or in a handful of constants, were typed in and not measured."""
    if values.isnan().any():
        return False
    return values.numel() <= 2 or not bool((values.isfinite() & (values != 0)).any())


def _is_weight(tensor: torch.Tensor) -> bool:
    return any(isinstance(candidate, torch.nn.Parameter) for candidate in (tensor, internals.base_of(tensor)))


def _loads_a_checkpoint(frame: Any) -> bool:
    module = str(frame.f_globals.get("__name__"))
    names = ("load_state_dict", "from_pretrained")
    return module == "torch.serialization" or module.startswith("safetensors") or frame.f_code.co_name in names
