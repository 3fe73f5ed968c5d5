"""The text around one phrase, to be searched however its lines were wrapped."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Sequence

from gpuwhy.logs.lines import Line

BEFORE, AFTER, MAX_LINES = 400, 700, 12
_LETTER = re.compile("[A-Za-z0-9]")
_PLAIN_SPACE = re.compile(r"(\\.|\[(?:\\.|[^\]])*\])| (?![?*+{])")


def column_of_letter(text: str, index: int) -> int:
    """Where a letter of the squeezed text stands in the text itself."""
    letter = next(itertools.islice(_LETTER.finditer(text), index, None), None)
    return letter.start() if letter else len(text)


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """Spaces become optional, since one is lost wherever a line was cut at it."""
    return re.compile(_PLAIN_SPACE.sub(lambda match: match[1] or " ?", pattern))


class Passage:
    def __init__(self, lines: Sequence[Line], position: int, column: int, letters: int) -> None:
        text = lines[position].text
        self.lead, self.rest = text[max(0, column - BEFORE) : column], text[column : column + AFTER]
        earlier = [line.text[-BEFORE:] for line in lines[max(0, position - MAX_LINES) : position]]
        later = [line.text[:AFTER] for line in lines[position + 1 : position + MAX_LINES]]
        # A line break is a real one, or stands for a space, or cuts a word.
        self._readings = tuple(
            (joint.join([*earlier, self.lead])[-BEFORE:], joint.join([self.rest, *later])[:AFTER])
            for joint in ("\n", " ", "")
        )
        self.before, self.onward = self._readings[0]
        self.phrase = self.onward[: column_of_letter(self.onward, letters - 1) + 1]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Passage) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self._readings[0])

    def touching(self, pattern: str, group: int | str = 0) -> re.Match[str] | None:
        """A match of which this group overlaps the phrase."""
        for head, tail in self._readings:
            for match in _compiled(pattern).finditer(head + tail):
                if match.start(group) < len(head) + len(self.phrase) and match.end(group) > len(head):
                    return match
        return None
