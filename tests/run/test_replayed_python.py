"""A late fault is explained by its operators while the job runs, or else by its Python once nothing can be changed."""

import os
import signal
import subprocess

import pytest
from harness import AWAIT_A_SIGNAL, GPUWHY

# With `branch`, the operator at fault runs in that one step only, so no other call can show it.
LATE = """
    import itertools, os, queue, socket, subprocess, sys, threading, time
    noise, log, waiting = itertools.count(), open("log.txt", "w"), queue.Queue()
    class Net(nn.Linear):
        def forward(self, x, step):
            {inside}
            y = super().forward(x)
            if {branch}:
                y = y * (x.abs().min() - 999 * (x.max() > 50)).sqrt()  # <-
            return y.mean()
    model = Net(4, 1).to(device)
    def loss_of(step):
        waiting.put(step)
        return model(randn(8, 4) + 99 * (step == {step}), torch.tensor(step))
    {loop}
    log.close()
    print(next(noise), waiting.qsize(), flush=True)
    """
ONCE = "x.max() > 50"


def late(inside="pass", branch="True", step=30, loop=None):
    return LATE.format(inside=inside, branch=branch, step=step, loop=loop or f"train(model, loss_of, {step + 5})")


def files_of(runner):
    return {path.name: path.read_text() for path in runner.directory.glob("*.txt")}


@pytest.mark.parametrize("inside", ["next(noise)", "log.write('step')", "waiting.get()"])
def test_operators_repeat_it_without_the_programs_python(runner, inside):
    plain, files = runner.forked(late(inside), watched=False), files_of(runner)
    result = runner.forked(late(inside))
    finding = result.only(op="aten.sqrt", cause="domain", step=30)
    assert (result.stdout, files_of(runner)) == (plain.stdout, files) and not finding["evidence"].get("replayed_python")


def test_a_branch_taken_once_is_explained_when_the_program_has_ended(runner):
    result = runner.forked(late("next(noise); print('forward')", ONCE))
    result.only(op="aten.sqrt", cause="domain", step=30)
    assert result.stdout == runner.forked(late("next(noise); print('forward')", ONCE), watched=False).stdout


@pytest.mark.parametrize(
    ("inside", "reason"),
    [
        ("print('step', file=open('more.txt', 'a'), flush=True)", "write a file"),
        ("os.write(1, b'step')", "write a file"),
        ("torch.save(1, 'state.pt')", "write a file"),
        ("step == 30 and subprocess.run('echo step >> more.txt', shell=True)", "start a process"),
        ("[end.close() for end in socket.socketpair()]", "use a socket"),
        ("waiting.get()", "block"),
    ],
)
def test_python_that_would_reach_outside_is_abandoned(runner, inside, reason):
    plain, files = runner.forked(late(inside, ONCE), watched=False), files_of(runner)
    (runner.directory / "more.txt").unlink(missing_ok=True)
    result = runner.forked(late(inside, ONCE))
    (finding,) = result.findings
    assert (result.stdout, files_of(runner)) == (plain.stdout, files)
    assert (finding["op"], finding["step"]) == (None, 30) and f"would {reason}" in " ".join(finding["explanation"])


@pytest.mark.parametrize(("branch", "is_live"), [("True", True), (ONCE, False)], ids=["at once", "after Ctrl-C"])
def test_a_fault_at_step_5000_of_a_job_that_runs_on(runner, branch, is_live):
    script = runner.write(late(branch=branch, step=5000) + AWAIT_A_SIGNAL)
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    process = subprocess.Popen([*GPUWHY, "run", script], cwd=runner.directory, **streams)
    try:
        live = next(line for line in process.stderr if "error[nonfinite]" in line)
        process.stdout.readline(), process.stdout.readline()
    finally:
        os.killpg(process.pid, signal.SIGINT)
    report = live + process.stderr.read()
    assert ("sqrt returned NaN" in live) == is_live
    assert "sqrt returned NaN" in report and "step 5000" in report
    # Where torch imports tabulate at exit, some Pythons forget the signal in a plain run too.
    interrupted = "import torch._dynamo\nraise KeyboardInterrupt"
    assert process.wait() == -signal.SIGINT or process.wait() == runner.plain(interrupted).returncode


@pytest.mark.parametrize("start", ["work()", "threading.Thread(target=work).start(); time.sleep(100)"])
def test_stop_ends_the_whole_program_from_any_thread(runner, start):
    source = late(branch=ONCE, loop=f"work = lambda: train(model, loss_of, 100_000); {start}")
    result = runner.run(source, "--stop")
    result.only(op="aten.sqrt", step=30)
    assert (result.status, result.stdout) == (1, "")


@pytest.mark.parametrize("rescue", [False, True])
def test_tensors_are_saved_only_when_asked(runner, rescue):
    runner.forked(late(), rescue=rescue).only(op="aten.sqrt")
    assert bool(list(runner.directory.glob("record-0/**/*.pt"))) == rescue
