"""What a kernel touches: as its PyTorch operator states, as it was measured, or as its arguments suggest."""

from __future__ import annotations

import json
import struct

from gpuwhy.analysis.streams import footprints, signatures
from gpuwhy.analysis.streams.footprints import Footprint
from gpuwhy.analysis.streams.memory import Memory
from gpuwhy.analysis.streams.operations import (
    MAY_WRITE,
    READS,
    TENSOR,
    UPDATES_ATOMICALLY,
    WRITES,
    Access,
    Buffer,
    Buffers,
    Operator,
    Origin,
)
from gpuwhy.record.trace import Trace

MAX_REMEMBERED = 4096
_SPAN = struct.Struct("<QQQ128s")
_MEASURED_MODES = (READS, WRITES, UPDATES_ATOMICALLY)
_TENSOR_MAP_BYTES = 128
_Word = tuple[int, str, bool]  # An argument's offset and mode, and whether it may be the address in a tensor map.


class KernelAccesses:
    def __init__(self, trace: Trace, memory: Memory) -> None:
        self._trace, self._buffers, self._static = trace, memory.live, memory.static
        self._tensors = Buffers()
        self._guessed: dict[tuple[int, bytes], list[Access]] = {}
        self._version = 0
        self._measurements: dict[tuple[int, ...], tuple[int, int]] = {}  # By the launch's number and the graph's node.
        self._operators: dict[int, tuple[Operator, list[list[int]]]] = {}  # By thread.
        self.guessed_launches = self.measured_launches = 0
        self._words: dict[int, list[_Word]] = {}

    def expect_measurement(self, start: int, end: int) -> None:
        self._measurements[struct.unpack_from("<QQ", self._trace.content, start)] = start + 16, end

    def of_launch(self, origin: Origin, number: int, node: int, kernel: int, arguments: bytes) -> list[Access]:
        if origin.operator is not None:
            return origin.operator.accesses
        place = self._measurements.get((number, node)) if self._measurements else None
        if place is None:
            self.guessed_launches += 1
            return self._guess(kernel, arguments)
        self.measured_launches += 1
        return self._measure(self._trace.content[place[0] : place[1]], kernel, arguments)

    def signature(self, kernel: int) -> signatures.Signature:
        known = self._trace.names.kernels.get(kernel)
        symbol = known.symbol if known and known.symbol else "a kernel"
        return signatures.parse(self._trace.symbols.get("kernels", {}).get(symbol, symbol))

    def parameters(self, kernel: int) -> list[tuple[int, int, str]]:
        """Offset, size and type. A type that is not known is empty."""
        known, types = self._trace.names.kernels.get(kernel), self.signature(kernel).types or []
        layout = (known.parameters if known else None) or []
        return [(*place, types[i] if len(types) == len(layout) else "") for i, place in enumerate(layout)]

    def _guess(self, kernel: int, arguments: bytes) -> list[Access]:
        """A pointer may be used up to the end of its buffer. Under PyTorch, that is the end of its tensor."""
        version = self._buffers.version + self._tensors.version
        if version != self._version or len(self._guessed) > MAX_REMEMBERED:
            self._version, self._guessed = version, {}
        key = kernel, arguments
        found = self._guessed.get(key)
        if found is None:
            found = self._guessed[key] = self._pointers(self._words_of(kernel), arguments)
        return found

    def _words_of(self, kernel: int) -> list[_Word]:
        if kernel not in self._words:
            self._words[kernel] = [
                (
                    at,
                    READS if signatures.points_to_const(name) else MAY_WRITE,
                    size >= _TENSOR_MAP_BYTES and at % 64 == 0,
                )
                for offset, size, name in self.parameters(kernel)
                for at in range(offset, offset + size - 7, 8)
            ]
        return self._words[kernel]

    def _pointers(self, words: list[_Word], arguments: bytes) -> list[Access]:
        found, has_tensors = [], self._tensors.version
        for at, mode, _ in words:
            address = int.from_bytes(arguments[at : at + 8], "little")
            if address and (buffer := self._buffers.at(address)):
                tensor = self._tensors.at(address) if has_tensors else None
                end = tensor.end if tensor else address + 1 if has_tensors else buffer.end
                found.append(Access(buffer, Footprint(address, end), mode, False, tensor))
        return found

    def _measure(self, spans: bytes, kernel: int, arguments: bytes) -> list[Access]:
        found = []
        for mode, start, end, words in _SPAN.iter_unpack(spans):
            footprint = footprints.measured(start, end, int.from_bytes(words, "little"))
            first, last = self._buffers.at(start), self._buffers.at(end - 1)
            if first is last:
                is_exact = first is not None or end - start <= 4 * footprints.PERIOD_WORDS
                found.append(
                    Access(first or self._static, footprint, _MEASURED_MODES[mode], is_exact, self._tensors.at(start))
                )
                continue
            for buffer in filter(None, (first, last)):  # One span over several buffers is exact only at its ends.
                part = Footprint(max(start, buffer.start), min(end, buffer.end), footprint.pattern)
                found.append(Access(buffer, part, _MEASURED_MODES[mode], False))
        # The patch does not see copies made through a tensor map.
        touched = {access.buffer for access in found}
        mapped = self._pointers([word for word in self._words_of(kernel) if word[2]], arguments)
        return found + [access for access in mapped if access.buffer not in touched]

    def begin_operator(self, note: bytes, thread: int) -> None:
        self._operators.pop(thread, None)
        if note:
            name, place, made, uses = json.loads(note)
            self._operators[thread] = Operator(name, place, []), uses
            for start, size in made:
                self._tensors.add(Buffer(start, start + size, TENSOR, Origin(name, place, thread)))

    def operator_of(self, thread: int) -> Operator | None:
        """Its tensors are looked up at its calls, since it may have to allocate them first."""
        operator, uses = self._operators.get(thread) or (None, [])
        if operator is not None and len(operator.accesses) < len(uses):
            operator.accesses = self._stated(uses)
        return operator

    def _stated(self, uses: list[list[int]]) -> list[Access]:
        found = []
        for writes, is_whole, start, element, *repeats in uses:
            buffer = self._buffers.at(start)
            footprint = footprints.strided(start, element, zip(repeats[::2], repeats[1::2]))
            if buffer is not None:
                found.append(
                    Access(buffer, footprint, WRITES if writes else READS, bool(is_whole), self._tensors.at(start))
                )
        return found
