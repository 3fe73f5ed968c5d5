"""Regions that the checks must stay out of: compiled code and CUDA graphs."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

import torch

from ...runtime import guard
from ...runtime.import_hook import after_import
from ...runtime.patches import transparent, transparent_form
from .. import internals
from ..check import Graph
from ..context import Context
from ..internals import compiler, patch_points
from ..session import Session
from .calls import RunningCall, run_as_call

Function = Callable[..., Any]


def install(session: Session, has_audit: bool) -> None:
    @transparent
    def watched(compiled: Function, eager: Function) -> Function:
        def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            context = session.context()
            if context is None or context.in_compiled:
                return original(*args, **kwargs)
            if getattr(context.owner, "runs_eagerly", False):
                return eager(*args, **kwargs)
            call = RunningCall("compiled", wrapper, args, kwargs)
            return run_as_call(context, call, _run_compiled, context, original, args, kwargs)

        wrapper: Function = session.patches.wrapper(compiled, around)
        return wrapper

    @transparent
    def compile_graph(original: Function, backend: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Dynamo's graph holds none of the program's Python, so a check may run it again."""
        copy = None
        try:
            copy = compiler.copy_of(module) if session.context() else None
        except Exception as error:
            guard.record_failure("the copy of a compiled graph", error)
        compiled = original(backend, module, *args, **kwargs)
        if copy is None or type(compiled) is not FunctionType:
            return compiled
        graph = Graph(*copy, compiled, compiler.options_of(backend))
        return compiler.kept_wrapped(session.patches.wrapper(compiled, functools.partial(_run_graph, session, graph)))

    def meet_dynamo() -> None:
        patch_points.replace_compiled_functions(watched)
        _hide_probes()

    def change_captures(change: int) -> None:
        session.capturing = max(0, session.capturing + change)
        session.choose_listeners()
        if (context := session.context()) is not None:
            context.apply()

    @transparent
    def begin_capture(original: Function, graph: Any, /, *args: Any, **kwargs: Any) -> None:
        session.has_graphs = True
        if (context := session.context()) is not None:
            context.notify(session.listeners.before_capture, graph)
        change_captures(1)
        try:
            original(graph, *args, **kwargs)
        except BaseException:
            change_captures(-1)
            raise

    @transparent
    def end_capture(original: Function, /, *args: Any, **kwargs: Any) -> None:
        try:
            original(*args, **kwargs)
        finally:
            change_captures(-1)

    @transparent
    def replay(original: Function, graph: Any, /) -> Any:
        context = session.context()
        return (
            original(graph)
            if context is None
            else run_as_call(context, RunningCall("graph", graph, (), {}), original, graph)
        )

    after_import(internals.DYNAMO_MODULE, meet_dynamo)
    if has_audit:
        session.patches.wrap(*compiler.BACKEND, compile_graph)
    for name, around in (("capture_begin", begin_capture), ("capture_end", end_capture), ("replay", replay)):
        session.patches.wrap(torch.cuda.CUDAGraph, name, around)


@transparent
def _run_compiled(context: Context, compiled: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    context.inspection.is_on = False  # For the rest of this iteration, since it would not see everything.
    context.notify(context.owner.listeners.on_compiled)
    context.in_compiled = True
    context.apply()
    try:
        return compiled(*args, **kwargs)
    finally:
        context.in_compiled = False
        context.apply()


@transparent
def _run_graph(session: Session, graph: Graph, compiled: Function, /, *inputs: Any) -> Any:
    context = session.context() if graph.is_due(inputs) else None
    if context is None or context.in_backward or internals.is_tracing():
        return compiled(*inputs)
    context.notify(context.owner.listeners.before_graph, graph, inputs)
    outputs = None
    try:
        outputs = compiled(*inputs)
        return outputs
    finally:
        context.notify(context.owner.listeners.after_graph, graph, outputs)


def _hide_probes() -> None:
    """Keeps torch.compile from compiling the probes themselves."""
    package = __name__.partition(".probes.")[0] + ".probes."
    for name, module in list(sys.modules.items()):
        members = list(vars(module).values()) if name.startswith(package) else []
        members += [member for owner in members if isinstance(owner, type) for member in vars(owner).values()]
        members += [member.fget for member in members if type(member) is property]
        for function in members:
            if type(function) is FunctionType and function.__globals__["__name__"].startswith(package):
                _never_compile(function.__code__)


def _never_compile(code: CodeType) -> None:
    internals.never_compile(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            internals.never_compile(transparent_form(constant))
            _never_compile(constant)
