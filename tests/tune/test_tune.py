import json
import os
import signal
import subprocess
import sys
import tempfile

import pytest
from harness import GPUWHY

from gpuwhy.launch.tuning.running import Runner

# Its loader sleeps, so workers help on any machine.
SLOW = """
import os, sys, time
class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 4096
    def __getitem__(self, index):
        time.sleep(0.02)
        return torch.full((4,), index / 4096)
model = nn.Linear(4, 1).to(device)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for file in sys.argv[1:]:
    torch.save(model.state_dict(), file)
    open(file + ".log", "w").write("new")
api_key = "hunter2hunter2"
for x in torch.utils.data.DataLoader(Slow(), 4):
    optimizer.zero_grad()
    model(x.to(device)).square().mean().backward()
    optimizer.step()
"""


@pytest.fixture
def sandbox():
    if obstacle := Runner(["true"], False).obstacle():
        pytest.skip(f"no sandbox here: {obstacle}")


def test_it_finds_the_edit_and_the_checkpoints_survive(runner, sandbox, tmp_path_factory):
    script, outside = runner.write(SLOW), tmp_path_factory.mktemp("outside") / "best.pt"
    files, source = [runner.directory / "last.pt", outside], script.read_text()
    for file in files:
        file.write_text("precious")
    done = runner.command("tune", "--only", "workers", "--json", "r.json", "-o", "kept", script, "last.pt", outside)
    tuning = json.loads((runner.directory / "r.json").read_text())["tuning"]
    assert "several times" in done.stderr.splitlines()[0] and done.returncode == 0
    assert [change["name"] for change in tuning["changes"]] == ["workers"] and "num_workers=" in tuning["diff"]
    assert [file.read_text() for file in files] == ["precious"] * 2 and script.read_text() == source
    assert not list(runner.directory.glob("*.log")) and list(outside.parent.iterdir()) == [outside]
    assert "num_workers=" in runner.command("report", "kept", "--json", "again.json").stdout
    assert json.loads((runner.directory / "again.json").read_text())["tuning"] == tuning
    for form in ("markdown", "html"):
        shared = runner.command("report", "kept", "--format", form).stdout
        assert "workers makes a step" in shared and "+++" not in shared
    assert "hunter2hunter2" not in (runner.directory / "kept" / "tuning.diff").read_text()


def test_a_file_in_shared_memory_is_read_and_survives(runner, sandbox):
    with tempfile.NamedTemporaryFile("w+", dir="/dev/shm") as file:
        print("precious", file=file, flush=True)
        done = runner.command("tune", "sh", "-c", f"cat {file.name}; echo new > {file.name} && exit 3")
        file.seek(0)
        assert "status 3: precious" in done.stderr and file.read() == "precious\n"


def test_ctrl_c_reports_what_is_known(runner, sandbox):
    words = [*GPUWHY, "tune", "--json", "r.json", runner.write(SLOW)]
    process = subprocess.Popen(words, cwd=runner.directory, stderr=subprocess.PIPE, text=True, start_new_session=True)
    next(line for line in process.stderr if "trial 2" in line)
    os.killpg(process.pid, signal.SIGINT)
    said = process.communicate(timeout=60)[1]
    assert "no gain found: a step takes" in said and "workers:" in said and "Traceback" not in said


def test_a_program_that_fails_is_a_clear_error(runner, sandbox):
    done = runner.command("tune", runner.write("raise ValueError('no data')", prelude=""))
    assert done.returncode == 2 and "could not be timed" in done.stderr and "no data" in done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("names", ["no-data-parallel pinning", "tf32 cudnn-benchmark", "compile", "cuda-graphs"])
def test_each_change_runs_on_a_gpu_and_leaves_the_losses(runner, sandbox, names):
    source = f"""
        layers = [layer for _ in range(12) for layer in (nn.Conv2d(8, 8, 3, padding=1), nn.Tanh())]
        model = nn.Sequential(*layers).to(device)
        if {"parallel" in names}:
            model = nn.DataParallel(model, device_ids=[0, 0])
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for images in torch.utils.data.DataLoader(torch.randn(320, 8, 8, 8), 4):
            result = model(images.to(device))
            optimizer.zero_grad()
            (result - 1).square().mean().backward()
            optimizer.step()
        """
    script = runner.write(source)
    done = runner.command("tune", "--json", "r.json", *(f"--only={name}" for name in names.split()), script.name)
    tuning = json.loads((runner.directory / "r.json").read_text())["tuning"]
    moved = {one["name"]: one["difference"] for one in tuning["changes"] + tuning["rejected"]}
    assert moved.keys() == set(names.split()) and None not in moved.values() and max(moved.values()) < 0.02, done.stderr
    subprocess.run(["patch", script], input=tuning["diff"] or "", text=True, check=True)
    subprocess.run([sys.executable, script], check=True)
