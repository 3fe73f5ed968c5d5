import json
from unittest import mock

import pytest

from gpuwhy.analysis import time_account
from gpuwhy.rules import waste

LOOP = """
import time
class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 40
    def __getitem__(self, index):
        time.sleep({fetch})
        return torch.full((4,), index / 40)
class Heavy:
    def __reduce__(self):
        time.sleep({save})
        return int, ()
model = nn.Linear(4, 1).to(device)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step, x in enumerate(torch.utils.data.DataLoader(Slow())):{fetch_mark}
    optimizer.zero_grad()
    model(x.to(device)).square().mean().backward()
    optimizer.step()
    if step % 10 == 9:
        torch.save([model.state_dict(), Heavy()], "model.pt"){save_mark}
with torch.no_grad():
    for _ in range(10):
        model(randn(2, 4))
        time.sleep(0.05)
"""


def loop(fetch=0, save=0):
    return LOOP.format(fetch=fetch, save=save, fetch_mark="  # <-" * bool(fetch), save_mark="  # <-" * bool(save))


@pytest.mark.parametrize(
    ("kind", "part", "waits"),
    [("checkpoint-bound", "saving", {"save": 1}), ("input-bound", "waiting for data", {"fetch": 0.1})],
)
def test_waste_is_a_part_of_the_whole_and_a_finding(runner, kind, part, waits):
    result = runner.run(loop(**waits))
    parts, ending = result.report["time"], json.loads((runner.directory / "gpuwhy-out" / "exit.json").read_text())
    assert sum(parts.values()) == pytest.approx(ending["seconds"], rel=0.02)
    assert parts[part] >= 3.9 and parts["evaluation"] >= 0.45 and f"+ {part} " in result.stderr
    assert result.only(kind=kind)["evidence"]["seconds"] >= 3 and result.status == 0


def test_a_thread_that_trains_later_is_no_start_up(runner):
    source = """
    import threading, time
    def trial(pause):
        model = nn.Linear(4, 1).to(device)
        train(model, lambda step: time.sleep(pause) or model(randn(2, 4)).sum(), 5)
    for pause in (0.1, 0.1, 0.4):
        (thread := threading.Thread(target=trial, args=[pause])).start(), thread.join()
    """
    parts = runner.run(source).report["time"]
    assert parts["other threads"] >= 0.8 and parts["training"] >= 1.5


def test_what_comes_before_and_after_training_is_neither_evaluation_nor_training(runner):
    parts = runner.run("""
    import time
    model = nn.Linear(4, 1).to(device)
    print(model(randn(2, 4)).shape)
    time.sleep(1)
    train(model, lambda step: model(randn(2, 4)).sum())
    time.sleep(3)
    """).report["time"]
    assert "evaluation" not in parts and parts["exit"] >= 3


def test_short_waits_and_a_single_long_one_are_no_finding(runner):
    result = runner.run(loop().replace("time.sleep(0)", "time.sleep(3.5 * (index == 30))", 1))
    result.assert_quiet()
    assert {"start-up", "training", "saving"} <= set(result.report["time"])


def test_saving_without_training_is_no_checkpoint():
    pause = {"seconds": 9.0, "longest": 1.0, "count": 9, "site": None}
    for part, kinds in (("training", ["checkpoint-bound"]), ("evaluation", [])):
        event = {"parts": {part: 1.0, "saving": 9.0}, "pauses": {"saving": pause}, "time": 0}
        with mock.patch.multiple(time_account, busiest=lambda _, e=event: e, parts_of=lambda _, e=event: e["parts"]):
            assert [finding.kind for finding in waste.findings(None)] == kinds
