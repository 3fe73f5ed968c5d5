"""Tells from the stacks of a job without progress whether it is stuck, and which thread the others wait for."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

BUSY_CPU, BUSY_BYTES, BUSY_GROWTH = 0.2, 20_000, 1 << 20  # In a second.
MANY_EMPTY_FETCHES = 64
_COMPILERS = re.compile(r"cc1.*|g\+\+|gcc|c\+\+|clang.*|nvcc|cicc|ptxas|ninja|ld|make|cmake")
_PREPARES = re.compile(
    r"torch/_(inductor|dynamo)/(?!eval_frame|external_utils|.*runtime|output_code|utils|compile_worker)"
    r"|_inductor/runtime/benchmarking|triton/(compiler|backends|runtime/build)|cuda/compiler|numba/.*compiler"
)
_ASKS = re.compile(
    r"\binput\(|(?:\bsys\.|(?<![.\w]))stdin\b|getpass|breakpoint\(|set_trace\(|\.mainloop\(|plt\.show\(|waitKey\("
)
_SHELLS = re.compile(r"/(i?pdb|bdb|cmd|code|getpass)\.py|prompt_toolkit|IPython|debugpy|pydevd|_pyrepl")
_SERVES = {"serve_forever", "run_forever", "accept", "wait_for_termination", "start_consuming", "block_thread", "serve"}
_LOCKS = re.compile(r"^\s*with\s(?!open\()|\.acquire\(|_semlock\.__enter__|\bflock\(|\blockf\(")
_WAITS = re.compile(r"/(threading|queues?|selectors|connection|popen_\w+|subprocess|pool|_base|thread|process)\.py")
_GPU_WAITS = re.compile(r"\.(item|cpu|tolist|numpy|get|to|backward|copy_to_host)\(|synchronize|\b(float|int|print)\(")


@dataclass
class Thread:
    process: Mapping[str, Any]
    facts: Mapping[str, Any]

    @property
    def frames(self) -> list[dict[str, Any]]:
        return list(self.facts["frames"])

    @property
    def site(self) -> dict[str, Any] | None:
        return next((frame for frame in self.frames if frame["is_user"]), None)

    @cached_property
    def is_worker(self) -> bool:
        return (
            any(frame["function"] == "_worker_loop" for frame in self.frames)
            or self.process["name"] == "pt_data_worker"
        )

    @property
    def stands(self) -> bool:
        """On a GPU, threads that Python did not start run the backward pass for its caller."""
        is_in_backward = self.frames[0]["function"] == "_engine_run_backward"
        native = [one for one in self.process["threads"] if (one["name"] or "Dummy-").startswith("Dummy-")]
        return all(one["stands"] for one in [self.facts, *native * is_in_backward])

    @cached_property
    def doing(self) -> str:
        """It is at a `lock`, in a `collective`, waiting for a `loader` or for `others`, or just `running`."""
        top, files = self.frames[0], " ".join(frame["file"] for frame in self.frames)
        if not self.stands and self.process["cpu"] >= BUSY_CPU:
            return "running"
        if "distributed_c10d" in files:
            return "collective"
        if not top["is_user"] and _WAITS.search(top["file"]):
            return "loader" if "dataloader.py" in files and not self.is_worker else "others"
        return "lock" if _LOCKS.search(top["source"] or "") else "running"

    @property
    def waits_for_the_gpu(self) -> bool:
        top = self.frames[0]
        is_torch = "/torch/" in top["file"] and not _WAITS.search(top["file"])
        is_waiting = self.stands and self.doing == "running" and (is_torch or _GPU_WAITS.search(top["source"] or ""))
        return bool(is_waiting and self.process["uses_gpu"] and self.process["cpu"] >= BUSY_CPU)

    @property
    def name(self) -> str:
        rank, name = self.process["rank"], self.facts["name"]
        whose = f"process {self.process['pid']}" if rank is None else f"rank {rank}"
        if self.is_worker:
            return f"the DataLoader's worker {self.process['pid']}"
        return (
            f"the main thread of {whose}" if self.facts["is_main"] else f"thread {name or 'without a name'} of {whose}"
        )


def threads_of(hang: Mapping[str, Any]) -> list[Thread]:
    """Those that are in the user's code."""
    threads = [Thread(process, thread) for process in hang["processes"] for thread in process["threads"]]
    return [thread for thread in threads if thread.site is not None]


def is_at_work(cpu: float, moved: float, growth: float) -> bool:
    return cpu >= BUSY_CPU or moved >= BUSY_BYTES or growth >= BUSY_GROWTH


def is_busy(hang: Mapping[str, Any]) -> bool:
    return any(one["cpu"] >= BUSY_CPU for one in hang["processes"])


def excuse(hang: Mapping[str, Any]) -> str | None:
    """Why a job without progress is not stuck."""
    processes, threads = hang["processes"], threads_of(hang)
    if hang["empty_fetches"] >= MANY_EMPTY_FETCHES:
        return None
    everyone = [Thread(process, thread) for process in processes for thread in process["threads"]]
    mains, computes = [one for one in everyone if one.facts["is_main"]], is_busy(hang)
    if not processes or any(one["state"] in ("stopped", "tracing-stop") for one in processes):
        return "is suspended"
    if any(one["reads_input"] for one in processes[:1]) or any(map(_asks_the_user, mains)):
        return "waits for its user"
    files = [frame["file"] for thread in everyone for frame in thread.frames]
    is_compiling = any(_COMPILERS.fullmatch(one["name"]) for one in processes) or any(map(_PREPARES.search, files))
    if computes and (is_compiling or any("importlib" in frame["file"] for one in mains for frame in one.frames)):
        return "compiles or imports"
    if hang["launch"]:
        return None
    if any(is_at_work(0, one["bytes_a_second"], one["growth_a_second"]) for one in processes):
        return "reads or writes data"
    if any(one.doing in ("lock", "loader", "collective") for one in threads) and not computes:
        return None
    if any(one.waits_for_the_gpu or one.doing == "collective" for one in threads):
        return None
    if computes and not hang["is_overdue"]:
        return "computes"
    is_server = any(frame["function"].rpartition(".")[2] in _SERVES for one in everyone for frame in one.frames)
    is_server |= not everyone and any(one["listens"] for one in processes)
    has_served = (
        hang["progress"] and not computes and any(one.doing == "others" for one in threads if one.facts["is_main"])
    )
    return "waits for requests" if not hang["trains"] and (is_server or has_served) else None


def awaited(threads: list[Thread]) -> list[Thread]:
    """First the one that the others most likely wait for."""
    at_a_loader = any(one.doing == "loader" for one in threads)

    def order(thread: Thread) -> tuple[Any, ...]:
        stage = ("lock", "running", "collective", "loader", "others").index(thread.doing)
        return stage, thread.is_worker != at_a_loader, thread.facts["is_main"] == (thread.doing == "others")

    return sorted(threads, key=order)


def _asks_the_user(thread: Thread) -> bool:
    lines = [frame["source"] or "" for frame in (thread.frames[0], thread.site) if frame]
    return any(map(_ASKS.search, lines)) or any(_SHELLS.search(frame["file"]) for frame in thread.frames[:4])
