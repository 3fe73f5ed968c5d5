"""The program may free, close or resize whatever it no longer uses."""

import mmap
import os

import numpy as np
import pytest
import torch

from gpuwhy.probes.core import borrowed, tensors

LARGE = 2 * borrowed.MAX_COPIED_BYTES
knows_the_heap = pytest.mark.skipif(not os.path.exists("/proc/self/pagemap"), reason="needs /proc/self/pagemap")


@knows_the_heap
def test_which_memory_is_borrowed():
    own = [torch.ones(4), torch.ones(4).share_memory_(), torch.from_numpy(np.ones(LARGE, np.uint8))]
    lent = [torch.frombuffer(buffer, dtype=torch.uint8).fill_(1) for buffer in (bytearray(4), mmap.mmap(-1, LARGE))]
    assert [borrowed.is_borrowed(one) for one in own + lent] == [False] * 3 + [True] * 2


def test_a_tensor_whose_buffer_is_closed_has_no_memory():
    with mmap.mmap(-1, LARGE) as buffer:
        tensor = torch.frombuffer(buffer, dtype=torch.float32)
        was_readable = tensors.has_memory(tensor)
    is_readable = tensors.has_memory(tensor)
    del tensor  # A failure would print it.
    assert was_readable and not is_readable


@pytest.mark.parametrize("rows", [8, pytest.param(LARGE // 16, marks=knows_the_heap)])
def test_a_late_nan_keeps_its_origin_when_its_array_is_gone(runner, rows):
    source = f"""
        import numpy as np
        class Net(nn.Linear):
            def forward(self, x):
                return super().forward(x.sqrt())  # <-
        model = Net(4, 1).to(device)
        batch = lambda step: torch.from_numpy(np.full(({rows}, 4), 19.5 - step, np.float32)).to(device)
        train(model, lambda step: model(batch(step)).mean(), 22)
        """
    runner.forked(source).only(op="aten.sqrt", step=20)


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
