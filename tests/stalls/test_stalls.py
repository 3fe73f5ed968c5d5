"""The supervisor names what a stalled job waits for."""

import os
import subprocess
import time
from types import SimpleNamespace

import pytest
from harness import GPUWHY, PRELUDE
from stuck_programs import DEADLOCK, START, WORKER, ended, result_of, started

from gpuwhy.analysis import stalls
from gpuwhy.format import events, heartbeat
from gpuwhy.format.settings import Settings
from gpuwhy.launch.watchdog import stalls as watch
from gpuwhy.launch.watchdog.job import Job

STUCK = {
    "deadlock": ("A deadlock", START, DEADLOCK),
    "child": ("stands still", START, """
    def fetch(answers):
        time.sleep(600)  # <-
    answers = multiprocessing.Queue()
    multiprocessing.get_context("fork").Process(target=fetch, args=(answers,)).start()
    answers.get()
    """),
    "dead producer": ("died of ValueError", PRELUDE + START, """
    import concurrent.futures, queue
    ready = queue.Queue()
    concurrent.futures.ThreadPoolExecutor().submit(lambda: ready.put(int("x")))  # <-
    ready.get()
    """),
    "full pipe": ("stands still", START, """
    import subprocess
    child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    while True:
        child.stdin.write(bytes(1 << 20))  # <-
    """),
    "worker": ("worker", PRELUDE + START, WORKER),
    "empty loader": ("empty DataLoader", PRELUDE + START, """
    loader = torch.utils.data.DataLoader([1, 2], 4, drop_last=True)
    while True:  # <-
        for batch in loader:  # <-
            pass
    """),
}  # fmt: skip
NOT_STUCK = {
    "the user": "input()",
    "requests": "socketserver.UnixStreamServer('socket', socketserver.BaseRequestHandler).serve_forever()",
    "a download": "while True: open('file', 'wb').write(bytes(1 << 16)), time.sleep(0.1)",
}


@pytest.mark.parametrize("name", STUCK)
def test_it_is_told_while_the_job_stands(runner, name):
    word, prelude, source = STUCK[name]
    process, script = started(runner, source, prelude, *GPUWHY, "run", "--stall", "2", "--json", "report.json")
    try:
        assert word in next(line for line in process.stderr if "warning[stall]" in line)
        assert process.poll() is None
    finally:
        ended(process)
    finding = result_of(runner, script).only(kind="stall")
    assert name != "deadlock" or "# <-" in finding["related"][0]["source"]


@pytest.mark.parametrize("name", NOT_STUCK)
def test_waiting_for(runner, name):
    process, script = started(runner, NOT_STUCK[name], START, *GPUWHY, "run", "--stall", "1", "--json", "report.json")
    time.sleep(5)
    ended(process)
    assert result_of(runner, script).findings == []


def test_a_stall_that_ends_is_a_warning(runner):
    result = runner.run("import time\ntime.sleep(5)  # <-", "--stall", "1", prelude="")
    assert result.only(kind="stall", severity="warning")["evidence"]["idle_seconds"] > 3 and result.status == 0


def hang(frames, cpu=0.0, **facts):
    frames = [{"file": file, "function": "f", "source": line, "is_user": "/" not in file} for file, line in frames]
    thread = {"name": None, "is_main": True, "stands": True, "frames": frames}
    process = {"name": "python", "state": "running", "cpu": cpu, "bytes_a_second": 0, "growth_a_second": 0}
    process |= {"threads": [thread], "reads_input": False, "listens": False, "uses_gpu": True}
    known = {"progress": 9, "trains": True, "is_overdue": False, "empty_fetches": 0, "launch": None}
    return {**known, "processes": [process], **facts}


@pytest.mark.parametrize(
    ("seen", "excuse"),
    [
        (
            hang([("/torch/_inductor/scheduler.py", ""), ("a.py", "model(x)")], 1, is_overdue=True),
            "compiles or imports",
        ),
        (hang([("a.py", "forest.fit(x)")], 1), "computes"),
        (hang([("a.py", "forest.fit(x)")], 1, is_overdue=True), None),
        (hang([("a.py", "loss.item()")], 1), None),
        (hang([("/lib/queue.py", ""), ("a.py", "requests.get()")], trains=False), "waits for requests"),
        (hang([("/lib/queue.py", ""), ("a.py", "batches.get()")]), None),
    ],
)
def test_what_is_no_stall(seen, excuse):
    assert stalls.excuse(seen) == excuse


@pytest.mark.parametrize(
    ("file", "stands", "name", "excuse"),
    [
        ("/torch/_inductor/scheduler.py", True, None, "compiles or imports"),
        ("/torch/_inductor/runtime/benchmarking.py", True, None, "compiles or imports"),
        ("/sympy/core/expr.py", False, None, "computes"),
        ("a.py", False, "Dummy-1", "computes"),
        ("a.py", False, "logger", None),
        ("/torch/_tensor.py", True, None, None),
    ],
)
def test_a_backward_pass_is_judged_by_the_thread_that_runs_it(file, stands, name, excuse):
    seen = hang([("/torch/autograd/graph.py", ""), ("a.py", "loss.backward()")], 1)
    threads = seen["processes"][0]["threads"]
    threads[0]["frames"][0]["function"] = "_engine_run_backward"
    frames = hang([(file, "")])["processes"][0]["threads"][0]["frames"]
    threads.append({"name": name, "is_main": False, "stands": stands, "frames": frames})
    assert stalls.excuse(seen) == excuse


@pytest.mark.parametrize(("pauses", "limit"), [([], 300), ([1, 1], 60), ([1, 20, 1], 200)])
def test_the_default_limit_follows_the_pace(monkeypatch, pauses, limit):
    job, asked = type("Job", (), {"now": 0.0, "has_ended": False, "beats": {}})(), []
    job.settings, waiting = type("Settings", (), {"stall": None}), list(pauses)

    def pause(job, seen, limit):
        asked.append(limit)
        job.now += waiting.pop(0) if waiting else 0
        job.has_ended = len(asked) > len(pauses)
        yield

    monkeypatch.setattr(watch, "_through_one_pause", pause)
    monkeypatch.setattr(watch, "_progress", lambda job: len(pauses))
    list(watch.watch(job))
    assert asked[-1] == limit


WAITS, COMPUTES = hang([("a.py", "loss.item()")], 1), hang([("a.py", "forest.fit(x)")], 1)


@pytest.mark.parametrize(
    ("looks", "is_told"),
    [([WAITS, COMPUTES, WAITS], False), ([WAITS, WAITS], True), ([hang([("a.py", "time.sleep(600)")])], True)],
)
def test_a_busy_job_is_told_only_at_the_second_look(monkeypatch, looks, is_told):
    job = SimpleNamespace(now=0, measured_at=0, usage={}, beats={}, has_ended=False, excuses=set())
    job.refresh, waiting = lambda in_full: None, list(looks)

    def examine(*given):
        yield from ()
        return waiting.pop(0)

    written = []
    monkeypatch.setattr(watch, "_examine", examine)
    monkeypatch.setattr(watch.journal, "write", lambda kind, **facts: written.append(kind))
    for _ in watch._through_one_pause(job, 0, 60):
        job.now, job.has_ended = job.now + 1, not waiting or job.now > 300
    assert (events.Hang in written) == is_told


def test_progress_in_a_process_that_has_just_started_is_seen(tmp_path):
    job = Job(os.getpid(), tmp_path, Settings())
    job.refresh()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        (tmp_path / f"process-{child.pid}-0.beat").write_bytes(heartbeat.LAYOUT.pack(child.pid, *[1] * 12))
        job.refresh(in_full=True)
    assert job.beats[child.pid].progress == 1
