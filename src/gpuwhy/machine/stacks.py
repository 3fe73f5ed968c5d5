"""Reads Python's stacks from outside, by py-spy, which neither stops nor changes the process.

The functions that run it are generators. They yield while they wait, so that their caller can go on passing signals.
"""

from __future__ import annotations

import collections
import contextlib
import json
import linecache
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any, NamedTuple

from gpuwhy.format.site import Site, describe_site

PATIENCE_SECONDS = 5.0
MAX_READS = 12  # Of a busy process, four reads in ten are torn.
MAX_THREADS, INNER_FRAMES, TELLING_FRAMES, USER_FRAMES = 32, 12, 8, 6
_NOT_THE_USERS = re.compile(r"-packages/|/lib/python[\d.]+t?/|^<|/gpuwhy/(probes|launch)/|torchinductor_")
_OWN = re.compile(r"/gpuwhy/(probes|launch)/")
_TELLING = re.compile("dataloader|_inductor|_dynamo|importlib")
_OUTERMOST = re.compile(r"<module>|_run_module_as_main|(Thread\.)?_bootstrap")
_PROBLEMS = {"forbidden": r"(?i)permission|not permitted", "torn": r"get stack traces|find a python interpreter"}
_RAW_FRAME = re.compile(r"(.*) \((.*):(\d+)\)")


class Answer(NamedTuple):
    text: str
    problem: str | None


def _py_spy(*words: str, seconds: float = 0.0) -> Generator[None, None, Answer]:
    path = os.pathsep.join([os.environ.get("PATH", ""), sysconfig.get_path("scripts")])
    program = shutil.which("py-spy", path=path)
    if program is None:
        return Answer("", "missing")
    with (
        tempfile.TemporaryFile("w+", errors="replace") as output,
        tempfile.TemporaryFile("w+", errors="replace") as errors,
    ):
        command = [program, *words, "--nonblocking", "--full-filenames"]
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, start_new_session=True
        )
        deadline = time.monotonic() + seconds + PATIENCE_SECONDS
        try:
            while child.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(0.03)
                yield
        finally:
            child.kill()
            child.wait()
        output.seek(0), errors.seek(0)
        said = errors.read()
        problem = next((name for name, words in _PROBLEMS.items() if re.search(words, said)), "unreadable")
        return Answer(output.read(), problem if child.returncode else None)


def _dump(pid: int) -> Generator[None, None, tuple[list[dict[str, Any]], str | None]]:
    """Frames that change during a read make it fail, or cut the stack short, so it is repeated until it is whole."""
    best: list[dict[str, Any]] = []
    for _ in range(MAX_READS):
        answer = yield from _py_spy("dump", "--json", "--pid", str(pid))
        if answer.problem == "torn" or r"\u0000" in answer.text:  # A name was read from freed memory.
            continue
        if answer.problem:
            return best, None if best else answer.problem
        threads = json.loads(answer.text)
        roots = [thread["frames"][-1]["name"] if thread["frames"] else None for thread in threads]
        # A native thread has no frames in any read.
        if any(roots) and all(_OUTERMOST.fullmatch(root) if root else one in best for root, one in zip(roots, threads)):
            return threads, None
        best = max(threads, best, key=lambda read: sum(len(thread["frames"]) for thread in read))
    return best, None if best else "unreadable"


def threads_of(pid: int) -> Generator[None, None, tuple[list[dict[str, Any]], str | None]]:
    """Each with its frames, from the innermost. Or why there are none: py-spy is `missing`, or tracing `forbidden`."""
    threads, problem = yield from _dump(pid)
    described = [
        {
            "name": thread.get("thread_name"),
            "is_main": thread.get("thread_name") == "MainThread"
            or thread.get("os_thread_id") == pid
            or len(threads) == 1,
            "frames": _frames([Site(one["filename"], one["line"], one["name"]) for one in thread["frames"]]),
        }
        for thread in threads
    ]
    described.sort(key=lambda one: not one["is_main"])
    return [one for one in described if one["frames"]][:MAX_THREADS], problem


def busiest_lines(pid: int, seconds: int) -> Generator[None, None, list[dict[str, Any]]]:
    """The user's innermost lines, each with its share of the time, and the part of torch that it was in."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "samples")
        words = ["record", "--pid", str(pid), "--duration", str(seconds), "--rate", str(max(20, 200 // seconds))]
        words += ["--idle", "--threads", "--format", "raw", "--output", str(file)]
        for _ in range(MAX_READS):
            if (yield from _py_spy(*words, seconds=seconds)).problem != "torn":
                break
        rows = file.read_text(errors="replace").splitlines() if file.exists() else []
    counts, threads = collections.Counter[Any](), collections.Counter[str]()
    callers: dict[Site, Site] = {}
    in_models = set[Site]()
    for stack, _, count in (row.rpartition(" ") for row in rows if "\0" not in row):
        sites = [Site(m[2], int(m[3]), m[1]) for part in stack.split(";") if (m := _RAW_FRAME.fullmatch(part))]
        own, thread = [site for site in sites if is_the_users(site.file)], stack.partition(";")[0]
        if own and count.isdecimal():
            counts[thread, own[-1], _part_of(sites[sites.index(own[-1]) :], stack)] += int(count)
            threads[thread] += int(count)
            callers[own[-1]] = own[-2:][0]
            in_models.update(own[-1:] if "torch/nn/modules/" in stack else ())
    main = max(threads, key=lambda name: ("MainThread" in name, threads[name]), default=None)
    shares = [(site, part, count / threads[name]) for (name, site, part), count in counts.most_common() if name == main]
    return [
        {"site": describe_site(site), "caller": describe_site(callers[site]), "part": part, "share": round(share, 3)}
        | {"is_in_model": site in in_models}
        for site, part, share in shares[:8]
    ]


def is_the_users(file: str) -> bool:
    return _NOT_THE_USERS.search(file) is None


def _part_of(inner: list[Site], stack: str) -> str | None:
    """`inner` begins at the user's innermost line. A hook or a layer's own arithmetic is that line's own time."""
    is_training = any(re.search("torch/(autograd|optim|nn/modules)/", site.file) for site in inner)
    return "loader" if "torch/utils/data/" in stack else "training" if is_training else None


def _frames(sites: list[Site]) -> list[dict[str, Any]]:
    """A forked child still has its parent's frames below its own."""
    sites = [site for site in sites if not _OWN.search(site.file)]
    forks = [place for place, site in enumerate(sites) if site.file.endswith("multiprocessing/popen_fork.py")]
    forked = next((place for place in forks if sites[place].function.endswith("_launch") and place), None)
    sites = sites[:forked]
    own = [site for site in sites[INNER_FRAMES:] if is_the_users(site.file)][:USER_FRAMES]
    telling = {site.file: site for site in sites[INNER_FRAMES:] if _TELLING.search(site.file)}
    linecache.checkcache()
    kept = [*sites[:INNER_FRAMES], *list(telling.values())[:TELLING_FRAMES], *own]
    return [{**(describe_site(site) or {}), "is_user": is_the_users(site.file)} for site in kept]
