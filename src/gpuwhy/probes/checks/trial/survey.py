"""What the program's steps use and at which lines, from which `tune` picks its candidates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import torch

from ....format.site import describe_site
from ...core import internals, modules, variables
from ...core.check import Call
from ...core.execution import RandomState
from ...core.identity_table import IdentityTable
from ...core.internals import loaders
from ...core.session import Session
from ...runtime import sites

MAX_CALLERS = 64


@dataclass
class _Use:
    facts: dict[str, Any]
    last: float = 0.0  # When it was last used.


class Survey:
    def __init__(self, session: Session) -> None:
        self._made, self._numbers = IdentityTable[Any](), IdentityTable[int]()
        self._callers: dict[Any, _Use] = {}  # By model and line.
        self._loaders: dict[int, list[dict[str, Any]]] = {}  # By the id of the dataset, which may be a list.
        self._fetches: list[tuple[float, float, int]] = []  # When, for how long, and from which dataset.
        self._optimizers: list[dict[str, Any]] = []
        self._fetching = 0.0, 0
        self._first: tuple[Call, dict[str, Any], RandomState] | None = None  # A line's first call, while it runs.
        session.patches.wrap(torch.utils.data.DataLoader, "__init__", self._make)
        session.patches.wrap(torch.nn.DataParallel, "__init__", self._make)

    def before_fetch(self, iterator: Any) -> None:
        self._fetching = perf_counter(), id(loaders.describe(iterator).dataset())

    def after_fetch(self) -> None:
        since, dataset = self._fetching
        self._fetches.append((since, perf_counter() - since, dataset))

    def note_optimizer(self, optimizer: Any) -> None:
        if modules.can_fuse(optimizer) and not optimizer.defaults["fused"] and self._made.get(optimizer) is None:
            self._made.set(optimizer, {"type": type(optimizer).__name__, **_place()})

    def note_update(self, optimizer: Any) -> None:
        """A loaded state brings its own settings, whatever the optimizer was given."""
        if facts := self._made.get(optimizer):
            self._made.set(optimizer, {})
            self._optimizers += [facts] * (not optimizer.state)

    def before_call(self, call: Call) -> bool:
        """Returns whether it is a model's first."""
        number = self._numbers.get(call.callee)
        if is_new := number is None:
            number = self._numbers.set(call.callee, id(call.callee) if modules.parameters(call.callee) else 0)
        if not number:
            return False
        key = number, call.path
        if key not in self._callers and len(self._callers) < MAX_CALLERS:
            self._callers[key] = _Use(self._describe(call))
            self._first = call, self._callers[key].facts, RandomState.capture()
        if key in self._callers:
            self._callers[key].last = perf_counter()
        return is_new

    def after_call(self, call: Call) -> None:
        if self._first is None or self._first[0] is not call:
            return
        (_, facts, random), result, self._first = self._first, call.output, None
        items = dict.items(result) if isinstance(result, dict) else enumerate(result) if type(result) is tuple else ()
        facts["tensor_keys"] = [key for key, one in items if type(key) in (int, str) and _is_float(one)]
        facts |= {"draws": random.has_drawn(), "gives_a_tensor": _is_float(result)}

    def describe(self, since: float, steps: int) -> dict[str, Any]:
        """What was used in the last steps, and not only in a validation before them. The largest comes first."""
        on_gpu, waits = bool(internals.devices_in_use()), dict[int, float]()
        for _, seconds, dataset in (fetch for fetch in self._fetches if fetch[0] >= since):
            waits[dataset] = waits.get(dataset, 0.0) + seconds / steps
        used = [{**one, "wait": wait} for dataset, wait in waits.items() for one in self._loaders.get(dataset, ())]
        models = [use.facts for use in self._callers.values() if use.last >= since]
        return {
            "models": sorted(models, key=lambda one: -one["size"]),
            "loaders": sorted(used, key=lambda one: -one["wait"]),
            "optimizers": self._optimizers,
            "has_tensor_cores": on_gpu and torch.cuda.get_device_capability()[0] >= 8,
            "uses_tf32": on_gpu and _uses_tf32(),
            "cudnn_searches": torch.backends.cudnn.benchmark,
        }

    def _describe(self, call: Call) -> dict[str, Any]:
        model, weights = modules.unwrapped(call.callee), modules.parameters(call.callee)
        frame = next(filter(sites.is_user_frame, sites.stack()), None)
        named = variables.Frame(frame, frame.f_lineno).named() if frame else ()
        is_replicated = isinstance(call.callee, torch.nn.DataParallel) and len(call.callee.device_ids) > 1
        return {
            **_place(),
            "model": id(call.callee),
            "size": sum(one.numel() for one in weights),
            "name": next((name for name, value in named if value is call.callee), None),
            "is_wrapped": isinstance(call.callee, (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)),
            "device": weights[0].device.type,
            "is_float32": all(one.dtype is torch.float32 for one in weights) and not call.autocast,
            "has_convolutions": any(one.dim() == 4 for one in weights),
            "is_channels_last": any(one.dim() == 4 and not one.is_contiguous() for one in weights),
            "is_compiled": type(call.callee).__name__ == "OptimizedModule"
            or vars(model).get("_compiled_call_impl") is not None,
            "has_eager_attention": getattr(getattr(model, "config", None), "_attn_implementation", None) == "eager",
            "gives_a_tensor": False,
            "tensor_keys": [],
            "draws": False,
            "replicated": self._made.get(call.callee) if is_replicated else None,
        }

    def _make(self, original: Callable[..., None], made: Any, /, *args: Any, **kwargs: Any) -> None:
        original(made, *args, **kwargs)
        if isinstance(made, torch.nn.DataParallel):
            self._made.set(made, {**_place(), "device_ids": made.device_ids[:1]})
        else:
            is_indexed = not isinstance(made.dataset, torch.utils.data.IterableDataset)
            facts = {**_place(), "workers": made.num_workers, "pins": made.pin_memory, "is_indexed": is_indexed}
            known = self._loaders.setdefault(id(made.dataset), [])
            # A library may make the user's loader again, with the same settings.
            known += [facts] * (not known or (facts["is_direct"] and facts not in known))


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _place() -> dict[str, Any]:
    return {"site": describe_site(sites.current()), "is_direct": sites.in_library() is None}


def _uses_tf32() -> bool:
    try:
        return bool(torch.backends.cuda.matmul.allow_tf32)
    except RuntimeError:  # The program has chosen a precision by torch's newer flags.
        return True
