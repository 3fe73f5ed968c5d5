"""A healthy program behaves under gpuwhy as it does unwatched."""

import os
import signal
import subprocess
import sys
import time

import pytest
from harness import AWAIT_A_SIGNAL, GPUWHY, environment_with
from torch_features import FEATURES

STATE = """
    import json, os, signal, sys
    print(sys.argv, sys.path, __name__, __file__, sys.flags, sys.excepthook is sys.__excepthook__, sys.stdin.read())
    print([str(signal.getsignal(n)) for n in signal.Signals], signal.pthread_sigmask(signal.SIG_BLOCK, []))
    print(sorted(os.listdir("/proc/self/fd")), getattr(sys.modules.get("sitecustomize"), "OWN", None))
    sys.exit(7)
    """


def program_output(stderr):
    return stderr.partition("gpuwhy: no fault found")[0]


@pytest.mark.parametrize("own_hook", [False, True])
@pytest.mark.parametrize("form", [["program.py"], ["-m", "program"]])
def test_the_interpreter_starts_the_same(runner, form, own_hook):
    runner.write(STATE, prelude="")
    (runner.directory / "site").mkdir()
    runner.write("OWN = 'their hook'", "site/sitecustomize.py", prelude="")
    options = {
        "input": "typed",
        "env": environment_with(**{"PYTHONPATH": os.pathsep.join(["site", *sys.path])} if own_hook else {}),
    }
    words = [*form, "--deep", "-o", "a b", "--", "--help"]
    plain = subprocess.run([sys.executable, *words], cwd=runner.directory, capture_output=True, text=True, **options)
    watched = runner.command("run", *words, **options)
    assert (watched.stdout, watched.returncode) == (plain.stdout, 7)
    assert ("their hook" in plain.stdout) == own_hook


@pytest.mark.parametrize("flags", [(), ("--deep",)])
def test_output_warnings_tracebacks_and_random_numbers_are_the_same(runner, flags):
    plain, watched = runner.plain(FEATURES), runner.run(FEATURES, *flags)
    watched.assert_quiet()
    assert watched.stdout == plain.stdout
    assert program_output(watched.stderr) == plain.stderr


def test_a_warning_from_native_code_names_each_of_the_programs_lines_and_obeys_its_filters(runner):
    source = """
        import numpy as np, sys, warnings
        torch.set_warn_always(True)
        frozen = np.ones(2, np.float32)
        frozen.flags.writeable = False
        for _ in range(2):
            torch.Tensor(frozen)
            torch.Tensor(frozen)
            torch.mul(torch.ones(2), 2, out=torch.ones(3))
        with warnings.catch_warnings(record=True) as seen:
            for action in ("ignore", "always", "error"):
                warnings.filterwarnings(action, module="__main__")
                try:
                    torch.Tensor(frozen)
                except UserWarning:
                    print(action, [(one.filename == __file__, one.lineno) for one in seen])
        warnings.showwarning = lambda *_: print(sys._getframe(2).f_code.co_name)
        warnings.warn("as loguru counts frames")
        """
    plain, watched = runner.plain(source), runner.run(source)
    assert plain.stderr.count("UserWarning") == 3 and plain.stdout.count("True") == 1
    assert (watched.stdout, program_output(watched.stderr)) == (plain.stdout, plain.stderr)


@pytest.mark.parametrize("settings", [{}, {"deep_from": 0}, {"command": "record"}, {"command": "profile"}], ids=str)
def test_no_thread_reads_the_gradients_of_another(runner, settings):
    """torch lets other threads run in the middle of `weight.grad = None`, and one that reads it then crashes."""
    source = """
        import threading
        readers, turns = set(), threading.Barrier(2)
        class Spied(nn.Parameter):
            def __getattribute__(self, name):
                if name == "grad":
                    readers.add((self.owner, threading.current_thread().name))
                return super().__getattribute__(name)
        def work(model, optimizer, scaler):
            for step in range(20):
                turns.wait()
                optimizer.zero_grad()
                scaler.scale(model(randn(4, 2)).sum() * (math.inf if step == 9 else 1)).backward()
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                scaler.step(optimizer), scaler.update()
            turns.wait()
        threads = []
        for name in "ab":
            model = nn.Linear(2, 1, device=device)
            model.weight = Spied(model.weight.detach())
            model.weight.owner = name
            given = model, torch.optim.SGD(model.parameters(), 0.01), torch.amp.GradScaler(device)
            threads.append(threading.Thread(target=work, args=given, name=name))
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        print(sorted(readers))
        """
    assert runner.forked(source, **settings).stdout == "[('a', 'a'), ('b', 'b')]\n"


def test_export_and_control_flow_operators_keep_working(runner):
    source = """
        model, x = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 2)), torch.tensor([1, 2])
        print(torch.export.export(model, (x,)).module()(x).sum().item())
        print(torch.cond(x.sum() > 0, torch.sin, torch.cos, (x.float(),)))
        """
    result = runner.run(source)
    result.assert_quiet()
    assert result.stdout == runner.plain(source).stdout


CHILDREN = """
    def work(rank=0):
        model = nn.Linear(4, 1)
        train(model, lambda step: (model(torch.randn(8, 4)) / torch.tensor(step - {bad})).mean())  # <-
    if __name__ == "__main__":
        data = torch.utils.data.TensorDataset(torch.arange(8.0))
        loader = torch.utils.data.DataLoader(data, 4, num_workers=1, multiprocessing_context="{method}")
        print([batch[0].tolist() for batch in loader])
        child = torch.multiprocessing.get_context("{method}").Process(target=work)
        child.start()
        child.join()
    """


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_keep_working_and_children_are_watched(runner, method):
    result = runner.run(CHILDREN.format(method=method, bad=5.0))
    result.only(op="aten.div", step=5)
    assert result.stdout.startswith("[[0.0, 1.0, 2.0, 3.0], [4.0, 5.0, 6.0, 7.0]]")


COUNTS_SIGNALS = """
    import signal, time
    received = []
    signal.signal(signal.{name}, lambda *_: received.append(1))
    print("ready", flush=True)
    while not received:
        time.sleep(0.01)
    time.sleep(1)
    print(len(received))
    """


def start(runner, source):
    script = runner.write(source, prelude="")
    process = subprocess.Popen(
        [*GPUWHY, "run", "-o", "record", script],
        cwd=runner.directory,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    assert process.stdout.readline() == "ready\n"
    return process


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to gpuwhy", "to the group"])
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGUSR1"])
def test_a_signal_reaches_the_program_exactly_once(runner, name, send):
    process = start(runner, COUNTS_SIGNALS.format(name=name))
    send(process.pid, getattr(signal, name))
    assert (process.communicate(timeout=60)[0], process.returncode) == ("1\n", 0)


def test_an_uncaught_interrupt_ends_gpuwhy_by_that_signal(runner):
    process = start(runner, "import time\nprint('ready', flush=True)\n" + AWAIT_A_SIGNAL)
    os.killpg(process.pid, signal.SIGINT)
    process.communicate(timeout=60)
    assert process.returncode == -signal.SIGINT


def test_a_finding_shows_while_the_program_runs_and_outlives_a_kill(runner):
    source = "import time, torch\ntorch.zeros(1).div(0).item()\nprint('ready', flush=True)\ntime.sleep(120)"
    process = start(runner, source)
    assert any("error[nonfinite]" in line for line in iter(process.stderr.readline, ""))
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    time.sleep(0.1)
    done = runner.command("report", "record")
    assert done.returncode == 1 and "program.py:2" in done.stdout and "gpuwhy was killed" in done.stdout


def test_a_probe_that_fails_switches_off_and_says_so(runner):
    source = """
        from gpuwhy.probes.checks.nonfinite.tape import Tape
        Tape.add = None
        model = nn.Linear(4, 1).to(device)
        train(model, lambda step: model(randn(8, 4)).mean())
        """
    result = runner.forked(source, probes_may_fail=True)
    assert (result.status, result.stdout) == (0, runner.forked(source, watched=False).stdout)
    assert "A probe failed" in result.not_checked
