"""Where the session attaches to torch."""

from __future__ import annotations

from ...runtime import native_warnings
from .. import observer
from ..session import Session
from . import calls, compiled, data, kernels, saving, threads, training


def install(session: Session) -> None:
    session.is_on = True
    session.choose_listeners()
    listeners, session.is_on = session.listeners, False
    native_warnings.install()
    for part in (calls, training, data, threads):
        part.install(session)
    compiled.install(session, has_audit=bool(listeners.before_graph))
    if listeners.operators:
        observer.install()
        data.allow_subclasses(session)
    if listeners.on_read:
        data.follow_reads(session)
    if listeners.before_save:
        saving.install(session)
    if listeners.before_launch:
        kernels.install(session)
