"""py-spy does not stop the process, so a read of a busy one is often torn."""

import json
import os
from pathlib import Path

import psutil
import pytest

from gpuwhy.analysis import stalls
from gpuwhy.launch.attaching import _finish, _read_again
from gpuwhy.machine import processes, stacks

INNER = {"filename": "/site-packages/torch/utils/data/sampler.py", "line": 338, "name": "__iter__"}
OUTER = {"filename": "train.py", "line": 4, "name": "<module>"}
TORN = stacks.Answer("", "torn")


def read(*threads):
    return stacks.Answer(json.dumps([{"thread_name": None, "frames": list(frames)} for frames in threads]), None)


def answer_with(monkeypatch, answers):
    def py_spy(*words, **options):
        yield
        return answers.pop(0) if answers else TORN

    monkeypatch.setattr(stacks, "_py_spy", py_spy)


@pytest.mark.parametrize(
    "bad",
    [
        [],
        [TORN] * 5,
        [read([])],
        [read([INNER]), TORN, read([INNER]), read([])],
        [read([{**INNER, "filename": "sam\0ler.py"}, OUTER])],
    ],
)
def test_a_torn_read_is_repeated(monkeypatch, bad):
    answer_with(monkeypatch, [*bad, read([INNER, OUTER])])
    (thread,), problem = _finish(stacks.threads_of(1))
    assert ([frame["line"] for frame in thread["frames"]], problem) == ([338, 4], None)


def test_a_thread_without_frames_costs_one_more_read(monkeypatch):
    answer_with(monkeypatch, answers := [read([OUTER], [])] * 5)
    assert len(_finish(stacks.threads_of(1))[0]) == 1 and len(answers) == 3


@pytest.mark.parametrize(("problem", "told"), [("torn", "unreadable"), ("forbidden", "forbidden")])
def test_a_process_that_cannot_be_read(monkeypatch, problem, told):
    answer_with(monkeypatch, [stacks.Answer("", problem)])
    assert _finish(stacks.threads_of(1)) == ([], told)


def test_a_failed_look_does_not_replace_a_good_one(monkeypatch):
    answer_with(monkeypatch, [read([INNER, OUTER])])
    (process,) = _finish(processes.observe([psutil.Process(os.getpid())]))
    assert process["problem"] is None and process["threads"][0]["frames"][-1]["line"] == 4


@pytest.mark.parametrize(("looks", "stands"), [(1, False), (2, True)])
def test_one_look_does_not_show_that_a_thread_stands(monkeypatch, looks, stands):
    answer_with(monkeypatch, [read([INNER, OUTER])] * looks)
    (process,) = _finish(processes.observe([psutil.Process(os.getpid())]))
    assert process["threads"][0]["stands"] is stands


@pytest.mark.parametrize(("later", "stands"), [(338, True), (339, False)])
def test_a_thread_that_has_moved_by_the_second_reading_does_not_stand(monkeypatch, later, stands):
    answer_with(monkeypatch, [read([INNER, OUTER])] * 3 + [read([{**INNER, "line": later}, OUTER])] * 3)
    family = [psutil.Process(os.getpid())]
    (process,) = _read_again(family, _finish(processes.observe(family)))
    assert process["threads"][0]["stands"] is stands


def test_a_sample_with_a_torn_name_is_left_out(monkeypatch):
    def py_spy(*words, **options):
        Path(words[-1]).write_text("MainThread;f (tr\0in.py:2) 9\nMainThread;f (train.py:4) 1\n")
        yield
        return stacks.Answer("", None)

    monkeypatch.setattr(stacks, "_py_spy", py_spy)
    assert [line["site"]["line"] for line in _finish(stacks.busiest_lines(1, 1))] == [4]


@pytest.mark.parametrize(("caller", "excuse"), [("symbolic_convert", "compiles or imports"), ("eval_frame", None)])
def test_a_compiler_is_found_far_up_the_stack(monkeypatch, caller, excuse):
    files = ["_subclasses/fake_tensor"] * 20 + ["_dynamo/utils"] * 9 + [f"_dynamo/{caller}"]
    frames = [{**INNER, "filename": f"/site-packages/torch/{file}.py"} for file in files]
    answer_with(monkeypatch, [read([*frames, OUTER])] * 3)
    (process,) = _finish(processes.observe([psutil.Process(os.getpid())]))
    process |= {"cpu": 1, "uses_gpu": True, "bytes_a_second": 0, "growth_a_second": 0, "reads_input": False}
    assert stalls.excuse({"processes": [process], "empty_fetches": 0, "launch": None}) == excuse
