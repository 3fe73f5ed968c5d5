"""Writes finished steps to files beside the journal. This is where the fingerprints are waited for."""

from __future__ import annotations

import array
import json
import struct
import sys
import zlib
from time import monotonic
from typing import Any

import torch

from ....format import events
from ...runtime import journal
from .sketches import Sketch

MAGIC = b"gpuwhyF1"
MAX_FILE_BYTES = 16 << 20
MAX_BYTES = 256 << 20
MAX_WAITING_VALUES = 10_000
SHORTEST_SECONDS = 2.0


class Writer:
    def __init__(self) -> None:
        self.written = 0
        self._steps: list[dict[str, Any]] = []
        self._values = self._files = 0
        self._started = self._flushed = monotonic()

    def add(self, step: dict[str, Any]) -> None:
        self._steps.append(step)
        self._values += len(step.get("graph", {}).get("values", ())) + 10
        now, number = monotonic(), step["step"]
        is_due = now - self._flushed > max(SHORTEST_SECONDS, (now - self._started) / 30)
        # The powers of two keep half of a short run that is killed.
        if is_due or self._values > MAX_WAITING_VALUES or number & (number - 1) == 0:
            self.flush()

    def flush(self) -> None:
        steps, self._steps, self._values = self._steps, [], 0
        if not steps:
            return
        content = _encode(steps)
        self._flushed = monotonic()
        if len(content) > MAX_FILE_BYTES or self.written + len(content) > MAX_BYTES:
            journal.blind_spot("Some steps: their fingerprints passed the size limit of a record.")
            return
        name = journal.save_file(f"steps-{self._files}", content)
        self._files += 1
        self.written += len(content)
        if name is not None:
            journal.write(events.Fingerprints, file=name, first=steps[0]["step"], last=steps[-1]["step"], by_loop=True)


def _encode(steps: list[dict[str, Any]]) -> bytes:
    sketches: list[Sketch] = []

    def refer(sketch: Sketch) -> dict[str, Any]:
        sketches.append(sketch)
        return {"#": [sketch.dtype, sketch.shape, len(sketch.projections)]}

    text = json.dumps(steps, default=refer, separators=(",", ":")).encode()
    numbers = array.array("d", _fetch(sketches))
    if sys.byteorder == "big":
        numbers.byteswap()
    return MAGIC + zlib.compress(struct.pack("<Q", len(text)) + text + numbers.tobytes(), 3)


def _fetch(sketches: list[Sketch]) -> list[float]:
    """Each one's norm and then its projections, with one wait for each device."""
    groups: dict[torch.device, list[Sketch]] = {}
    for sketch in sketches:
        groups.setdefault(sketch.norm.device, []).append(sketch)
    sources = {}
    for device, group in groups.items():
        if device.type == "cuda":
            torch.cuda.synchronize(device)  # They were made on whichever stream the program used.
        norms = torch.stack([sketch.norm for sketch in group]).tolist()
        sources[device] = iter(norms), iter(torch.cat([sketch.projections for sketch in group]).tolist())
    numbers = []
    for sketch in sketches:
        norms, projections = sources[sketch.norm.device]
        numbers.append(next(norms))
        numbers += [next(projections) for _ in range(len(sketch.projections))]
    return numbers
