"""Does from outside what each edit of `tune` would do."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch

from ....format.settings import workers_for
from ...core import internals, modules
from ...core.session import Session

_LOADER = inspect.signature(torch.utils.data.DataLoader.__init__)


class Changes:
    def __init__(self, session: Session, names: set[str]) -> None:
        self._names = names
        if names & {"workers", "pinning"}:
            session.patches.wrap(torch.utils.data.DataLoader, "__init__", self._make_loader)

    def apply_to_model(self, model: Any) -> None:
        """At its first call, when the program has set its own flags."""
        names, inner = self._names, modules.unwrapped(model)
        if "tf32" in names:
            torch.set_float32_matmul_precision("high")
        if "cudnn-benchmark" in names:
            torch.backends.cudnn.benchmark = True
        if "channels-last" in names:
            with torch.inference_mode(False), torch.no_grad():
                inner.to(memory_format=torch.channels_last)
        if "attention" in names and hasattr(inner, "set_attn_implementation"):
            inner.set_attn_implementation("sdpa")
        if "no-data-parallel" in names and isinstance(model, torch.nn.DataParallel):
            model.device_ids = model.device_ids[:1]
        forward = own = model.forward
        if names & {"compile", "cuda-graphs"}:
            forward = torch.compile(forward, mode="reduce-overhead" if "cuda-graphs" in names else None)
        weights = modules.parameters(inner)
        if "autocast" in names and not internals.autocast_state() and all(w.dtype is torch.float32 for w in weights):
            forward = _under_autocast(forward, weights[0].device.type)
        if forward is not own:
            model.forward = _Forward(own, forward)

    def apply_to_optimizer(self, optimizer: Any) -> None:
        if "fused-optimizer" in self._names and not optimizer.state and "fused" in optimizer.defaults:
            for group in optimizer.param_groups:
                group.update(fused=True, foreach=None)

    def _make_loader(self, original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        """Workers would each repeat an iterable dataset."""
        given = _LOADER.bind(*args, **kwargs)
        settings = given.arguments
        if "workers" in self._names and not isinstance(settings["dataset"], torch.utils.data.IterableDataset):
            settings["num_workers"] = workers_for(settings.get("num_workers", 0))
        if "pinning" in self._names:
            settings["pin_memory"] = True
        original(*given.args, **given.kwargs)


class _Forward:
    """A saved or copied model gets its own forward, as it would after the edit."""

    def __init__(self, own: Any, changed: Callable[..., Any]) -> None:
        self.__wrapped__, self._changed = own, changed

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._changed(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> Any:
        return self.__wrapped__.__reduce__()


def _under_autocast(forward: Callable[..., Any], device: str) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        with torch.autocast(device, torch.bfloat16):
            result = forward(*args, **kwargs)
        return result.float() if isinstance(result, torch.Tensor) and result.dtype is torch.bfloat16 else result

    return run
