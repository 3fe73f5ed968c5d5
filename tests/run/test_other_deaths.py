"""`run` reads the last words of a program that no probe explains, and its record carries the inventory."""

import json
import subprocess

import pytest

from gpuwhy.record import folder
from gpuwhy.record.reader import open_record
from gpuwhy.rules import diagnose

KERNEL_IMAGE = "CUDA error: no kernel image is available for execution on the device"


def test_an_exception_is_read_as_a_log_is(runner):
    source = """
        layer = nn.Linear(4, 4).to(device)
        layer(randn(2, 4).double())  # <-
    """
    finding = runner.forked(source).only(kind="dtype-mismatch", severity="error")
    assert "layer(" in finding["location"]["source"] and "log line" not in str(finding["explanation"])


def test_another_error_is_named_and_left_unexplained(runner):
    result = runner.forked("{}['missing']  # <-")
    assert "KeyError: 'missing'" in result.only(kind="other-error")["title"]
    assert result.report["verdict"] == "unexplained"


def test_a_caught_error_is_no_fault(runner):
    source = f"try:\n    raise RuntimeError({KERNEL_IMAGE!r})\nexcept RuntimeError as error:\n    print(error)"
    result = runner.forked(source)
    assert (result.findings, result.report["verdict"]) == ([], "no-fault-found")


def run_shell(runner, script, **streams):
    runner.command("run", "--json", "report.json", "sh", "-c", script, capture_output=False, **streams)
    return json.loads((runner.directory / "report.json").read_text())


@pytest.mark.parametrize(("status", "kinds"), [(1, ["no-kernel-image"]), (0, [])])
def test_what_any_program_wrote_to_a_file_is_read(runner, status, kinds):
    log = runner.directory / "job.log"
    log.write_text("an earlier job: CUDA out of memory.\n")
    with log.open("a") as file:
        report = run_shell(runner, f"echo '{KERNEL_IMAGE}' >&2; exit {status}", stderr=file)
    assert [finding["kind"] for finding in report["findings"]] == kinds


def test_what_went_into_a_pipe_is_not_checked(runner):
    report = run_shell(runner, f"echo '{KERNEL_IMAGE}' >&2; exit 1", stderr=subprocess.PIPE)
    assert report["findings"] == [] and any("own messages" in spot for spot in report["not_checked"])


def xid(number):
    return {"xids": [{"xid": number, "text": f"NVRM: Xid (PCI:0000:01:00): {number}, pid=1"}]}


@pytest.mark.parametrize(
    ("ending", "kinds"),
    [
        ({"status": -9, "kills_for_memory": 1}, ["host-out-of-memory"]),
        ({"status": -9, "kills_for_memory": 0}, []),
        ({"status": 1, **xid(79)}, ["hardware-fault"]),
        ({"status": 1, **xid(31)}, []),  # On a shared host, it may be another program's.
    ],
)
def test_what_the_kernel_saw(tmp_path, ending, kinds):
    record = folder.create(tmp_path / "record", {"command": "run", "program": ["app"], "directory": "/"})
    folder.write_json(record / folder.EXIT, ending)
    assert [finding.kind for finding in diagnose(open_record(record)).findings] == kinds


def test_a_record_carries_the_inventory(runner):
    result = runner.run("torch.backends.cuda.matmul.allow_tf32 = True; print(torch.__version__)")
    inventory = result.report["inventory"]
    assert inventory["software"]["torch"]["version"] == result.stdout.strip()
    assert inventory["software"]["flags"]["tf32_matmul"] and inventory["host"]["cpus"] and "gpus" in inventory["nvml"]


def test_importing_pytest_hides_no_crash(runner):
    runner.forked("import pytest\nnn.Embedding(2, 2)(torch.tensor([2]))  # <-").only(op="aten.embedding")


BUSY_GPU = """
    from unittest.mock import Mock
    from gpuwhy.probes.core import internals, session
    model = nn.Linear(4, 1)
    train(model, lambda step: model(torch.ones(4)).sum(), 3)
    session.DEVICE_WAIT_SECONDS, session.torch = 0.1, Mock(wraps=torch)
    session.internals = Mock(wraps=internals, devices_in_use=lambda: [0], BACKEND_SWITCHES={})
    session.software = Mock(precision_flags=lambda _: {})
    wait = lambda: print("waits") or Mock(query=lambda: not is_stuck)
    session.torch.cuda.current_stream = lambda _: Mock(query=lambda: False, record_event=wait)
    """


@pytest.mark.parametrize("command", ["run", "record", "profile"])
@pytest.mark.parametrize("is_stuck", [False, True])
def test_the_final_checks_need_a_gpu_that_has_finished(runner, command, is_stuck):
    result = runner.forked(BUSY_GPU + f"is_stuck = {is_stuck}", command=command)
    assert ("GPU was still busy" in result.not_checked) == is_stuck
    assert result.report["verdict"] == ("inconclusive" if is_stuck else "no-fault-found")


def test_a_crash_waits_only_once_for_a_stuck_gpu(runner):
    assert runner.forked(BUSY_GPU + "is_stuck = True; {}['key']").stdout.count("waits") == 1


@pytest.mark.gpu
@pytest.mark.parametrize(("command", "ending"), [("run", "pass"), ("run", "{}['key']"), ("record", "pass")])
def test_a_kernel_that_never_ends_does_not_hold_up_the_exit(runner, command, ending):
    source = f"""
        from gpuwhy.probes.core import session
        session.DEVICE_WAIT_SECONDS = 0.5
        model = nn.Linear(4, 1).cuda()
        train(model, lambda step: model(randn(4)).sum())
        torch.cuda._sleep(400_000_000_000)
        {ending}
        """
    assert runner.forked(source, command=command).status == (ending != "pass")


def test_a_program_on_a_device_that_is_not_watched_is_not_cleared(runner):
    source = "import torch._lazy.ts_backend as lazy\nlazy.init()\nprint(torch.ones(2).to('lazy').sin().cpu())"
    result = runner.forked(source)
    assert result.report["verdict"] == "inconclusive" and "lazy" in result.not_checked
