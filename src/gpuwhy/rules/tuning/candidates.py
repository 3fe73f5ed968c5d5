"""The changes that the plain trial gives a reason to try, the cheapest and likeliest first."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from gpuwhy.analysis.trials import Trial
from gpuwhy.format.settings import workers_for

NAMES = (
    "no-data-parallel", "workers", "pinning", "autocast", "tf32", "channels-last", "fused-optimizer", "cudnn-benchmark",
    "attention", "compile", "cuda-graphs",
)  # fmt: skip
LOADER_SHARE = 0.03
Place = dict[str, Any]  # Its `site`, and whether the user's own line `is_direct`ly what the edit is about.


class Candidate(NamedTuple):
    name: str
    edit: str
    places: list[Place]  # The trial stands for the edit at all of them.
    draws_otherwise: bool = False  # It changes which random numbers the program gets.


def candidates(plain: Trial) -> Iterator[Candidate]:
    survey = plain.survey
    calls, loaders, optimizers = survey["models"], survey["loaders"], survey["optimizers"]
    on_gpu = any(one["device"] == "cuda" for one in calls)
    models = [one for number, one in enumerate(calls) if all(one["model"] != o["model"] for o in calls[:number])]
    if wrappers := [one["replicated"] for one in models if one["replicated"]]:
        edit = f"stop replicating: give DataParallel device_ids={wrappers[0]['device_ids']}"
        yield Candidate("no-data-parallel", edit, wrappers, True)
    few = [one for one in loaders if one["is_indexed"] and workers_for(one["workers"]) > one["workers"]]
    if few and sum(one["wait"] for one in few) >= LOADER_SHARE * plain.step:
        few = [{**one, "workers": workers_for(one["workers"])} for one in few]
        setting = f"num_workers={few[0]['workers']}"
        yield Candidate("workers", _for(few, f"give the DataLoader {setting}", f"dataloader_{setting}"), few, True)
    if on_gpu and (pageable := [one for one in loaders if not one["pins"]]):
        edit = _for(pageable, "give the DataLoader pin_memory=True", "dataloader_pin_memory=True")
        yield Candidate("pinning", edit, pageable)
    if not models:
        return
    first, name = models[:1], models[0]["name"] or "model"
    in_float32 = [one for one in calls if one["is_float32"]]
    convolving = [one for one in models if one["has_convolutions"]]
    draws = any(one["draws"] for one in calls)  # Dropout's masks depend on the dtype and the layout.
    if in_float32 and (survey["has_tensor_cores"] or not on_gpu):
        edit = (
            f'call the model under torch.autocast("{in_float32[0]["device"]}", torch.bfloat16), and take .float() of '
        )
        edit += "its result" if in_float32[0]["gives_a_tensor"] else "the results that you use"
        yield Candidate("autocast", _for(in_float32, edit, "bf16=True"), in_float32, draws)
    if in_float32 and survey["has_tensor_cores"] and not survey["uses_tf32"]:
        yield Candidate("tf32", 'call torch.set_float32_matmul_precision("high") at the start', first)
    if convolving and not any(one["is_channels_last"] for one in models):
        edit = f"call {convolving[0]['name'] or 'model'}.to(memory_format=torch.channels_last) before the loop"
        yield Candidate("channels-last", edit, convolving, draws)
    if optimizers and plain.trains:
        edit = _for(optimizers, f"give {optimizers[0]['type']} fused=True", 'optim="adamw_torch_fused"')
        yield Candidate("fused-optimizer", edit, optimizers)
    if convolving and on_gpu and not survey["cudnn_searches"]:
        yield Candidate("cudnn-benchmark", "set torch.backends.cudnn.benchmark = True at the start", first)
    if eager := [one for one in models if one["has_eager_attention"]]:
        yield Candidate("attention", 'load the model with attn_implementation="sdpa"', eager, True)
    if not any(one["is_compiled"] for one in models) and not plain.compiling:
        edit = _for(models, f"call {name}.compile() before the loop", "torch_compile=True")
        yield Candidate("compile", edit, models, True)
        if on_gpu:
            yield Candidate("cuda-graphs", f'call {name}.compile(mode="reduce-overhead") before the loop', models, True)


def _for(places: list[Place], edit: str, argument: str) -> str:
    return edit if places[0]["is_direct"] else f"{edit}; under Hugging Face's Trainer, that is {argument}"
