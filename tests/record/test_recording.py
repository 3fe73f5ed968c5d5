"""`gpuwhy record` leaves the program as it is, and keeps a record that is small, private and survives a kill."""

import json

import pytest
from harness import ROOT
from run_pairs import BARE, CONV, MLP, RNN, TRANSFORMER, assert_agree, assert_differ, compared, source_of

from gpuwhy.analysis.runs.run import runs_of
from gpuwhy.format.settings import Settings
from gpuwhy.probes.checks.fingerprints import budget, summary
from gpuwhy.record.merging import open_record

STATE = "\nprint(torch.rand(1).item(), torch.is_grad_enabled())"
LINEAR = "model = nn.Linear(4, 1).to(device)\n"


def steps_of(runner, number=0):
    (run,) = runs_of(open_record(runner.directory / f"record-{number}"))[0].values()
    return run.steps


@pytest.mark.parametrize(
    ("program", "variant"), [(MLP, "scaler logging"), (CONV, ""), (TRANSFORMER, "dropout"), (RNN, ""), (BARE, "")],
    ids=["mlp", "conv", "transformer", "rnn", "bare"],
)  # fmt: skip
def test_the_program_gives_the_same_bits(runner, program, variant):
    source = source_of(program, f"cpu {variant}") + STATE
    plain, recorded = runner.forked(source, watched=False), runner.forked(source, command="record", steps=1)
    assert (recorded.stdout, recorded.stderr) == (plain.stdout, plain.stderr)
    recorded.assert_quiet()
    assert recorded.report["checks"] > 10 and "gpuwhy compare" in recorded.report["headline"]


def test_a_wrong_kernel_is_named_from_one_run_and_does_not_fail_it(runner):
    result = runner.forked(source_of(MLP, "permuted"), command="record", steps=1)
    finding = result.only(kind="wrong-result", severity="warning", op="aten.tanh", step=0)
    assert result.status == 0 and finding["location"]["source"].endswith("# tanh")


def test_weights_that_another_thread_changes_are_no_unsteady_gpu(runner):
    source = """
        import threading
        model, done = nn.Linear(256, 256).to(device), threading.Event()
        def change():
            randn(1)
            while not done.is_set():
                model.weight.data.mul_(-1)
        threading.Thread(target=change).start()
        with torch.no_grad():
            for _ in range(30):
                model(randn(1, 256))
        done.set()
        """
    assert [f["title"] for f in runner.forked(source, command="record").findings if f["kind"] == "odd-card"] == []


def test_a_step_that_another_thread_begins_during_an_update_keeps_the_probe_on(runner):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        other = ThreadPoolExecutor(1)
        class Interrupted(torch.optim.Optimizer):
            def step(self):
                other.submit(model, randn(2, 4)).result()
        model = nn.Linear(4, 4).to(device)
        sum(model(randn(2, 4)).sum() for _ in range(20)).backward()
        other.submit(train, model, lambda step: model(randn(2, 4)).sum(), 1).result()
        Interrupted(model.parameters(), {}).step()
        """
    runner.forked(source, command="record").assert_quiet()


@pytest.mark.parametrize("has_thread", [False, True])
def test_gradients_that_another_thread_may_free_are_left_unread(runner, has_thread):
    source = f"""
        from concurrent.futures import ThreadPoolExecutor
        model, other = nn.Linear(4, 4).to(device), ThreadPoolExecutor(1)
        def step():
            model(randn(2, 4)).sum().backward()
        other.submit(step).result() if {has_thread} else step()
        step()
        """
    assert ("Gradients that no optimizer uses" in runner.forked(source, command="record").not_checked) == has_thread


def test_sums_that_cancel_and_aliased_outputs_are_not_wrong(runner):
    runner.forked(
        """
        model = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.LayerNorm(64)).to(device)
        def loss_of(step):
            out = model(randn(512, 64) * 0.01 + 100)
            scale = out.detach().clone()
            torch.mul(scale, scale, out=scale)
            sure = F.binary_cross_entropy_with_logits(out * 0 - 12, torch.zeros_like(out))
            return out.sum() + (out * scale).mean() + sure
        train(model, loss_of, 2, torch.optim.SGD(model.parameters(), 1e-6))
        """,
        command="record",
    ).assert_quiet()


def test_a_large_call_is_checked_in_parts(runner):
    limit = "from gpuwhy.probes.numerics import samples; samples.LIMITS.update(cpu=(99, 9999), cuda=(99, 9999))\n"
    result = runner.forked(source_of(limit + MLP, "sign"), command="record", steps=1)
    result.only(kind="wrong-result", op="aten.tanh")


def test_the_programs_exception_has_no_frame_of_the_probes(runner):
    result = runner.forked(LINEAR + "train(model, lambda step: model(randn(2, 4 + step // 2)).sum())", command="record")
    assert result.status == 1 and "cannot be multiplied" in result.stderr and "/probes/" not in result.stderr
    assert sorted(steps_of(runner)) == [0, 1]


def test_a_probe_that_fails_switches_off(runner):
    source = "from gpuwhy.probes.checks.fingerprints import sketches; sketches.of = None\n"
    source += LINEAR + "train(model, lambda step: model(randn(2, 4)).sum())"
    result = runner.forked(source, command="record", probes_may_fail=True)
    assert result.status == 0 and result.stdout and "A probe failed" in result.not_checked


def test_a_dropped_model_is_freed(runner):
    source = LINEAR + "import weakref\nmodel(randn(2, 4)).sum().backward()\nweight = weakref.ref(model.weight)\n"
    assert runner.forked(source + "del model\nprint(weight())", command="record").stdout == "None\n"


def test_a_killed_run_keeps_its_first_steps(runner):
    source = """
        import os
        model = nn.Linear(4, 1).to(device)
        train(model, lambda step: model(randn(2, 4)).sum() if step < {} else os.kill(os.getpid(), 9))
        """
    assert runner.forked(source.format(6), command="record").status == -9
    runner.forked(source.format(99), command="record")
    report = compared(runner.directory / "record-0", runner.directory / "record-1")
    assert assert_agree(report)["evidence"]["steps"] == 5
    assert any("only one run has" in spot for spot in report["not_checked"])


def test_a_program_without_a_model_says_so(runner):
    result = runner.forked("print(randn(3).sum())", command="record")
    assert "no model was called" in result.not_checked and result.report["headline"] == "nothing was recorded"
    report = compared(runner.directory / "record-0", runner.directory / "record-0")
    assert (report["verdict"], report["findings"]) == ("cannot-tell", [])


def test_small_batches_get_too_few_projections_to_be_solved_for(runner):
    runner.forked(LINEAR + "train(model, lambda step: model(randn(3, 4)).square().sum(), 1)", command="record")
    step = steps_of(runner)[0]
    graph = step["graph"]
    batches = [graph["values"][node["out"][0]] for node in graph["nodes"] if node["op"] == "data"]
    assert batches and all(len(one.projections) <= 3 for one in (*batches, *step["inputs"].values()))


def test_a_seed_makes_an_unseeded_script_repeat(runner):
    source = """
        import random, numpy
        model = nn.Linear(4, 1).to(device)
        train(model, lambda step: model(randn(2, 4) + random.random() + numpy.random.rand()).sum(), 2)
        """
    for seed in (7, 7, None, None):
        runner.forked(source, command="record", seed=seed)
    assert assert_agree(compared(runner.directory / "record-0", runner.directory / "record-1"))["evidence"]["identical"]
    assert_differ(compared(runner.directory / "record-2", runner.directory / "record-3"), "data")


def test_portable_draws_depend_on_neither_the_kernel_nor_the_layout(runner):
    source = """
        class Net(nn.Linear):
            def forward(self, x):
                x = super().forward(x)
                return ({} + torch.randn_like(x)).square().sum()
        model = Net(6, 6).to(device)
        train(model, lambda step: model(randn(8, 6)), 3)
        """
    # A GPU's dropout is one operator, and a CPU's three.
    drops = ("torch.native_dropout(x, 0.3, True)[0]", "F.dropout(x.t().contiguous().t(), 0.3)")
    losses = [
        runner.forked(source.format(drop), command="record", portable_random=is_portable, steps=2).stdout
        for is_portable in (True, False)
        for drop in drops
    ]
    assert_agree(compared(runner.directory / "record-0", runner.directory / "record-1"))
    if losses[2] == losses[3]:
        pytest.skip("this torch draws the same mask for both layouts")
    assert_differ(compared(runner.directory / "record-2", runner.directory / "record-3"), "random-state")


def test_replicas_in_threads_are_part_of_the_step(runner):
    source = """
        import threading
        class Threaded(nn.Module):
            def __init__(self):
                super().__init__()
                self.body = nn.Sequential(nn.Linear(4, 4), nn.{}())
            def forward(self, x):
                results, replica = [], self.body._replicate_for_data_parallel()
                thread = threading.Thread(target=lambda: results.append(replica(x)))
                thread.start(), thread.join()
                return results[0]
        model = Threaded().to(device)
        train(model, lambda step: model(randn(2, 4)).sum(), 2)
        """
    for activation in ("Tanh", "Sigmoid"):
        runner.forked(source.format(activation), command="record")
    assert_differ(compared(runner.directory / "record-0", runner.directory / "record-1"), "code", op="aten.sigmoid")


def test_a_teacher_counts_and_an_evaluation_does_not(runner):
    source = """
        teacher, model = nn.Sequential(nn.Linear(4, 4), nn.{}()).to(device), nn.Linear(4, 4).to(device)
        def loss_of(step):
            x = randn(8, 4)
            with torch.no_grad():
                wanted = teacher(x)
                [model(x).sum() for _ in range({} * step)]
            return torch.fft.rfft(model(x) - wanted).abs().mean()
        train(model, loss_of, 2)
        """
    for variant in (("Tanh", 0), ("Tanh", 20), ("Sigmoid", 0)):
        assert runner.forked(source.format(*variant), command="record").stderr == ""
    assert_agree(compared(runner.directory / "record-0", runner.directory / "record-1"))
    assert_differ(compared(runner.directory / "record-0", runner.directory / "record-2"), "code", op="aten.sigmoid")


def test_the_window_ends_with_its_budget_unless_its_length_is_given():
    for steps, expected in ((None, 3), (8, 8)):
        plan = budget.Budget(Settings(command="record", steps=steps))
        for step in range(20):
            plan.spend(step, budget.MAX_VALUES // 3, 0.0)
        assert sum(map(plan.has_graph, range(20))) == expected


def test_summaries_thin_out_in_a_long_run():
    assert sum(summary.is_kept(step, budget.EVERY_SUMMARY_UNTIL) for step in range(1_000_000)) < 4000


def test_the_example_from_the_command_line(runner):
    example = ROOT / "examples" / "two_machines.py"
    done = runner.command("record", "-o", "new", "--steps", 2, example, "autocast")
    assert done.returncode == 0 and "recorded 8 steps, with every operator of steps 0 to 1" in done.stderr
    done = runner.command("compare", "--json", "report.json", ROOT / "tests" / "fixtures" / "recorded" / "plain", "new")
    assert done.returncode == 1 and "B computes in bfloat16" in done.stdout
    report = json.loads((runner.directory / "report.json").read_text())
    assert [(curve["side"], len(curve["values"])) for curve in report["curves"]] == [("A", 8), ("B", 8)]
    assert "command" in [change["what"] for change in report["differences"]]


@pytest.mark.parametrize("scaler", ["torch.amp.GradScaler", "ShardedGradScaler"])
def test_the_loss_is_stored_unscaled(runner, scaler):
    result = runner.forked(
        f"""
        from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
        torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
        model, scaler = nn.Linear(4, 1), {scaler}("cpu")
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for step in range(3):
            loss = model(torch.ones(4)).square().sum()
            scaler.scale(loss).backward()
            scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
            print(loss.item())
        """,
        command="record",
    )
    (run,) = runs_of(open_record(runner.directory / "record-0"))[0].values()
    assert list(run.losses.values()) == pytest.approx([float(line) for line in result.stdout.split()])
