"""A warning from C++ names the innermost frame, even a transparent one. It is issued again for the program's line."""

from __future__ import annotations

import functools
import operator
import sys
import warnings
from typing import Any

from .patches import MARK, Function, transparent


def install() -> None:
    """Not a wrapper, since a program's `showwarning` may count the frames down to its line."""
    module: Any = warnings
    if hasattr(module.WarningMessage, "_show"):
        return
    show = module._showwarnmsg

    def choose(warning: Any) -> Function:
        if str(warning.filename).endswith(MARK):
            return functools.partial(_issue_again, show, warning)
        return functools.partial(show, warning)

    module.WarningMessage._show = property(choose)
    module._showwarnmsg = operator.methodcaller("_show")


@transparent
def _issue_again(show: Function, warning: Any) -> None:
    frame: Any = sys._getframe(1)
    while frame and frame.f_code.co_filename.endswith(MARK):
        frame.f_globals.get("__warningregistry__", {}).clear()  # Or it would show for the first line only.
        frame = frame.f_back
    if frame is None:
        show(warning)
        return
    place = frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__", "<string>")
    registry = frame.f_globals.setdefault("__warningregistry__", {})
    warnings.warn_explicit(warning.message, warning.category, *place, registry, source=warning.source)
