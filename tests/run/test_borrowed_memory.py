"""The program may free, close or resize whatever it no longer uses."""

import mmap
import platform

import numpy as np
import pytest
import torch

from gpuwhy.probes.checks.nonfinite import held_inputs
from gpuwhy.probes.core import borrowed, tensors

LARGE = 2 * held_inputs.MAX_COPIED_BYTES


def test_which_memory_is_borrowed():
    own = [torch.ones(4), torch.ones(1 << 20).share_memory_(), torch.from_numpy(np.ones(1 << 20))]
    lent = [
        torch.from_numpy(np.ones(4)),
        torch.frombuffer(bytearray(4), dtype=torch.uint8),
        own[0].clone().share_memory_(),
    ]
    assert [borrowed.is_borrowed(one) for one in own + lent] == [False] * 3 + [True] * 3


def test_a_tensor_whose_buffer_is_closed_has_no_memory():
    with mmap.mmap(-1, LARGE) as buffer:
        tensor = torch.frombuffer(buffer, dtype=torch.float32)
        was_readable = tensors.has_memory(tensor)
    is_readable = tensors.has_memory(tensor)
    del tensor  # A failure would print it.
    assert was_readable and not is_readable


@pytest.mark.parametrize("rows", [8, LARGE // 16])
def test_a_late_nan_keeps_its_origin_when_its_array_is_gone(runner, rows):
    source = f"""
        import numpy as np
        smaller = lambda image: image.resize((2, 2))
        class Net(nn.Linear):
            def forward(self, x):
                return super().forward(x.sqrt())  # <-
        model = Net(4, 1).to(device)
        batch = lambda step: torch.from_numpy(np.full(({rows}, 4), 19.5 - step, np.float32)).to(device)
        train(model, lambda step: model(batch(step)).mean(), 22)
        """
    runner.forked(source).only(op="aten.sqrt", step=20)


@pytest.mark.parametrize("rows", [8, 1 << 17])
def test_a_late_nan_keeps_its_origin_when_its_loaded_batch_is_gone(runner, rows):
    source = f"""
        class Net(nn.Linear):
            def forward(self, x):
                return super().forward(x.sqrt())  # <-
        def loss_of(step):
            torch.save(torch.full(({rows}, 4), 5.5 - step), "batch.pt")
            return model(torch.load("batch.pt").to(device) / 2).mean()
        train(model := Net(4, 1).to(device), loss_of)
        """
    runner.forked(source).only(op="aten.sqrt", step=6)


@pytest.mark.parametrize("rows", [8, 1 << 16, LARGE // 16])
@pytest.mark.parametrize("given", ["rows", "rows[1:]", "torch.from_numpy(rows)"])
def test_an_array_may_be_resized_between_calls(runner, rows, given):
    (runner.directory / "store.py").write_text("def grow(held):\n    held[0].resize((len(held[0]) + 1, 4))\n")
    source = f"""
        import numpy as np, sys
        sys.path.insert(0, ".")
        import store
        class Net(nn.Linear):
            forward = lambda self, x: F.linear(torch.as_tensor(x), self.weight)
        model, held = Net(4, 1).requires_grad_(False), [np.ones(({rows}, 4), np.float32)]
        for _ in range(12):
            model((lambda rows: {given})(held[0])).mean()
            store.grow(held)
        """
    runner.forked(source).assert_quiet()


def test_a_dataset_ends_with_the_programs_last_use_of_it(runner):
    source = """
        import weakref
        model, dataset = nn.Linear(4, 1), torch.utils.data.TensorDataset(torch.randn(12, 4))
        weakref.finalize(dataset, print, "freed")
        batches = iter(torch.utils.data.DataLoader(dataset, 4, shuffle=True))
        train(model, lambda step: model(*next(batches)).mean(), 3)
        del dataset, batches
        print("dropped")
        """
    assert runner.forked(source).stdout.endswith("freed\ndropped\n")


def test_a_compiled_graphs_input_may_be_closed_before_the_step_ends(runner):
    source = """
        import mmap, numpy as np
        from gpuwhy.probes.checks.audit.compiled import graphs
        graphs.MAX_COPIED_BYTES = 0
        weight = torch.ones(4, requires_grad=True)
        with mmap.mmap(-1, 64) as buffer:
            total = torch.compile(torch.add)(weight, torch.from_numpy(np.frombuffer(buffer, np.float32, 4)))
        total.sum().backward()
        """
    result = runner.forked(source)
    result.assert_quiet()
    assert "1 of 1 compiled graph" in result.not_checked


@pytest.mark.parametrize("rows", [8, 1 << 17])
def test_a_long_tape_keeps_few_of_the_workers_descriptors(runner, rows):
    source = f"""
        import os
        class Rows(torch.utils.data.Dataset):
            __len__, __getitem__ = lambda _: 200, lambda _, index: torch.ones({rows}, 4)
        total, most = 0, 0
        for batch in torch.utils.data.DataLoader(Rows(), num_workers=1):
            total, most = total + batch.sum(), max(most, len(os.listdir("/proc/self/fd")))
        print(most)
        """
    assert int(runner.forked(source).stdout) < int(runner.forked(source, watched=False).stdout) + 64


def test_weights_whose_file_is_cut_short_are_not_read(runner):
    source = """
        model = nn.Linear(256, 256)
        torch.save(model.state_dict(), "weights.pt")
        model.load_state_dict(torch.load("weights.pt", mmap=True), assign=True)
        model(torch.ones(256))
        torch.save({}, "weights.pt")
        """
    if tuple(map(int, platform.release().split(".")[:2])) < (5, 14):
        pytest.skip("an older kernel cannot tell")
    runner.forked(source).assert_quiet()


@pytest.mark.parametrize(
    "use",
    [
        "table = nn.Embedding.from_pretrained(torch.ones(1 << 20, 64, dtype=torch.float16)); table(torch.tensor(1))",
        "table = nn.Embedding.from_pretrained(torch.ones(1 << 20, 64, dtype=torch.bfloat16), False, sparse=True)\n"
        "train(table, lambda _: table(torch.tensor([1])).float().sum(), 3)",
        "windows = torch.ones(1 << 16).unfold(0, 1 << 10, 1)\n"
        "for batch in torch.utils.data.DataLoader([windows], None): model(batch[:1, :4])",
        "import numpy as np\nclass Net(nn.Linear): forward = lambda self, frame: self.weight * frame.mean().item()\n"
        "from gpuwhy.probes.checks.nonfinite import held_inputs; held_inputs.MAX_HOST_BYTES = 32 << 20\n"
        "train(model, lambda _: model(torch.ones(4)).sum(), 1)\n"
        "net = Net(1, 1)\nfor _ in range(64): net(np.ones(1 << 19))",
    ],
    ids=["float16", "bfloat16", "sliding windows", "arrays as arguments"],
)
def test_no_check_copies_or_keeps_what_is_large(runner, use):
    source = f"model = nn.Linear(4, 1)\n{use}\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    plain, watched = (int(runner.forked(source, watched=is_on).stdout.split()[-1]) for is_on in (False, True))
    assert watched - plain < 150 << 10


def test_long_plain_data_is_not_walked():
    table = {word: [word, (1.0, "a")] for word in range(1000)} | {"late": torch.ones(1)}
    assert len(list(tensors.inside([table, [torch.ones(1)] * 1000]))) == 1001
    assert tensors.is_plain_data(table | {"last": 0})
