"""Each new signature of an operator is held against float64."""

import json
import re
import subprocess
import sys

import pytest
import torch
from harness import tested_fixes
from planted import PLANT

from gpuwhy.probes.numerics import reference
from gpuwhy.probes.numerics.call import Call
from gpuwhy.record.reader import open_record
from gpuwhy.rules import diagnose

NET = """
    class Net(nn.Sequential):
        def forward(self, x):
            hidden = F.gelu(self[0](x))  # <-
            return self[1](hidden.flatten(1)).float().square().mean()
    model = Net(nn.Conv2d(3, 8, 3, padding=1), nn.Linear(8 * 36, 4)).to(device, torch.{dtype})
    images = lambda count=4: randn(count, 3, 6, 6).to(torch.{dtype})
    """
SMALL_PARTS = """
    from gpuwhy.probes.numerics import samples
    samples.LIMITS.update(cpu=(200, 1 << 20), cuda=(200, 1 << 20))
    """


def program(plant, rest="train(model, lambda step: model(images()))", dtype="float32"):
    return PLANT + NET.format(dtype=dtype) + plant + "\n    " + rest


def audit_of(runner, number=0):
    lines = next(runner.directory.glob(f"record-{number}/*.jsonl")).read_text().splitlines()
    return next(event for event in map(json.loads, lines) if event["event"] == "audit")


@pytest.mark.parametrize(("dtype", "share"), [("float32", 0.05), ("bfloat16", 0.2), ("float16", 0.2)])
@pytest.mark.parametrize(
    ("kernel", "op", "phase"),
    [
        ("gelu", "gelu", "forward"),
        ("gelu_backward", "gelu", "backward"),
        ("convolution", "convolution", "forward"),
        ("convolution_backward", "convolution", "backward"),
    ],
)
def test_a_planted_error_is_caught(runner, dtype, share, kernel, op, phase):
    result = runner.forked(program(f"plant({kernel!r}, lambda result: result.mul_(1 + {share}))", dtype=dtype))
    finding = result.only(kind="wrong-result", severity="error", cause="kernel", op=f"aten.{op}", phase=phase, step=0)
    assert finding["evidence"]["error"] == pytest.approx(share / (1 + share), rel=0.25)
    assert "float64" in tested_fixes(finding) and "float32" not in tested_fixes(finding)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_the_right_twin_is_quiet_and_its_results_are_untouched(runner, dtype):
    source = program("", dtype=dtype) + "\n    print([p.sum().item() for p in model.parameters()], torch.rand(1))"
    result = runner.forked("\n    torch.backends.cudnn.deterministic = True" + source)
    result.assert_quiet()
    assert (
        result.stdout == runner.forked("\n    torch.backends.cudnn.deterministic = True" + source, watched=False).stdout
    )
    assert "operator signatures (100%)" in result.not_checked


def test_a_fault_of_one_layout_gets_a_tested_way_round_and_a_reproducer(runner):
    plant = "plant('gelu', lambda result: result.mul_(1.5), lambda x, *_: not x.is_contiguous())"
    rest = "train(model.to(memory_format=torch.channels_last), lambda step: model(images()))"
    finding = runner.forked(program(plant, rest)).only(cause="kernel")
    assert finding["fixes"][0] == {"text": "call .contiguous() on this call's inputs", "tested": True}
    script = finding["reproducer"]["file"]
    with_the_fault = PLANT + plant + f"\n    exec(open({script!r}).read())"
    assert runner.forked(with_the_fault, watched=False).status == 1
    assert subprocess.run([sys.executable, script], capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("when", "rest"),
    [
        ("len(x) == 3", "train(model, lambda step: model(images(3 if step == 299 else 4)), 300)"),
        ("len(x) > 20", "train(model, lambda step: model(images(30 if step == 299 else 1 + step % 9)), 300)"),
        (
            "len(x) == 2",
            "train(model, lambda step: model(images()), 299)\n    with torch.no_grad(): model.eval()(images(2))",
        ),
    ],
    ids=["a last short batch", "a larger input", "validation"],
)
def test_a_signature_that_comes_late_is_audited_although_the_time_is_spent(runner, when, rest):
    spent = "from gpuwhy.probes.checks.audit.budget import Budget as B; B.left = lambda b, left=B.left: left(b) - 2.5"
    plant = f"{spent}\n    plant('gelu', lambda result: result.mul_(1.1), lambda x, *_: {when})"
    runner.forked(program(plant, rest)).only(op="aten.gelu", step=299)


@pytest.mark.parametrize(("first_move", "step"), [(0, 1), (1, 2), (5, 8), (100, 256)])
def test_a_fault_behind_a_layer_of_zeros_is_caught_once_that_moves(runner, first_move, step):
    rest = f"""nn.init.zeros_(model[1].weight)
    loss_of = lambda step: model(images()) + (step >= {first_move}) * model[1].weight.sum()
    model[1].weight.register_hook(lambda gradient: gradient * (gradient.min() > 0.5))
    train(model, loss_of, {step + 1})"""
    plant = "plant('gelu_backward', lambda result: result.mul_(1.05))"
    runner.forked(program(plant, rest)).only(op="aten.gelu", phase="backward", step=step)


def test_an_operator_that_gave_nan_is_not_said_to_lack_a_reference(runner):
    spots = runner.forked(program("nn.init.constant_(model[1].weight, math.nan)")).not_checked
    assert "convolution" in spots.partition("NaN or Inf from ")[2] and "no reference" not in spots


def test_an_operator_that_gave_only_zeros_does_not_count_as_audited(runner):
    result = runner.forked(program("nn.init.zeros_(model[1].weight).requires_grad_(False)"))
    result.assert_quiet()
    assert "only zeros from convolution" in result.not_checked and "(100%)" not in result.not_checked


def test_a_shape_that_keeps_growing_is_audited_ever_more_rarely(runner):
    source = """
    model, kept = nn.Linear(4, 1).to(device), [randn(1)]
    def loss_of(step):
        kept[0] = torch.cat([kept[0], randn(1)])
        return model(randn(2, 4)).sum()
    train(model, loss_of, 200)
    """
    audited, seen = map(int, re.search(r"took (\d+) of (\d+)", runner.forked(source).not_checked).groups())
    assert seen > 200 and 16 < audited < 60


def test_a_large_call_is_audited_at_its_far_end(runner):
    plant = SMALL_PARTS + "plant('gelu', lambda result: result[-1, -1, -1].add_(9))"
    finding = runner.forked(program(plant, "model(images(50))")).only(op="aten.gelu")
    assert finding["evidence"]["where"]["position"][:3] == [49, 7, 5]


def test_every_way_of_cutting_a_call_keeps_it_right(runner):
    source = """
    import random
    random.seed(0)
    for trial in range(6):
        n, c, size = random.choice([1, 3, 5]), random.choice([12, 24]), random.choice([6, 9])
        layers = nn.Sequential(
            nn.Conv2d(c, 2 * c, 3, padding=1, groups=random.choice([1, 2, c])), nn.BatchNorm2d(2 * c), nn.SiLU(True),
            nn.ConvTranspose2d(2 * c, c, 2, 2, groups=random.choice([1, 3])), nn.GroupNorm(3, c), nn.MaxPool2d(2),
            nn.ReflectionPad2d(1), nn.Upsample(scale_factor=2, mode="bilinear"), nn.AvgPool2d(2), nn.Flatten(2),
            nn.LayerNorm((size + 2) ** 2), nn.Linear((size + 2) ** 2, 32), nn.Softmax(random.choice([1, 2])),
        ).to(device)
        table = nn.Embedding(50, 32).to(device)
        def loss_of(step):
            x = layers(randn(n, c, size, size)) + table(torch.arange(c, device=device))
            q = torch.cat([x, x], 1).view(n, 4, c, 16)
            y = F.scaled_dot_product_attention(q, q[:, :2], q[:, 2:], randn(c, c), enable_gqa=True)
            return (y @ y.mT).mean(random.choice([1, 2]), keepdim=trial % 2 == 0).square().sum()
        train(layers, loss_of, 1, torch.optim.Adam([*layers.parameters(), table.weight], foreach=True))
    """
    runner.forked(SMALL_PARTS + source, deep_from=0).assert_quiet()
    audit = audit_of(runner)
    assert audit["audited"] > 200 and not audit["too_large"]
    assert not [name for name in audit["no_reference"] if "attention" not in name], audit


def test_a_device_that_begins_to_miscompute_is_told_from_a_software_fault(runner):
    now_and_then = "calls = iter(range(9999))\n    plant('gelu', lambda r: r.mul_(2), lambda *_: next(calls) == 256)"
    from_then_on = "calls = iter(range(9999))\n    plant('gelu', lambda r: r.mul_(2), lambda *_: next(calls) > 99)"
    for plant, reason in ((now_and_then, "then right 3 of 3 times"), (from_then_on, "was right in step 0")):
        result = runner.forked(program(plant, "train(model, lambda step: model(images()), 260)"))
        finding = result.only(kind="wrong-result", cause=None, step=256)
        assert finding["evidence"]["suspect"] == "hardware" and reason in " ".join(finding["explanation"])


def test_what_is_ill_conditioned_or_changed_by_others_is_not_accused(runner):
    source = """
    x = randn(64, 256)
    cancelling = torch.cat([x, -x], 1) * 1e4
    print(cancelling.sum(1).shape, (cancelling @ torch.ones(512, 3, device=device)).shape)
    print(F.layer_norm(x * 1e-3 + 100, (256,)).shape, (x * 1e4).tan().shape, (x.bfloat16() * 50 % 0.1).shape)
    """
    shared = "plant('tanh', lambda r: weights.add_(1), lambda x: x is not weights or next(once, 0))"
    source += (
        f"weights, once = torch.randn(9).share_memory_(), iter([1]); device = 'cpu'\n    {shared}\n    weights.tanh()"
    )
    runner.forked(PLANT + source).assert_quiet()


def test_what_was_not_audited_is_listed(runner):
    no_room = "from gpuwhy.probes.numerics import room\n    room.spare = lambda device: 1 << 16"
    result = runner.forked(f"\n    {no_room}\n    torch.linalg.inv(randn(4, 4)), randn(99, 99).sum(), randn(3).exp()")
    assert "no reference for linalg_inv_ex" in result.not_checked and "no room for sum" in result.not_checked


@pytest.mark.parametrize("setting", ["audit", "replay"])
def test_the_audit_can_be_switched_off(runner, setting):
    result = runner.forked(program("plant('gelu', lambda result: result.mul_(2))"), **{setting: False})
    assert not result.findings and "Results that are wrong but finite." in result.not_checked


def test_the_measurements_are_judged_afterwards(runner):
    runner.forked(program("plant('gelu', lambda result: result.mul_(1.05))"))
    (journal,) = runner.directory.glob("record-0/*.jsonl")
    events = [json.loads(line) for line in journal.read_text().splitlines()]
    steep = [event | {"amplification": 1e6} if event["event"] == "mismatch" else event for event in events]
    journal.write_text("".join(json.dumps(event) + "\n" for event in steep))
    assert not diagnose(open_record(journal.parent)).findings


@pytest.mark.gpu
def test_a_nearly_full_gpu_is_left_its_memory(runner):
    source = """
    torch.cuda.set_per_process_memory_fraction((200 << 20) / torch.cuda.mem_get_info()[1])
    x = torch.randn(20 << 20, device="cuda")
    print(x.exp().shape, torch.cuda.memory_stats()["num_ooms"])
    """
    result = runner.forked(source)
    assert result.stdout.endswith(" 0\n") and "no room for exp" in result.not_checked


@pytest.mark.parametrize("is_planted", [False, True])
def test_a_long_sum_of_equal_terms_is_told_from_a_fault(runner, is_planted):
    """The kernel adds up term by term, as some libraries do."""
    source = f"""
    device = "cpu"
    def add_in_order(left, right):
        terms = left.numpy()[0] * right.numpy()[:, 0]
        fault = 1 + 0.01 * {is_planted} * (left.itemsize == 4)
        return torch.full((1, 1), float(terms.cumsum()[-1]) * fault, dtype=left.dtype)
    library = torch.library.Library("aten", "IMPL")
    library.impl("mm", add_in_order, "CPU")
    print(torch.mm(torch.full((1, 500_000), 0.1), torch.ones(500_000, 1)).item())  # <-
    """
    result = runner.forked(source)
    assert abs(float(result.stdout) / (1 + 0.01 * is_planted) / 50_000 - 1) > 2e-3
    result.only(kind="wrong-result") if is_planted else result.assert_quiet()


def test_what_a_kernel_loses_by_design_is_not_accused(runner):
    source = """
    places = torch.tensor([48.85, 2.35], device=device) + randn(64, 2)
    results = [
        torch.cdist(places, places),
        F.interpolate(randn(1, 1, 132_300), 48_000, mode="linear"),
        (randn(64) * 1e-25).norm(),
        (randn(64) * 1e-6).norm(8),
        torch.logit(randn(64).gt(0).float(), 1e-7),
        (randn(64).abs() * 5000).half().pow(1.1),
        F.threshold(torch.arange(10, device=device) / 10, 0.3, 0.0),
        F.fold(randn(1, 256, 289).abs().bfloat16(), 32, 16),
    ]
    """
    runner.forked(source).assert_quiet()


def test_a_fault_that_strikes_the_reference_accuses_nothing(monkeypatch):
    call, run, factors = Call("exp", {"input": torch.linspace(0, 1, 64)}), reference.run, [1.5, 1.5]
    monkeypatch.setattr(reference, "run", lambda call: [run(call)[0] * (factors.pop() if factors else 1)])
    assert reference.check(reference.Subject(call, run(call)), "aten.exp", "float32", 1, 1e-4) == {}
