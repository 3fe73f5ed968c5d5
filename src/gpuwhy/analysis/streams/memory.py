"""The buffers of a traced process, as calls allocate and free them."""

from __future__ import annotations

from collections.abc import Sequence

from gpuwhy.analysis.streams.operations import DEVICE, MANAGED, MAPPED, PINNED, POOLED, STATIC, Buffer, Buffers, Origin

KINDS = {
    "allocate device": DEVICE,
    "allocate rows": DEVICE,
    "allocate managed": MANAGED,
    "allocate pinned": PINNED,
    "allocate in stream": POOLED,
    "find global": STATIC,
    "map": MAPPED,
}


class Memory:
    def __init__(self) -> None:
        self.live, self.freed = Buffers(), Buffers()
        # For __device__ variables. A kernel may use one before any call says where it is, so all share this history.
        self.static = Buffer(0, 0, STATIC, is_only_read=False)

    def allocate(self, action: str, words: Sequence[int], origin: Origin) -> Buffer:
        start, size = words[0], words[1] * (words[2] if action == "allocate rows" else 1)
        kind, known = KINDS[action], self.live.at(start)
        if kind is STATIC and known is not None and known.start == start:
            return known  # A symbol is looked up again for each copy.
        neighbour = self.live.at(start - 1) or self.live.at(start + size) if kind is MAPPED else None
        if neighbour is not None and neighbour.kind is MAPPED:  # One tensor may lie across several mappings.
            above = self.live.at(start + size)
            self.live.remove(neighbour)
            neighbour.start = min(start, neighbour.start)
            neighbour.end = max(start + size, neighbour.end, above.end if above and above.kind is MAPPED else 0)
            return self.live.add(neighbour)
        history = self.static.history if kind is STATIC else {}
        return self.live.add(
            Buffer(start, start + size, kind, origin, is_only_read=kind is not STATIC, history=history)
        )

    def free(self, buffer: Buffer, origin: Origin) -> None:
        self.live.remove(buffer)
        self.freed.add(Buffer(buffer.start, buffer.end, buffer.kind, buffer.origin, origin))
