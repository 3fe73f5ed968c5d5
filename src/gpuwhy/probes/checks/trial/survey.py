"""What the program uses and at which lines, from which `tune` picks its candidates."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import Any

import torch

from ....format.site import describe_site
from ...core import internals, modules, variables
from ...core.check import Call
from ...core.context import Context
from ...core.execution import RandomState
from ...core.identity_table import IdentityTable
from ...core.internals import loaders
from ...core.session import Session
from ...runtime import sites

MAX_MODELS = 8


class Survey:
    def __init__(self, session: Session) -> None:
        self._made, self._seen = IdentityTable[Any](), IdentityTable[bool]()
        self._models: list[dict[str, Any]] = []
        self._loader: dict[str, Any] | None = None
        self._optimizer: dict[str, Any] | None = None
        self._loaders: dict[int, dict[str, Any]] = {}  # By the id of the dataset, which may be a list.
        self._waits: list[float] = []
        self._since = 0.0
        self._random: RandomState | None = None  # Before a model's first call.
        session.patches.wrap(torch.utils.data.DataLoader, "__init__", self._make)
        session.patches.wrap(torch.nn.DataParallel, "__init__", self._make)

    def is_new(self, module: Any) -> bool:
        return not self._seen.get(module) and self._seen.set(module, True)

    def before_fetch(self, context: Context, iterator: Any) -> None:
        self._since = perf_counter()
        self._loader = self._loaders.get(id(loaders.describe(iterator).dataset())) or self._loader

    def after_fetch(self) -> None:
        self._waits.append(perf_counter() - self._since)

    def note_optimizer(self, context: Context, optimizer: Any) -> None:
        if modules.can_fuse(optimizer) and not optimizer.defaults["fused"] and self._optimizer is None:
            self._optimizer = {"type": type(optimizer).__name__, **_place()}

    def note_model(self, context: Context, call: Call) -> None:
        model, weights = modules.unwrapped(call.callee), modules.parameters(call.callee)
        frame = next(filter(sites.is_user_frame, sites.stack()), None)
        named = variables.Frame(frame, frame.f_lineno).named() if frame else ()
        is_replicated = isinstance(call.callee, torch.nn.DataParallel)
        facts = {
            **_place(),
            "name": next((name for name, value in named if value is call.callee), None),
            "device": weights[0].device.type,
            "is_float32": all(one.dtype is torch.float32 for one in weights) and not call.autocast,
            "has_convolutions": any(one.dim() == 4 for one in weights),
            "is_channels_last": any(one.dim() == 4 and not one.is_contiguous() for one in weights),
            "is_compiled": type(call.callee).__name__ == "OptimizedModule"
            or vars(model).get("_compiled_call_impl") is not None,
            "has_eager_attention": getattr(getattr(model, "config", None), "_attn_implementation", None) == "eager",
            "gives_a_tensor": False,
            "draws": False,
            "replicated": (self._made.get(call.callee) or {}) if is_replicated else None,
        }
        self._models += [facts] * (len(self._models) < MAX_MODELS)
        self._random = RandomState.capture()

    def note_result(self, result: Any) -> None:
        self._models[-1]["draws"] |= self._random is not None and self._random.has_drawn()
        if len(self._models) == 1:
            self._models[0]["gives_a_tensor"] = isinstance(result, torch.Tensor) and result.is_floating_point()

    def describe(self) -> dict[str, Any]:
        waits, on_gpu = self._waits[len(self._waits) // 3 :], bool(internals.devices_in_use())
        return {
            "models": self._models,
            "loader": self._loader and {**self._loader, "wait": sum(waits) / max(1, len(waits))},
            "optimizer": self._optimizer,
            "has_tensor_cores": on_gpu and torch.cuda.get_device_capability()[0] >= 8,
            "uses_tf32": on_gpu and _uses_tf32(),
            "cudnn_searches": torch.backends.cudnn.benchmark,
        }

    def _make(self, original: Callable[..., None], made: Any, /, *args: Any, **kwargs: Any) -> None:
        original(made, *args, **kwargs)
        if isinstance(made, torch.nn.DataParallel):
            self._made.set(made, _place())
        else:
            is_indexed = not isinstance(made.dataset, torch.utils.data.IterableDataset)
            facts = {**_place(), "workers": made.num_workers, "pins": made.pin_memory, "is_indexed": is_indexed}
            self._loaders.setdefault(id(made.dataset), facts)


def _place() -> dict[str, Any]:
    return {"site": describe_site(sites.current()), "is_direct": sites.in_library() is None}


def _uses_tf32() -> bool:
    try:
        return bool(torch.backends.cuda.matmul.allow_tf32)
    except RuntimeError:  # The program has chosen a precision by torch's newer flags.
        return True
