import sys
from unittest import mock

import pytest
import torch
from tiny import fit, mlp


def test_the_optimizer_is_called():
    with mock.patch.object(torch.optim.SGD, "step", autospec=True) as step:
        fit(mlp())
    assert step.call_count == 8


def test_backward_is_called():
    with mock.patch("torch.autograd.backward") as backward:
        fit(mlp())
    assert backward.call_count == 8


def test_the_clock_and_open_are_the_tests_own():
    model = mlp()
    clocks = {name: mock.Mock(side_effect=[1]) for name in ("time", "monotonic", "perf_counter", "thread_time")}
    fit(model)
    with mock.patch.multiple("time", **clocks), mock.patch("builtins.open", mock.mock_open()) as opened:
        fit(model, steps=20)
    assert not any(one.called for one in (opened, *clocks.values()))


def test_a_wrong_index_raises():
    with pytest.raises(IndexError, match="out of range"):
        torch.nn.Embedding(2, 2)(torch.tensor([5]))


def test_a_wrong_shape_raises(monkeypatch):
    monkeypatch.setattr("builtins.open", None)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        fit(mlp(), batch=mlp()[2].weight)


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-qq", "-p", "no:cacheprovider", "-c", "/dev/null", "--noconftest"]))
