"""Memory that grows, and steps that grow slower."""

import types

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from twins import check_correct, check_twins, program

from gpuwhy.format import trends
from gpuwhy.format.heartbeat import Beat
from gpuwhy.launch.watchdog import pace
from gpuwhy.probes.core.check import Call
from gpuwhy.probes.core.signatures import CallSignatures
from gpuwhy.rules import memory_growth, slowdown

LOOP = """
    import collections
    model = mlp()
    {}
    def loss_of(step):
        {}
        return F.cross_entropy(model(X), Y)
    train(model, loss_of, 120)
    """
BIG = "torch.ones(1 << 20, device=device)"
LEAKS = {
    "a list": ("kept", "kept = []", f"kept.append({BIG}[: 1 << 20].sum() if FIXED else {BIG})  # <-"),
    "a graph": ("total", "total, wide = 0, randn(1 << 16, 8)", """global total
        total += model(wide).mean().item() if FIXED else model(wide).mean()  # <-"""),
    "a running statistic": ("level", "level, wide = torch.zeros(3, device=device), randn(1 << 16, 8)", """global level
        level = 0.9 * level + (model(wide).mean(0).detach() if FIXED else model(wide).mean(0))  # <-"""),
    "a cycle": ("itertools.cycle", f"""import itertools
    given = ({BIG} for _ in range(999))
    batches = given if FIXED else itertools.cycle(given)  # <-""", "next(batches)"),
    "a callback": ("callbacks[0].seen", """import types
    callbacks = [types.SimpleNamespace(seen=[])]
    def note(callback, value):
        callback.seen.append(value.sum() if FIXED else value)  # <-""", f"note(callbacks[0], {BIG})"),
    "views": (".clone()", "kept = []", f"kept.append({BIG}[:2].clone() if FIXED else {BIG}[:2])  # <-"),
    "NumPy": (".copy()", "kept = []", "kept.append(torch.ones(2**20).numpy()[:2].astype('f', copy=FIXED))  # <-"),
    "figures": ("plt.close", "import matplotlib.pyplot as plt", """plt.figure(None, (10, 10), 102).canvas.draw()  # <-
        FIXED and plt.close()"""),
    "a cache keyed by tensors": ("maxsize", f"""import functools
    @functools.lru_cache(2 if FIXED else None)  # <-
    def mask_for(lengths):
        return {BIG}""", "mask_for(torch.tensor([5]))"),
    "an attribute": ("meter.seen", """class Meter:
        def add(self, value):
            self.seen[0 if FIXED else len(self.seen)] = {"value": value}  # <-
    meter = Meter()
    meter.seen = {}""", f"meter.add({BIG})"),
}  # fmt: skip
CORRECT = {
    "levels off": ("kept = {}", f"kept[step % 80] = {BIG}"),
    "a replay buffer": ("kept = collections.deque(maxlen=500)", f"kept.append({BIG})"),
    "a ring of its own": (
        """class Ring:
        def __init__(self):
            self.items, self.capacity = [], 500
    ring = Ring()""",
        f"ring.items.append({BIG})",
    ),
    "a cache of samples": (f"import functools; load = functools.cache(lambda n: {BIG})", "load(step)"),
    "emptied in each epoch": ("kept = []", f"kept.append({BIG}), step % 40 == 39 and kept.clear()"),
}
SLOWER = """
    import time
    model = mlp()
    def loss_of(step):
        time.sleep(0.01 if FIXED else max(0, step - 150) ** 2 * 4e-5 + 0.004)  # <-
        return F.cross_entropy(model(X), Y)
    train(model, loss_of, 240)
    """


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_and_its_twin(runner, name):
    word, *parts = LEAKS[name]
    finding = check_twins(runner, "memory-growth", LOOP.format(*parts), word)
    # Each step keeps 4 MiB. In a graph, the allocator may be left with a hole of that size too.
    assert 3 << 20 < finding["evidence"]["bytes_a_step"] < (9 if "mean(" in parts[1] else 5) << 20
    assert finding["evidence"]["seconds_left"]


@pytest.mark.parametrize("name", CORRECT)
def test_growth_that_is_no_leak(runner, name):
    check_correct(runner, LOOP.format(*CORRECT[name]))


@pytest.mark.parametrize(("grown", "count"), [(8 << 30, 1), (1 << 30, 0), (0, 0)])
def test_a_process_without_steps(grown, count):
    site = {"file": "a.py", "line": 3, "source": "rows.append(row)"}
    event = {"pid": 7, "seconds": 60, "grown": grown, "free": 8 << 30, "lines": [{"site": site}], "time": 0}
    assert bool(memory_growth._of_a_process(event)) == count


def test_a_slowdown_and_its_twin(runner):
    assert "sleep" in runner.run(program(SLOWER)).only(kind="slowdown", severity="warning")["location"]["source"]
    runner.run(program(SLOWER, is_fixed=True)).assert_quiet()


@pytest.mark.parametrize(
    ("seconds", "share_of_a_core", "is_told"),
    [([1, 1, 2, 3, 4, 5], 1.0, True), ([1, 1, 2, 3, 4, 5], 0.25, False), ([1, 1, 1, 4, 2, 5], 1.0, False)],
)
def test_a_busy_machine_is_no_slowdown(seconds, share_of_a_core, is_told):
    line = {"site": {"file": "train.py", "line": 3}, "caller": None, "part": "training", "share": 0.7}
    event = {"step": 60, "steps": [16, 20, 30, 40, 50, 60], "seconds": seconds, "work": [1] * 6, "lost": 9, "time": 0}
    finding = slowdown._finding({**event, "cpu": [one * share_of_a_core for one in seconds], "lines": [line]})
    assert (finding is not None) == is_told


@pytest.mark.parametrize(("core", "caller", "is_told"), [(0.5, 99, False), (0.5, 8, True), (1.0, 99, True)])
def test_on_a_shared_core_a_call_must_take_more_of_the_step(core, caller, is_told):
    lines = [
        {"site": {"file": "a.py", "line": line}, "caller": {"file": "a.py", "line": its}, "part": None, "share": 0.24}
        for line, its in ((3, caller), (8, 99))
    ]
    seconds = [27, 27, 31, 40, 48, 59]
    event = {"step": 88, "steps": [16] * 6, "seconds": seconds, "work": [1] * 6, "lost": 9, "time": 0, "lines": lines}
    assert bool(slowdown._finding({**event, "cpu": [core * one for one in seconds]})) == is_told


@pytest.mark.parametrize(("last_update", "is_told"), [(0.45, True), (0.7, False)])
def test_a_machine_that_slows_the_update_as_much_is_no_slowdown(last_update, is_told):
    line = {"site": {"file": "a.py", "line": 3}, "caller": None, "part": None, "share": 0.33}
    seconds = [1.8, 1.8, 2.0, 2.4, 2.8, 3.3]
    event = {"step": 88, "steps": [16] * 6, "work": [1] * 6, "lost": 9, "time": 0, "lines": [line], "cpu": seconds}
    assert bool(slowdown._finding({**event, "seconds": seconds, "updating": [0.4] * 5 + [last_update]})) == is_told


def test_a_jump_in_the_pace_is_no_slowdown():
    line = {"site": {"file": "a.py", "line": 3}, "caller": None, "part": None, "share": 0.7}
    event = {"step": 88, "steps": [16] * 6, "work": [1] * 6, "lost": 9, "time": 0, "lines": [line]}
    jump, steady, late = [61, 61, 70, 81, 79, 163], [61, 61, 80, 105, 130, 163], [8, 8, 8, 10, 61, 264]
    shared_gpu, steep = [14, 15, 40, 41, 42, 43], [1, 300, 900, 1500, 2100, 2700]
    for seconds, is_told in ((jump, False), (shared_gpu, False), (steady, True), (late, True), (steep, True)):
        assert bool(slowdown._finding({**event, "seconds": seconds, "cpu": seconds})) == is_told


@pytest.mark.parametrize("is_in_model", [False, True])
def test_outside_training_only_a_line_outside_the_model_counts(is_in_model):
    site = {"file": "a.py", "line": 3, "source": "kept = torch.cat([kept, new])"}
    line = {"site": site, "caller": None, "part": None, "share": 0.7, "is_in_model": is_in_model}
    event = {"step": 0, "steps": [16] * 6, "seconds": [1, 1, 2, 3, 4, 5], "work": [1] * 6, "lost": 9, "time": 0}
    finding = slowdown._finding({**event, "cpu": event["seconds"], "lines": [line], "trains": False})
    assert finding is None if is_in_model else "join them once" in finding.fixes[0].text


@pytest.mark.parametrize(("trains", "slows"), [(False, True), (True, True), (True, False)])
def test_the_calls_after_the_last_step_have_a_pace_of_their_own(monkeypatch, trains, slows):
    job, written, calls = types.SimpleNamespace(has_ended=False, beats={}), [], 100
    monkeypatch.setattr(pace.journal, "write", lambda kind, **fields: written.append(fields))
    monkeypatch.setattr(pace.stacks, "busiest_lines", lambda pid, seconds: iter(()))
    for second, _ in zip(range(1, 30), pace.watch(job)):
        calls += 1000 // (second if slows else 1)
        job.beats = {7: Beat(7, calls, 40 if trains else calls, trains, 8 * calls, 0, 0, 0, 1.0, 1.0, 0.0, 0.0, 0.0)}
        job.now, job.cpu_seconds = second, lambda pid: job.now
    assert {event["trains"] for event in written} == ({False} if slows else set())


@given(st.integers(20, 5000), st.floats(0.1, 0.75))
def test_a_thinned_series_tells_steady_growth_from_growth_that_ends(count, share):
    for limit, grows in ((count, True), (share * count, False)):
        series = trends.Series(64)
        for step in range(count):
            series.add(min(step, limit))
        assert len(series.rows) <= 64 and trends.keeps_growing(series.rows) == grows


@pytest.mark.parametrize(
    ("numbers", "is_in_model", "is_told"), [(70, True, False), (70, False, True), (9, False, False), (1, True, True)]
)
def test_a_count_of_steps_excuses_only_the_model_and_a_horizon_any_line(numbers, is_in_model, is_told):
    line = {"site": {"file": "a.py", "line": 3}, "caller": None, "part": None, "share": 0.7, "is_in_model": is_in_model}
    event = {"step": 88, "steps": [16] * 5 + [88], "seconds": [1, 1, 2, 3, 4, 5], "work": [1] * 6, "lost": 9, "time": 0}
    event |= {"cpu": event["seconds"], "lines": [line], "numbers": [1] * 5 + [numbers]}
    assert bool(slowdown._finding(event)) == is_told


def test_a_calls_elements_and_numbers_are_counted_apart():
    signatures, model = CallSignatures(), torch.nn.Linear(4, 1)
    for horizon in (1, 5):
        signatures.note(Call("module", model, (torch.ones(2, 4), horizon), {}))
    assert (signatures.work, signatures.numbers) == (16, 6)
