"""The step waits for its data.

The time counts as loading while the program is inside a DataLoader, a known reader of files, or a queue's `get`. With
workers, the first one is sampled too, which gives the slow line of the dataset. Where no line takes two thirds of the
time, the finding points at the loop, and lists the heaviest.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from gpuwhy.analysis.findings import Finding
from gpuwhy.analysis.speed.account import Account
from gpuwhy.analysis.speed.activities import Doing, activities
from gpuwhy.analysis.speed.conditions import Conditions
from gpuwhy.analysis.speed.lines import Lines, location_of
from gpuwhy.analysis.speed.slices import Cause
from gpuwhy.analysis.wording import counted
from gpuwhy.rules.speed.messages import (
    loss,
    lost,
    matters,
    point_at,
)
from gpuwhy.traces.stacks import Frame, Integers, Stacks

KINDS = ("input-bound",)
DOMINANT = 2 / 3
# A worker has one thread and must hand its batch over. On blurred images, a loop with 16 threads is twice as fast.
WORKER_SLOWDOWN = 2


def examine(account: Account, conditions: Conditions) -> Iterator[Finding]:
    if not matters(account, Cause.INPUT):
        return
    workers = account.loader.get("workers")
    lines = _lines_of_a_worker(account) or account.lines(Cause.INPUT)
    explanation = []
    if workers == 0:
        explanation.append("num_workers is 0, so the samples are prepared one at a time, between the steps")
    elif workers:
        explanation.append(f"with {counted(workers, 'worker')}, the loader cannot keep up")
    if account.part_doing(Cause.INPUT, Doing.COLLATING) >= 0.3:
        explanation.append("much of it goes to joining the samples into a batch")
    waiter = "The GPU" if account.has_gpu_times else "The program"
    title = f"{waiter} waits for data for {lost(account, Cause.INPUT)}"
    fixes, offers_pinning = _fixes(account, conditions)
    pinning_saves = account.shares[Cause.TRANSFER] * offers_pinning
    finding = loss(
        "input-bound", title, account, Cause.INPUT, explanation, fixes, lines, pinning_saves, workers=workers
    )
    finding.phase = "input"
    loop, slowest = _outside_the_loader(account), lines.blamed()
    if loop and slowest and lines.share_inside(slowest) < DOMINANT:
        point_at(finding, loop, lines)
    fetch = location_of(loop, "waits for the batch")
    if fetch and finding.location and (fetch.file, fetch.line) != (finding.location.file, finding.location.line):
        finding.related.append(fetch)
    yield finding


def _lines_of_a_worker(account: Account) -> Lines | None:
    found = [Lines(worker.tree, _time_in_own_code(worker)) for worker in account.timeline.workers]
    return max((lines for lines in found if lines.blamed()), key=lambda lines: lines.total, default=None)


def _time_in_own_code(worker: Stacks) -> Integers:
    """Without the time in which it waits for its next task."""
    nodes = range(len(worker.tree.parents))
    is_own = [any(frame.owner != "torch" for frame in worker.tree.outwards(node)) for node in nodes]
    return worker.time_by_node() * np.array(is_own)


def _outside_the_loader(account: Account) -> Frame | None:
    tree, slices = account.timeline.stacks.tree, account.slices
    node = int(np.argmax(np.bincount(slices.nodes, slices.lengths * (slices.causes == Cause.INPUT))))
    doing = activities(tree)
    while doing[node] & Doing.LOADING:
        node = tree.parents[node]
    return next((frame for frame in tree.outwards(node) if frame.owner == "user"), None)


def _fixes(account: Account, conditions: Conditions) -> tuple[list[str], bool]:
    """And whether they add pinning to a loader that is known to lack it."""
    if account.timeline.is_native:
        return ["read the next input in another thread, while the GPU works on this one"], False
    cheaper = "make a sample cheaper: decode and resize once, ahead of training, or augment whole batches on the GPU"
    workers, host = account.loader.get("workers"), conditions.host()
    if workers is None:
        return [
            "load in a DataLoader with num_workers above 0, or with more of them, and pin_memory=True",
            cheaper,
        ], False
    cores = int(min(filter(None, (host.get("cpus"), host.get("cpu_quota"), 64))))
    loading = account.step_ns * workers if workers else account.shares[Cause.INPUT]
    can_pin = account.has_gpu_times and not account.loader["pin_memory"]
    # The workers must keep up with the step that the gain promises, which pinning shortens too.
    promised = account.step_ns - account.shares[Cause.INPUT] - account.shares[Cause.TRANSFER] * can_pin
    at_once = loading / max(promised, 1)
    loses_threads = not workers and (host.get("torch_threads") or 1) > 1
    needed = math.ceil(at_once) + 1
    offered = min(math.ceil(at_once * WORKER_SLOWDOWN) + 1 if loses_threads else needed, max(cores - 1, 1))
    if offered <= workers:
        return [cheaper, f"give the job more cores: it has {cores}, and needs about {needed} workers"], False
    pinned = ", pin_memory=True" * can_pin
    catch = "each worker holds its own copy of the dataset, and an IterableDataset must split its data among them"
    more = f"DataLoader(..., num_workers={offered}{pinned}); {catch}"
    if any(frame.file.endswith("transformers/trainer.py") for frame in account.timeline.stacks.tree.frames):
        more, pinned = f"TrainingArguments(..., dataloader_num_workers={offered}); {catch}", ""
    return [more] + [f"{cores} cores cannot hide it all, so also {cheaper}"] * (needed > offered), bool(pinned)
