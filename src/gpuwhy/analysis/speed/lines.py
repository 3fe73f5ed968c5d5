"""The user's line behind a share of the time."""

from __future__ import annotations

import collections

import numpy as np

from gpuwhy.analysis.findings import Location
from gpuwhy.traces.stacks import Frame, Integers, Tree

MOST_STACKS = 2000


class Lines:
    """`time` holds the nanoseconds of each node. Where no line is the user's, an installed package's serve."""

    def __init__(self, tree: Tree, time: Integers) -> None:
        self.total = float(time.sum())
        self.innermost: collections.Counter[Frame] = collections.Counter()
        self._inside: collections.Counter[Frame] = collections.Counter()
        self._depths: dict[Frame, int] = {}
        for node in np.argsort(-time, kind="stable")[: min(MOST_STACKS, np.count_nonzero(time))].tolist():
            frames = list(tree.outwards(node))
            own = [f for f in frames if f.owner == "user" and not _is_entry_script(f)]
            own = own or [f for f in frames if f.owner == "library"]
            self.innermost.update(dict.fromkeys(own[:1], int(time[node])))
            self._inside.update(dict.fromkeys(own, int(time[node])))
            for depth, frame in enumerate(reversed(own)):
                self._depths.setdefault(frame, depth)

    def blamed(self) -> Frame | None:
        """The deepest line that holds half of the time. If only a call of main() does, the heaviest line."""
        holding = [frame for frame, time in self._inside.items() if 2 * time >= self.total]
        deepest = max(holding, key=self._depths.__getitem__, default=None)
        heaviest = max(self.innermost, key=self.innermost.__getitem__, default=None)
        if deepest is None or heaviest is None or 4 * self.innermost[heaviest] < self.total:
            return deepest or heaviest
        return heaviest if self._depths[heaviest] > self._depths[deepest] else deepest

    def share_inside(self, frame: Frame) -> float:
        return self._inside[frame] / self.total

    def others(self, blamed: Frame | None, count: int = 2) -> list[tuple[Frame, float]]:
        """The heaviest lines besides that one, with their shares."""
        heavy = [(frame, time / self.total) for frame, time in self.innermost.most_common(count + 1) if frame != blamed]
        return [(frame, share) for frame, share in heavy[:count] if share >= 0.15]


def _is_entry_script(frame: Frame) -> bool:
    folder, _, name = frame.file.rpartition("/")
    return folder.endswith("/bin") and "." not in name


def location_of(frame: Frame | None, role: str | None = None) -> Location | None:
    if frame is None or not frame.file:
        return None
    return Location(frame.file, frame.line, frame.function, frame.source or None, role)
