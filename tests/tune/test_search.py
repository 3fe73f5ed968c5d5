"""The search and the diff, on made-up trials."""

import subprocess

import pytest

from gpuwhy.analysis.trials import Trial
from gpuwhy.rules.tuning.candidates import Candidate, candidates
from gpuwhy.rules.tuning.diff import diff_of
from gpuwhy.rules.tuning.report import report_on
from gpuwhy.rules.tuning.search import Search

MODEL = {
    "name": "model", "device": "cuda", "replicated": None, "is_direct": True, "is_float32": True, "site": None,
    "gives_a_tensor": True, "draws": False, "model": 1,
    "has_convolutions": False, "is_channels_last": False, "has_eager_attention": False, "is_compiled": False,
}  # fmt: skip
LOADER = {"is_indexed": True, "wait": 0.5, "workers": 0, "pins": True, "is_direct": True, "site": None}
SURVEY = {"models": [MODEL], "loaders": [LOADER], "optimizers": [], "has_tensor_cores": True, "uses_tf32": False}


def tuned(gains, shifts=None, problems=None, spread=0.0, jitter=0.0, disturbed=(), survey=SURVEY, step_of=None):
    disturbed = [disturbed] if disturbed else []

    def run(changes, seed, steps):
        step = 1.3 if changes in disturbed and disturbed.pop() else 1.0
        for name in changes:
            step /= gains.get(name, 1)
        step = step_of(changes) if step_of else step
        shift = sum((shifts or {}).get(name, 0) for name in changes) + spread * bool(seed)
        seconds = [step * (1 + jitter * (n // 4 % 3 - 1)) for n in range(30)]
        problem = (problems or {}).get(changes[-1]) if changes else None
        compiling = 10.0 * ("compile" in changes)
        return Trial(changes, problem, seconds, True, [[1.0 + shift]] * 30, compiling, survey)

    search = Search(run, 0.02, lambda outcome: None)
    search.proceed()
    report = report_on(search, {})
    tuning = report.summary["tuning"]
    reasons = {one["name"]: one["reason"] for one in tuning["rejected"]}
    return tuning["gain"], [one["name"] for one in tuning["changes"]], reasons, report


def test_winners_are_combined_and_compiling_says_when_it_pays():
    gain, kept, _, report = tuned({"autocast": 2, "compile": 2})
    assert (gain, kept) == (4, ["autocast", "compile"])
    assert "40 steps pay back" in report.findings[1].explanation[1]


def test_a_gain_within_the_noise_is_none():
    assert tuned({"tf32": 1.2})[1] == ["tf32"]
    assert tuned({"tf32": 1.2}, jitter=0.2)[:2] == (1, [])


def test_changes_that_hide_each_others_gain_are_kept_together_and_no_more():
    def step_of(changes):
        host, gpu = (0.4 if name in changes else 1.0 for name in ("pinning", "autocast"))
        return max(host, gpu)

    survey = {**SURVEY, "loaders": [{**LOADER, "pins": False}]}
    gain, kept, reasons, report = tuned({}, survey=survey, step_of=step_of)
    assert (gain, kept) == (2.5, ["pinning", "autocast"]) and "as fast without it" in reasons["workers"]
    assert [finding.title.split()[4] for finding in report.findings] == ["2.50"] * 2


def test_small_gains_add_up_without_the_change_that_costs():
    survey = {**SURVEY, "loaders": [{**LOADER, "pins": False}]}
    gain, kept, *_ = tuned({"workers": 1.04, "pinning": 1.04, "autocast": 0.9}, survey=survey)
    assert (gain, kept) == (pytest.approx(1.04**2), ["workers", "pinning"])


def test_a_change_is_tried_again_once_another_bottleneck_is_gone():
    def step_of(changes):
        return max(0.2 if "workers" in changes else 0.5, 0.2 if "autocast" in changes else 1.0)

    assert tuned({}, step_of=step_of)[:2] == (5, ["workers", "autocast"])


def test_tf32_is_not_tried_on_top_of_autocast():
    assert tuned({"autocast": 2, "tf32": 1.2})[:2] == (2, ["autocast"])


def test_autocast_draws_other_masks_in_a_model_with_dropout():
    survey = {**SURVEY, "models": [{**MODEL, "draws": True}]}
    assert tuned({"autocast": 2}, {"autocast": 0.1}, spread=0.1, survey=survey)[1] == ["autocast"]
    assert tuned({"autocast": 2}, {"autocast": 0.1}, spread=0.01, survey=survey)[1] == []


def test_a_disturbed_trial_lends_the_next_change_no_gain():
    gain, kept, _, report = tuned({"autocast": 2}, disturbed=("autocast",))
    assert (gain, kept) == (2, ["autocast"]) and "2.00 times" in report.findings[0].title


@pytest.mark.parametrize(("shift", "words"), [(0.1, "moved by 10.0%"), (float("nan"), "not finite")])
def test_a_change_that_moves_the_losses_is_rejected(shift, words):
    gain, _, reasons, _ = tuned({"autocast": 3}, {"autocast": shift}, spread=0.5)
    assert gain == 1 and words in reasons["autocast"]


def test_another_random_stream_is_judged_by_the_spread_between_seeds():
    assert tuned({"workers": 2}, {"workers": 0.1}, spread=0.1)[1] == ["workers"]
    assert tuned({"workers": 2}, {"workers": 0.1}, spread=0.01)[1] == []


def test_a_crash_is_only_a_rejection():
    _, kept, reasons, _ = tuned({"autocast": 2, "tf32": 2}, problems={"autocast": "it crashed"})
    assert (kept, reasons["autocast"]) == (["tf32"], "it crashed")


def test_the_diff_edits_what_is_plain_and_leaves_the_rest(tmp_path):
    file = tmp_path / "train.py"
    file.write_text(
        "import torch\n"
        "loader = DataLoader(données, 8, num_workers=0)\n"
        "optimizer = Adam(weights, **options, **more)\n"
        "for x in loader:\n"
        "    loss = f(model(x))\n",
        encoding="utf-8",
    )

    def at(line, **facts):
        return {"site": {"file": str(file), "line": line}, "is_direct": True, **facts}

    model = at(5, name="model", device="cuda", gives_a_tensor=True)
    changes = {"workers": at(2, workers=4), "fused-optimizer": at(3, type="Adam"), "autocast": model, "compile": model}
    diff, written = diff_of([Candidate(name, "", [place]) for name, place in changes.items()])
    assert written == ["workers", "autocast", "compile"]
    assert [line for line in diff.splitlines()[2:] if line.startswith("+")] == [
        "+loader = DataLoader(données, 8, num_workers=4)",
        "+model.compile()",
        '+    loss = f(torch.autocast("cuda", torch.bfloat16)(model)(x).float())',
    ]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Adam(w, (a if b else c))", "Adam(w, (a if b else c), fused=True)"),
        ("Adam(w, lr=f(1),)", "Adam(w, lr=f(1), fused=True,)"),
        ("Adam(w, foreach=True)", "Adam(w, foreach=None, fused=True)"),
        ("Adam(w, **options)", "Adam(w, **options | dict(fused=True))"),
        ("Adam(w, **(a if b else {}))", "Adam(w, **(a if b else {}) | dict(fused=True))"),
        ("Adam(w, **a if b else {})", None),
    ],
)
def test_an_argument_is_added_to_any_form_of_call(tmp_path, before, after):
    (tmp_path / "train.py").write_text(before + "\n")
    place = {"site": {"file": str(tmp_path / "train.py"), "line": 1}, "is_direct": True, "type": "Adam"}
    diff, _ = diff_of([Candidate("fused-optimizer", "", [place])])
    assert diff.splitlines()[-1:] == ([f"+{after}"] if after else [])


def patched(tmp_path, name, source, lines, **facts):
    file = tmp_path / "train.py"
    file.write_bytes(source.encode())
    places = [{**MODEL, "site": {"file": str(file), "line": line}, **facts} for line in lines]
    diff, written = diff_of([Candidate(name, "", places)])
    subprocess.run(["patch", "--binary", "--fuzz=0", file], input=diff.encode(), check=True)
    return file.read_bytes().decode() if written else None


@pytest.mark.parametrize(
    "source", ["a = DataLoader(x)\r\nb = DataLoader(y)\r\n", "a = DataLoader(x)\nb = DataLoader(y)"]
)
def test_every_place_is_edited_and_keeps_its_line_ends(tmp_path, source):
    assert patched(tmp_path, "pinning", source, [1, 2, 2]) == source.replace(")", ", pin_memory=True)")


def test_a_change_that_cannot_be_written_everywhere_is_left_out(tmp_path):
    assert patched(tmp_path, "pinning", "a = DataLoader(x)\nb = make(y)\n", [1, 2]) is None


@pytest.mark.parametrize("given", ["", ", [2, 3]", ", device_ids=[2, 3]"])
def test_data_parallel_keeps_its_wrapper_for_module_and_checkpoints(tmp_path, given):
    edited = patched(tmp_path, "no-data-parallel", f"m = nn.DataParallel(m{given})\n", [1], device_ids=[2])
    assert edited.replace("device_ids=", "") == "m = nn.DataParallel(m, [2])\n"


@pytest.mark.parametrize(
    ("call", "after"),
    [("model(x).loss", "CAST(x).loss.float()"), ("model(x)[0].sum()", "CAST(x)[0].float().sum()"), ("model(x)", None)],
)
def test_no_result_leaves_its_line_in_bfloat16(tmp_path, call, after):
    edited = patched(
        tmp_path, "autocast", f"import torch\ny = {call}", [2], gives_a_tensor=False, tensor_keys=["loss", 0]
    )
    assert edited == (
        after and f"import torch\ny = {after}".replace("CAST", 'torch.autocast("cuda", torch.bfloat16)(model)')
    )


def test_attention_is_set_behind_a_wrapper(tmp_path):
    edited = patched(tmp_path, "attention", "import torch\nfor x in y:\n    model(x)\n", [3], is_wrapped=True)
    assert 'model.module.set_attn_implementation("sdpa")\nfor' in edited


def test_a_trainers_loader_gets_the_trainers_argument():
    plain = Trial((), None, [1.0] * 30, survey={**SURVEY, "loaders": [{**LOADER, "is_direct": False}]})
    assert "dataloader_num_workers=" in next(candidates(plain)).edit
