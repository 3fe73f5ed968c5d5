"""What a fix must know about the program, and how fast and how crowded its host is."""

from __future__ import annotations

import os
import threading
from time import perf_counter_ns
from typing import Any

import torch

from ...core.internals import profiling
from ...doctor import software
from . import gpu_clock
from .markers import Marker

MAX_SHAPES = 1000
_SPEED_ROUNDS, _SPEED_CALLS = 5, 2000
_PROPERTIES = ("name", "major", "minor", "multi_processor_count", "clock_rate", "memory_clock_rate", "memory_bus_width")


class Metadata:
    def __init__(self) -> None:
        self.loader: dict[str, Any] = {}
        self._model: dict[str, Any] = {}
        self._kinds: set[str] = set()
        self._shapes: set[Any] = set()
        self._new_shapes: list[int] = []
        self._waiting_since = (0, 0, 0)

    def open_window(self, now: int) -> None:
        self._kinds, self._new_shapes = set(), []
        self._waiting_since = (now, threading.get_native_id(), _waited_for_a_core(threading.get_native_id()))

    def note(self, marker: Marker, subject: Any, call: Any) -> None:
        self._kinds.add(marker.kind)
        if marker.kind == "batch":
            self.loader = profiling.describe_loader(subject)
        elif marker.kind in ("model", "compiled"):
            self._note_shapes(marker, (*call.args, call.kwargs))
            if marker.kind == "model" and (marker.count <= 2 or not self._model):
                self._note_model(subject, call.grad)

    def facts(self, now: int) -> dict[str, Any]:
        since, thread, waited = self._waiting_since
        host = {
            "python_call_ns": _python_call_ns(),
            "torch_threads": torch.get_num_threads(),
            "waiting_for_a_core": max(0, _waited_for_a_core(thread) - waited) / max(1, now - since),
        }
        return {
            **self._model,
            "trains": bool(self._kinds & {"backward", "optimizer", "training-graph"}),
            "loader": self.loader if "batch" in self._kinds else None,
            "new_shapes_at": self._new_shapes,
            "flags": software.precision_flags(torch),
            "uses_cuda": torch.cuda.is_initialized(),
            "launch_blocking": os.environ.get("CUDA_LAUNCH_BLOCKING") == "1",
            "detects_anomalies": torch.is_anomaly_enabled(),
            "host": host,
            "properties": _properties(),
        }

    def _note_model(self, module: Any, grad: bool) -> None:
        """The largest one is the model."""
        count = sum(1 for _ in module.modules())
        if count < self._model.get("modules", 0):
            return
        inner = [part for part in module.modules() if not type(part).__module__.startswith("torch.")]
        parallel = next((part for part in module.modules() if isinstance(part, torch.nn.DataParallel)), None)
        self._model = {
            "modules": count,
            "model_package": type(inner[0]).__module__.partition(".")[0] if inner else None,
            "replicas": len(parallel.device_ids) if parallel is not None else 0,
            "builds_gradients": grad and any(p.requires_grad for p in module.parameters()),
        }

    def _note_shapes(self, marker: Marker, arguments: Any) -> None:
        shapes = (marker, *(tuple(value.shape) for value in _plain_tensors(arguments)))
        if shapes not in self._shapes and len(self._shapes) < MAX_SHAPES:
            self._shapes.add(shapes)
            self._new_shapes += [marker.last] * (marker.count > 1)


def _plain_tensors(arguments: Any) -> list[torch.Tensor]:
    values = [inner for value in arguments for inner in (value.values() if type(value) is dict else [value])]
    return [value for value in values[:16] if type(value) is torch.Tensor and not value.is_nested]


def _properties() -> dict[str, Any] | None:
    """An older torch lacks the clocks."""
    device = gpu_clock.busiest_device()
    try:
        known = None if device is None else torch.cuda.get_device_properties(device)
        return known and {name: getattr(known, name, None) for name in _PROPERTIES}
    except RuntimeError:  # The program has met a CUDA error.
        return None


def _waited_for_a_core(thread: int) -> int:
    try:
        with open(f"/proc/self/task/{thread}/schedstat") as file:
            return int(file.read().split()[1])
    except (OSError, IndexError, ValueError):
        return 0


def _python_call_ns() -> float:
    """A yardstick of the core's speed, which sets what each launch costs."""

    def nothing() -> None:
        pass

    best = float("inf")
    for _ in range(_SPEED_ROUNDS):
        start = perf_counter_ns()
        for _ in range(_SPEED_CALLS):
            nothing()
        best = min(best, perf_counter_ns() - start)
    return round(best / _SPEED_CALLS, 1)
