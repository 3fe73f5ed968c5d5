"""Each graph that Inductor compiles is held against its eager form. The first faults here are torch 2.13's own."""

import subprocess
import sys

import pytest
import torch
from harness import tested_fixes

REAL_FAULTS = """
    device = "cpu"
    @torch.compile
    def attend(q, k, v):
        scores = torch.matmul(q.permute(0, 2, 1, 3), k.permute(0, 2, 3, 1)).mul(0.25)
        return torch.matmul(scores.softmax(-1), v.permute(0, 2, 1, 3))  # permuted-keys
    @torch.compile
    def take(cache, new):
        merged = torch.slice_scatter(cache, new, 0, 1, 3)  # scatter-into-input
        cache.zero_()
        return merged
    @torch.compile
    def age(previous, current):
        previous[0:, :] = current[0:, :]  # copy-after-change
        current.add_(1)
    def update(weight, mean, scale, count):
        step = count.add_(1).item()
        size, correction = 0.001 / (1 - 0.9**step), (1 - 0.999**step) ** 0.5
        weight.addcdiv_(mean, (scale.sqrt() / correction).add_(1e-8), value=-size)  # stale-scalar
    with torch.no_grad():
        attend(*randn(3, 2, 8, 8, 16).clone())
    take(randn(4, 6), randn(2, 6))
    age(randn(3, 4), randn(3, 4))
    state, update = (randn(64), randn(64), randn(64).exp(), torch.tensor(0.0)), torch.compile(update)
    for _ in range(6):
        update(*state)
    """
# A pass that scales every product in the backward graph.
WRONG_GRADIENT = """
    def spoil(graph):
        if any("tangent" in node.name for node in graph.nodes):
            for node in graph.find_nodes(op="call_function", target=torch.ops.aten.mul.Tensor):
                node.args = tuple(one * {factor} if isinstance(one, float) else one for one in node.args)
    import torch._inductor.config
    torch._inductor.config.post_grad_custom_post_pass = spoil
    class Net(nn.Linear):
        def forward(self, x):
            return (super().forward(x) * 0.5).tanh()  # <-
    model = torch.compile(Net(16, 16).to(device, torch.{dtype}))
    train(model, lambda step: model(randn(32, 16).to(torch.{dtype})).sum(), 2)
    """
RIGHT = """
    calls = []
    @torch.library.custom_op("own::note", mutates_args=())
    def note(x: torch.Tensor) -> torch.Tensor:
        calls.append(1)
        return x.clone()
    note.register_fake(torch.empty_like)
    steep = torch.compile(lambda x: 1 / (F.layer_norm(x, (128,)).abs() + 1e-6))
    noisy, noted = torch.compile(lambda x: F.dropout(x)), torch.compile(lambda x: note(x))
    model = torch.compile(nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.ReLU()).to(device))
    x = randn(512, 128)
    print(steep(x).median(), noisy(x).sum(), noted(x).sum())
    for step in range(2):
        loss = model(x[:, :8].contiguous()).square().sum()
        loss.backward(retain_graph=True)
        loss.backward()
    print(calls, [one.double().sum().item() for one in model.state_dict().values()])
    print(model._orig_mod[0].weight.grad.sum())
    print(torch.rand(1), torch.rand(1, device=device))
    """


@pytest.mark.skipif(not torch.__version__.startswith("2.13"), reason="these are faults of torch 2.13")
def test_inductors_own_faults_are_found_and_known(runner):
    result = runner.forked(REAL_FAULTS)
    assert [finding["cause"] for finding in result.findings] == ["compiler"] * 4
    for finding in result.findings:
        name = finding["location"]["source"].partition("# ")[2]
        assert finding["evidence"]["known_fault"]["id"] == f"inductor-{name}"
    assert '"pattern_matcher": False' in tested_fixes(result.findings[0])
    done = subprocess.run([sys.executable, result.findings[2]["reproducer"]["file"]], capture_output=True, text=True)
    assert done.returncode == 1 and "apart" in done.stdout


@pytest.mark.parametrize(("dtype", "factor"), [("float32", 1.05), ("bfloat16", 1.2)])
def test_a_wrong_backward_graph_is_found(runner, dtype, factor):
    quick = "from gpuwhy.probes.checks.audit.compiled import narrowing; narrowing.SECONDS = 0"
    result = runner.forked(f"\n    {quick}" + WRONG_GRADIENT.format(dtype=dtype, factor=factor))
    finding = result.only(kind="wrong-result", cause="compiler", phase="backward", step=0)
    assert finding["evidence"]["error"] == pytest.approx(factor - 1, rel=0.1) and "aot_eager is right" in str(finding)


@pytest.mark.skipif(torch.__version__ < "2.13", reason="it takes a part of the cache's key that these lack")
def test_a_graph_that_was_cached_for_the_other_half_precision(runner):
    source = """
        from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCacheDetails as Key
        def multiply(dtype):
            torch.compiler.reset()
            return torch.autocast(device, dtype)(torch.compile(lambda x: x @ x))
        for dtype in (torch.bfloat16, torch.float16):
            multiply(dtype)(randn(8, 8))
        record = Key._record_runtime_state
        Key._record_runtime_state = lambda key, graph: (record(key, graph), key.autocast_state.clear())
        multiply(torch.bfloat16)(randn(8, 8))
        multiply(torch.float16)(randn(8, 8))  # <-
        """
    finding = runner.forked(source).only(kind="wrong-result", cause="compiler")
    assert finding["evidence"] == {"dtype": "bfloat16", "eager_dtype": "float16"}
    for journal in runner.directory.glob("record-*/*.jsonl"):
        journal.write_text(journal.read_text().replace(str(torch.__version__), "2.11.0"))
    told = runner.command("report", journal.parent).stdout
    assert "pull/181564" in told and "fix: set TORCHINDUCTOR_AUTOGRAD_CACHE=0" in told


def test_right_graphs_are_quiet_and_run_as_they_would(runner):
    result = runner.forked(RIGHT)
    result.assert_quiet()
    assert result.stdout == runner.forked(RIGHT, watched=False).stdout
    for words in ("2 of 4 compiled graphs", "draws random numbers", "it calls note"):
        assert words in result.not_checked


@pytest.mark.parametrize("slow_pass", ["forward", "backward"])
def test_an_eager_form_that_is_too_slow_is_cut_off_and_tried_again(runner, slow_pass):
    source = f"""
        import gc
        from gpuwhy.probes.checks.audit.compiled import eager
        from gpuwhy.probes.checks.audit.budget import Budget
        Budget.left = lambda _: 60
        products = iter(range(1000))
        is_late = lambda: next(products) == {{"forward": 0, "backward": 2}}["{slow_pass}"]
        eager.monotonic = lambda: math.inf if is_late() else 0
        model = torch.compile(nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 1)).to(device))
        train(model, lambda step: model(randn(4, 8)).sum(), 2)
        gc.collect()
        print(next(products), sum(type(one) is eager.Eager for one in gc.get_objects()))
        """
    result = runner.forked(source)
    result.assert_quiet()
    assert "eager form took too long" in result.not_checked and "1 of 1 compiled graph" in result.not_checked
    assert result.stdout.endswith({"forward": "\n5 0\n", "backward": "\n7 0\n"}[slow_pass])
