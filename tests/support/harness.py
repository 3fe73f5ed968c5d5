"""Runs small programs under gpuwhy. They use the GPU where there is one."""

import dataclasses
import functools
import itertools
import json
import os
import select
import signal
import subprocess
import sys
import tarfile
import textwrap
from pathlib import Path

import pytest

from gpuwhy.format.settings import RECORD_VARIABLE, SETTINGS_VARIABLE, Settings
from gpuwhy.record import folder
from gpuwhy.record.reader import open_record
from gpuwhy.render import json_report
from gpuwhy.render.reproducer import save_reproducers
from gpuwhy.rules import diagnose

ROOT = Path(__file__).parents[2]
GPUWHY = [sys.executable, "-m", "gpuwhy"]
FORK_SERVER_SECONDS = 240  # Longer than its own limit on a program, which shows where that hangs.
# To plant a faulty kernel, and for FSDP2 on a CPU.
OTHER_TORCH_LACKS = (
    "has no attribute 'get_kernel'",
    "'Stream' object has no attribute 'record_event'",
    "module 'torch.jit' has no attribute",
)
BLAMED = "# <-"
# Python handles a signal that comes just before a sleep only after that sleep.
AWAIT_A_SIGNAL = "for _ in range(1200): time.sleep(0.05)"
PRELUDE = """\
import math
import torch
from torch import nn
from torch.nn import functional as F
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
def randn(*shape):
    return torch.randn(*shape).to(device)
def train(model, loss_of, steps=8, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.01)
    for step in range(steps):
        loss = loss_of(step)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"{loss.item():.3f}")
"""


@dataclasses.dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    report: dict
    source: str = ""

    @property
    def findings(self):
        return self.report["findings"]

    @property
    def not_checked(self):
        return "\n".join(self.report["not_checked"])

    def only(self, **expected):
        """The one finding, which must have these fields and blame the line marked in the source."""
        assert len(self.findings) == 1, ([(f["title"], f["explanation"]) for f in self.findings], self.stderr[-1500:])
        finding = self.findings[0]
        assert {name: finding[name] for name in expected} == expected, (finding["title"], finding["explanation"])
        marked = [number for number, line in enumerate(self.source.splitlines(), 1) if line.endswith(BLAMED)]
        assert not marked or finding["location"]["line"] in marked, (finding["title"], finding["location"])
        assert finding["fixes"]
        return finding

    def assert_quiet(self):
        assert (self.status, self.findings) == (0, []), (
            [(f["title"], f["explanation"]) for f in self.findings],
            self.stderr[-1500:],
        )


def tested_fixes(finding):
    return " | ".join(fix["text"] for fix in finding["fixes"] if fix["tested"])


tested_fixes.__test__ = False


@functools.cache
def _fork_server():
    script = Path(__file__).with_name("fork_server.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, script], start_new_session=True, **pipes)


class Runner:
    def __init__(self, directory):
        self.directory = directory
        self._numbers = itertools.count()

    def write(self, source, name="program.py", prelude=PRELUDE):
        path = self.directory / name
        path.write_text(prelude + textwrap.dedent(source))
        return path

    def command(self, *words, **options):
        """The real command line."""
        words = [*GPUWHY, *map(str, words)]
        options = {"capture_output": True, "text": True, "timeout": 600, **options}
        return subprocess.run(words, cwd=self.directory, **options)

    def run(self, source, *flags, launcher=(), prelude=PRELUDE, **options):
        """`gpuwhy run`, from start to end."""
        script = self.write(source, prelude=prelude)
        done = self.command("run", "--json", "report.json", *flags, *launcher, script, **options)
        report = json.loads((self.directory / "report.json").read_text())
        return _checked(Result(done.returncode, done.stdout, done.stderr, report, script.read_text()))

    def plain(self, source, prelude=PRELUDE, **options):
        script = self.write(source, prelude=prelude)
        return subprocess.run([sys.executable, script], cwd=self.directory, capture_output=True, text=True, **options)

    def forked(self, source, watched=True, probes_may_fail=False, **settings):
        """The same probes, record and rules, without the launcher and the wait for `import torch`."""
        script, chosen = self.write(source), Settings(**settings)
        manifest = {"command": chosen.command, "program": [script.name], "directory": str(self.directory)}
        place = self.directory / f"record-{next(self._numbers)}"
        record = folder.create(place, {**manifest, "settings": dataclasses.asdict(chosen)})
        environment = {RECORD_VARIABLE: str(record), SETTINGS_VARIABLE: chosen.encode(), "GPUWHY_DEBUG": "1"}
        request = {
            "directory": str(self.directory),
            "script": str(script),
            "environment": environment if watched else {},
        }
        server = _fork_server()
        print(json.dumps(request), file=server.stdin, flush=True)
        if not select.select([server.stdout], [], [], FORK_SERVER_SECONDS)[0]:
            os.killpg(server.pid, signal.SIGKILL)
            _fork_server.cache_clear()
            raise TimeoutError(f"no answer from the fork server in {FORK_SERVER_SECONDS} s")
        status = int(server.stdout.readline())
        folder.write_json(record / folder.EXIT, {"status": status})
        report = diagnose(open_record(record))
        save_reproducers(report.findings)
        streams = [(self.directory / name).read_text() for name in ("stdout", "stderr")]
        assert "Timeout (0:" not in streams[1], streams[1][-5000:]
        result = Result(status, *streams, json.loads(json_report.render(report)), script.read_text())
        return result if probes_may_fail else _checked(result)


def _checked(result):
    if lack := next((words for words in OTHER_TORCH_LACKS if words in result.stderr), None):
        pytest.skip(f"the program itself needs another torch: {lack}")
    assert "A probe failed" not in result.not_checked and "bug in gpuwhy" not in result.not_checked, (
        result.not_checked + result.stderr[-3000:]
    )
    return result


def environment_with(**variables):
    return {**os.environ, **variables}


def unpacked(name, folder):
    """A record from the fixtures, such as profiles/busy."""
    target = folder / Path(name).name
    target.mkdir()
    with tarfile.open(ROOT / "tests" / "fixtures" / f"{name}.tar.xz") as archive:
        for member in archive:
            (target / member.name).write_bytes(archive.extractfile(member).read())
    return target
