"""Trains real models under `gpuwhy run`, and prints what the audit covered, cost and found. It needs timm.

With --plant, one kind of operator is made wrong by that share, and the audit should say so.
"""

import argparse
import contextlib
import itertools
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def named(**libraries):
    return [f"{library}:{name}" for library, names in libraries.items() for name in names.split()]


MODELS = named(
    torchvision="mobilenet_v3_small shufflenet_v2_x0_5 convnext_tiny vit_b_32 squeezenet1_1 resnet18 vgg11_bn alexnet",
    timm="nf_resnet26 pit_ti_224 deit_tiny_patch16_224 mixer_s32_224 resmlp_12_224 resnet10t",
    transformers="mixtral t5 bart gpt2 bert llama mistral qwen2 gpt_neox opt gemma phi bloom olmo roberta electra",
)
SLOW_TO_COMPILE = named(
    torchvision="resnext50_32x4d regnet_y_400mf efficientnet_b0 swin_t inception_v3 densenet121",
    timm="levit_128s xcit_nano_12_p16_224 mobilevit_xxs ghostnet_050 poolformer_s12",
)
PRECISIONS = ["float32", "tf32", "float16", "bfloat16"]
SIZES = {
    "hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64,
    "intermediate_size": 512, "vocab_size": 2000, "word_embed_proj_dim": 256, "decoder_layers": 2,
    "decoder_attention_heads": 4, "num_decoder_layers": 2, "decoder_start_token_id": 0,
}  # fmt: skip


def build(model, device):
    """Without dropout, since a compiled graph that draws random numbers is not audited."""
    import torch

    library, name = model.split(":")
    batch = 8 if device == "cuda" else 2
    if library == "transformers":
        import transformers

        config = transformers.AutoConfig.for_model(name)
        for key, value in SIZES.items():
            if hasattr(config, key) or key == "decoder_start_token_id":
                setattr(config, key, value)
        config.update({key: 0.0 for key in config.to_dict() if "drop" in key} | {"use_cache": False})
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[:2]
        heads = dict.fromkeys(("bert", "roberta", "electra"), "MaskedLM") | dict.fromkeys(("t5", "bart"), "Seq2SeqLM")
        net = getattr(transformers, f"AutoModelFor{heads.get(name, 'CausalLM')}").from_config(config)
        ids = torch.randint(5, 2000, (batch, 64), device=device)
        mask = (torch.arange(64, device=device) < torch.linspace(40, 64, batch, device=device)[:, None]).long()
        return net, lambda net: net(input_ids=ids, attention_mask=mask, labels=ids).loss
    if library == "timm":
        import timm

        net = timm.create_model(name, drop_rate=0.0)
    else:
        import torchvision

        net = torchvision.models.get_model(
            name, **{"aux_logits": False, "init_weights": False} if "incep" in name else {}
        )
    for part in net.modules():
        if hasattr(part, "p") and isinstance(part.p, float):
            part.p = 0.0
    images, labels = torch.randn(batch, 3, 224, 224, device=device), torch.randint(1000, (batch,), device=device)
    if "+channels_last" in sys.argv:
        net, images = net.to(memory_format=torch.channels_last), images.to(memory_format=torch.channels_last)
    return net, lambda net: torch.nn.functional.cross_entropy(net(images), labels)


def train(model, precisions, *options):
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if "+compile" in options:
        import torch._functorch.config
        import torch._inductor.config

        # In torch 2.11 it gives a float16 run the graph that was compiled for bfloat16.
        torch._functorch.config.enable_autograd_cache = False
        torch._inductor.config.triton.autotune_pointwise = False  # Searching block sizes takes much of the compiling.
    library = torch.library.Library("aten", "IMPL")
    for operator, share in (option[7:].split("=") for option in options if option.startswith("+plant:")):
        kernel = torch.library.get_kernel(f"aten::{operator}", device.upper())

        def wrong(keys, *args, kernel=kernel, share=float(share), **kwargs):
            result = kernel.call_boxed(keys, *args, **kwargs)
            first = result if isinstance(result, torch.Tensor) else next(one for one in result if one is not None)
            first.mul_(1 if first.dtype is torch.float64 else 1 + share)
            return result

        library.impl(operator, wrong, device.upper(), with_keyset=True, allow_override=True)
    for precision in precisions.split(","):
        torch.manual_seed(0)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
        net, loss_of = build(model, device)
        optimizer = torch.optim.AdamW(net.to(device).train().parameters(), 1e-4)
        net = torch.compile(net) if "+compile" in options else net
        scaler = torch.amp.GradScaler(device, init_scale=64, enabled=precision == "float16")
        for _ in range(3):
            with torch.autocast(device, getattr(torch, precision)) if "16" in precision else contextlib.nullcontext():
                loss = loss_of(net)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()


def watch(words, flags):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "gpuwhy", "run", *flags, "-o", "record", "--json", "report.json"]
        done = subprocess.run(
            [*command, Path(__file__).resolve(), "--train", *words], cwd=folder, capture_output=True, text=True
        )
        report = json.loads(Path(folder, "report.json").read_text())
        lines = [line for path in Path(folder, "record").glob("*.jsonl") for line in path.read_text().splitlines()]
    audit = next((event for event in map(json.loads, lines) if event.get("event") == "audit"), None)
    if audit is None or report["exit_status"]:
        return f"{' '.join(words)}: failed: {done.stderr[-400:]}"
    notes = [f"{one['kind']}: {one['title']} {one['explanation']}" for one in report["findings"]]
    notes += [spot for spot in report["not_checked"] if "of a compiled graph" in spot or "probe failed" in spot]
    counts = (
        "{audited}/{signatures} signatures, {waiting} out of time, {graphs_audited}/{graphs} graphs, {seconds:.1f} s"
    )
    return " | ".join([" ".join(words), counts.format(**audit), *notes])


if __name__ == "__main__" and sys.argv[1:2] == ["--train"]:
    train(*sys.argv[2:])
elif __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS + SLOW_TO_COMPILE)
    parser.add_argument("--precisions", nargs="+", default=PRECISIONS, help="those joined by commas share a process")
    parser.add_argument("--with", dest="options", nargs="+", default=[], choices=["compile", "channels_last"])
    parser.add_argument("--plant", nargs="+", default=[None], metavar="OPERATOR=SHARE")
    parser.add_argument("--deep", action="store_true", help="without the audit's limit on time")
    parser.add_argument("--jobs", type=int, default=1)
    chosen = parser.parse_args()
    runs = [
        [model, precision, *(f"+{option}" for option in chosen.options), *[f"+plant:{plant}"] * bool(plant)]
        for model, precision, plant in itertools.product(chosen.models, chosen.precisions, chosen.plant)
    ]
    with ThreadPoolExecutor(chosen.jobs) as pool:
        list(pool.map(lambda words: print(watch(words, ["--deep"] * chosen.deep), flush=True), runs))
