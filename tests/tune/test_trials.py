"""What one trial times, and at which lines its candidates are."""

import sys

import pytest

from gpuwhy.format.settings import Settings
from gpuwhy.launch.tuning.running import Runner
from gpuwhy.rules.tuning.candidates import candidates

TWO_OF_EACH = """
import time
class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 64
    def __getitem__(self, index):
        time.sleep(0.002)
        return torch.ones(4)
small, large = nn.Linear(4, 4), nn.Linear(4, 64)
with torch.no_grad():
    for _ in range(4000):
        small(torch.ones(4))
unused = torch.utils.data.DataLoader(Slow())
source = torch.utils.data.DataLoader(Slow())  # workers
target = torch.utils.data.DataLoader(list(torch.ones(64, 4)))  # workers
first = torch.optim.Adam(small.parameters())  # fused-optimizer
second = torch.optim.Adam(large.parameters())  # fused-optimizer
for step, (x, y) in enumerate(zip(source, target)):
    hidden = small(x)  # autocast compile
    large(hidden + y).sum().backward()  # autocast compile
    if step % 2:
        first.step(), second.step()
"""
LOOP = """
import copy
model = nn.Linear(4, 1)
optimizer = torch.optim.Adam(model.parameters())
{before}
for step in range(12):
    model(torch.ones(4)).sum().backward()
    optimizer.step()
    {inside}
"""


def trial(script, **settings):
    return Runner([sys.executable, str(script)], False, False).run(Settings(command="tune", **settings), 120)


def test_the_candidates_have_every_line_of_training_and_none_of_an_evaluation_before(runner):
    script = runner.write(TWO_OF_EACH)
    plain, lines = trial(script), list(enumerate(script.read_text().splitlines(), 1))
    found = {one.name: {place["site"]["line"] for place in one.places} for one in candidates(plain)}
    assert found == {name: {number for number, line in lines if name in line.partition("#")[2]} for name in found}
    assert plain.trains and len(plain.seconds) == 31 and {"workers", "autocast", "fused-optimizer"} <= set(found)
    assert plain.survey["models"][0]["name"] == "large" and plain.survey["loaders"][0]["wait"] >= 0.004
    assert len(trial(script, steps=20, trains=True).values) == 40


@pytest.mark.parametrize("is_resumed", [False, True])
def test_an_optimizer_with_a_loaded_state_cannot_be_fused(runner, is_resumed):
    load = """state = {0: {"step": 1, "exp_avg": torch.ones(1, 4), "exp_avg_sq": torch.ones(1, 4)}}
optimizer.load_state_dict({**optimizer.state_dict(), "state": state})"""
    plain = trial(runner.write(LOOP.format(before=load * is_resumed, inside="")))
    assert ("fused-optimizer" in [one.name for one in candidates(plain)]) != is_resumed


def test_a_changed_model_can_be_saved_and_copied(runner):
    inside = "torch.save(model, __file__ + '.pt'); twin = copy.deepcopy(model); assert twin.forward.__self__ is twin"
    assert trial(runner.write(LOOP.format(before="", inside=inside)), changes=("autocast",)).problem is None
