"""The native timer, loaded by a mock driver whose GPU takes time."""

import json
import shutil

import pytest
import torch
from harness import environment_with
from mock_toolkit import MOCKS, build, needs_headers_of

from gpuwhy.native import building
from gpuwhy.rules.speed.report import report_on_trace

pytestmark = needs_headers_of(building.TIMER)


@pytest.fixture(scope="module")
def mock(tmp_path_factory):
    home = tmp_path_factory.mktemp("timed-toolkit")
    shutil.copy(MOCKS / "pynvml.py", home)
    return build(home, building.TIMER, "timed_driver.c", "timed_user.c", {"app": [], "plain": ["-g0"]})


@pytest.fixture
def timed(runner, mock):
    def run(*words, card=None, **variables):
        variables |= {"CUDA_PATH": str(mock), "LD_LIBRARY_PATH": str(mock), "PYTHONPATH": str(mock), "MOCK_TELLS": "1"}
        environment = environment_with(MOCK_NVML=json.dumps({"gpus": [card or {}]}), **variables)
        done = runner.command(
            "profile", "-o", "record", "--json", "report.json", "--seconds=0.4", *words, env=environment
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done, json.loads((runner.directory / "report.json").read_text())

    return run


@pytest.mark.parametrize("kind", ["host-compute", "launch-bound", "host-sync", "transfer-bound", "allocator-churn"])
def test_a_native_program_gets_its_cause_and_line_and_cupti_leaves_after_the_window(timed, mock, kind):
    done, report = timed("--stop", mock / "app", kind, 10**6)
    (finding,) = [finding for finding in report["findings"] if finding["kind"] == kind]
    assert finding["location"]["source"].endswith(f"/* {kind} */") and report["profile"]["steps_marked_by"] == "kernel"
    assert done.returncode == 0 and done.stdout.startswith("subscribed\n")


@pytest.mark.parametrize(("way", "leaves"), [("gpu-busy", "detached"), ("graphs", "unsubscribed")])
def test_cupti_keeps_its_buffers_for_a_program_with_graphs(timed, mock, way, leaves):
    assert timed(mock / "app", way, 500)[0].stdout == f"subscribed\n{leaves}\ndone\n"


def test_a_busy_gpu_and_a_program_that_ends_inside_the_window(timed, mock):
    done, report = timed(mock / "app", "gpu-busy", 20)
    assert [finding["kind"] for finding in report["findings"]] == ["gpu-busy"] and "done" in done.stdout
    assert report["profile"]["kernels"] == [{"name": "solve", "ms": 8.0, "calls": 1}]


def test_without_debug_information_the_function_is_named(timed, mock):
    assert "in main(); compile with -g" in timed(mock / "plain", "host-compute", 20)[0].stderr


without_cuda = pytest.mark.skipif(torch.version.cuda is not None, reason="torch's own CUPTI would replace the mock")


@without_cuda
def test_a_taken_cupti_is_never_read_as_an_idle_gpu(timed, mock):
    done, report = timed(mock / "app", "gpu-busy", 5, MOCK_CUPTI_IS_TAKEN="1")
    assert (done.stdout, report["findings"]) == ("done\n", []) and "CUPTI refused" in report["not_checked"][0]


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        ({"CurrentClocksThrottleReasons": 0x20, "ClockInfo": 705}, ("warning", "heat")),
        ({"CurrentClocksThrottleReasons": 0x4, "ClockInfo": 705, "EnforcedPowerLimit": 150_000}, ("warning", "150 W")),
        ({"CurrentClocksThrottleReasons": 0x4, "ClockInfo": 1100}, ("info", "usual power limit")),
        ({"ClockInfo": 1410}, None),
    ],
)
def test_throttling(timed, mock, card, expected):
    found = [f for f in timed(mock / "app", "gpu-busy", 250, card=card)[1]["findings"] if f["kind"] == "throttled"]
    assert len(found) == bool(expected)
    assert not expected or (found[0]["severity"] == expected[0] and expected[1] in found[0]["title"])


PYTHON = """
    import ctypes
    cuda = ctypes.CDLL("libcuda.so.1")
    cuda.cuInit(0)
    class Model(nn.Linear):
        def forward(self, x):
            for _ in range(300):
                cuda.cuLaunchKernel(b"_Z5nudgePf", 1, 1, 1, 1, 1, 1, 2, None, None, None)
    model = Model(1, 1)
    for step in range(100):
        model(None)
        if step == {profiles_at}:
            with torch.profiler.profile():
                print("its own profiler", flush=True)
    print("end", flush=True)
    """


@without_cuda
def test_the_probes_lead_the_window_and_the_record_exports_a_trace(timed, runner):
    done, report = timed(runner.write(PYTHON.format(profiles_at=None)))
    (finding,) = [finding for finding in report["findings"] if finding["kind"] == "launch-bound"]
    assert "cuLaunchKernel" in finding["location"]["source"] and finding["evidence"]["kernels"] == 300
    assert done.stdout == "subscribed\ndetached\nend\n" and report["profile"]["unobserved_step_ms"]
    exported = runner.directory / "exported.json"
    exported.write_text(runner.command("report", "record", "--format", "perfetto").stdout)
    assert {event["ph"] for event in json.loads(exported.read_text())["traceEvents"]} == {"M", "X"}
    (again,) = [finding for finding in report_on_trace(exported).findings if finding.kind == "launch-bound"]
    assert (again.location.line, again.evidence["kernels"]) == (finding["location"]["line"], 300)


@without_cuda
def test_each_operator_gets_the_time_of_the_kernels_that_it_launched(timed, runner):
    source = """
        import ctypes
        cuda, library = ctypes.CDLL("libcuda.so.1"), torch.library.Library("mine", "DEF")
        cuda.cuInit(0)
        def launch(x, microseconds):
            cuda.cuLaunchKernel(b"_Z5nudgePf", 1, 1, 1, 1, 1, 1, microseconds, None, None, None)
            return x + 1
        library.define("launch(Tensor x, int microseconds) -> Tensor")
        library.impl("launch", launch, "CPU")
        class Model(nn.Linear):
            def forward(self, x):
                x = torch.ops.mine.launch(x, 1000)
                return torch.ops.mine.launch(x, 3000)
        model = Model(1, 1)
        for step in range(200):
            model(torch.ones(1))
            cuda.cuCtxSynchronize()
        """
    rows = timed(runner.write(source))[1]["profile"]["operators"]
    assert [(row["ms"], row["location"]["source"][-5:]) for row in rows] == [(3, "3000)"), (1, "1000)")]


@without_cuda
@pytest.mark.parametrize(("variables", "freed"), [({}, "detached"), ({"MOCK_IS_DEAF": "1"}, "unsubscribed")])
def test_cupti_is_free_before_the_programs_own_profiler_starts(timed, runner, variables, freed):
    done, _ = timed(runner.write(PYTHON.format(profiles_at=1)), **variables)
    assert done.stdout == f"subscribed\n{freed}\nits own profiler\nend\n"


def test_a_program_that_dies_inside_its_window_is_not_read_as_a_native_one(timed, runner):
    source = PYTHON.format(profiles_at=1).replace('print("its own profiler", flush=True)', "import os; os.abort()")
    _, report = timed(runner.write(source))
    assert report["profile"] is None and "killed before the window closed" in report["not_checked"][0]


def test_only_calls_that_are_not_timed_are_muted(timed, mock):
    done, _ = timed(mock / "app", "launch-bound", 3, MOCK_TELLS_MUTED="1")
    muted = {line.split()[1] for line in done.stdout.splitlines() if line.startswith("muted")}
    assert muted == {"cuCtxGetCurrent"}
