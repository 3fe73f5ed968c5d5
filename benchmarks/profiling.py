"""How true `gpuwhy profile` is, and what it costs beside torch.profiler. It needs a GPU and torchvision.

python benchmarks/profiling.py accuracy [--keep FOLDER] [--copies N] ["PROGRAM ARGUMENTS" ...]
python benchmarks/profiling.py cost [--copies N]

A program must print "N ms/step", and be fast with --fixed. The default is each way of examples/slow_steps.py.
All processes import torch at once, and then have the GPU in turn. The speed of a host-bound program differs by several
percent from one process to the next, so --copies runs each N times and compares the medians.
"""

import argparse
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parent.parent / "examples" / "slow_steps.py"
NAMED_AFTER_THEIR_KIND = ["input-bound", "host-compute", "host-sync", "launch-bound", "transfer-bound"]
NAMED_AFTER_THEIR_KIND += ["allocator-churn", "data-parallel"]
KINDS = {way: way for way in NAMED_AFTER_THEIR_KIND} | {"cudnn-search": "retuning", "recompiles": "retuning"}
AWAIT_TURN = """
import gc, runpy, sys, torch, torchvision
torch.nn.Conv2d(8, 8, 3).cuda()(torch.ones(1, 8, 8, 8).cuda()).sum().backward()
input("ready\\n")
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
gc.collect(), torch.cuda.empty_cache()
print("done", flush=True)
sys.stdin.read()
"""
BLOCKS, BLOCK_STEPS = 8, 8
PHASE_STEPS = BLOCKS * BLOCK_STEPS


def start(words, record=None, options=()):
    """With a `record`, under gpuwhy."""
    profiler = [sys.executable, "-m", "gpuwhy", "profile", "-o", record, "--json", f"{record}.json", *options]
    command = [*(profiler if record else []), sys.executable, *words]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL if record else None}
    # Or the first run would leave the kernels that cuDNN compiles for the next.
    environment = {**os.environ, "CUDA_CACHE_DISABLE": "1"}
    return subprocess.Popen(list(map(str, command)), text=True, env=environment, **pipes)


def take_turn(process):
    """The step time that it prints."""
    print(file=process.stdin, flush=True)
    printed = re.match(r"([\d.]+) ms/step", process.stdout.readline())
    process.stdout.readline()
    return float(printed[1]) if printed else float("nan")


def report_of(record):
    return json.loads(Path(f"{record}.json").read_text())


def accuracy(programs, folder, copies=1):
    """None ends before the last turn, since a CUDA context that goes away stalls the launches of others."""
    runs, labels = {}, {}
    for words in programs:
        name = words[-1] if len(words) > 1 else Path(words[0]).stem
        labels[name] = [name, *(f"{name}-{copy}" for copy in range(2, copies + 1))]
        for label in labels[name]:
            records = [([], None), ([], folder / label), (["--fixed"], None), (["--fixed"], folder / f"{label}--fixed")]
            runs[label] = [start(["-c", AWAIT_TURN, *words, *flags], record) for flags, record in records]
    everyone = [process for processes in runs.values() for process in processes]
    for process in everyone:
        process.stdout.readline()
    steps = {}
    for label, processes in runs.items():
        times = steps[label] = [take_turn(process) for process in processes]
        print("{}: {:.2f} ms a step, {:.2f} under gpuwhy, and {:.2f} when fixed".format(label, *times), flush=True)
    for process in everyone:
        process.stdin.close()
    for process in everyone:
        process.wait()
    print(f"{'program':18} {'found':16} {'step: told':>10} {'plain':>8} {'gain: told':>10} {'twin':>6}  the twin gets")
    for name, own in labels.items():
        print(f"{name:18}", row_of(own, steps, folder))


def row_of(labels, steps, folder):
    reports = [report_of(folder / label) for label in labels]
    firsts = [report["findings"][0] for report in reports]
    told = statistics.median(report["profile"]["step_ms"] for report in reports)
    gain = statistics.median(first["evidence"].get("gain", 1) for first in firsts)
    plain, _, fixed, _ = map(statistics.median, zip(*(steps[label] for label in labels)))
    left = [found for label in labels for found in report_of(folder / f"{label}--fixed")["findings"]]
    kinds, twin_kinds = (", ".join(dict.fromkeys(found["kind"] for found in group)) for group in (firsts, left))
    return f"{kinds:16} {told:10.2f} {plain:8.2f} {gain:10.2f} {plain / fixed:6.2f}  {twin_kinds}"


def serve_blocks():
    """Swin-T at batch 8, which is launch-bound. Each line of input asks for a block, or switches torch.profiler."""
    import torch
    import torchvision

    model = torchvision.models.swin_t().cuda().eval().requires_grad_(False)
    images, profiler = torch.randn(8, 3, 224, 224, device="cuda"), contextlib.ExitStack()
    for line in sys.stdin:
        times = [0]
        if line == "start\n":
            profiler.enter_context(torch.profiler.profile(with_stack=True))
        elif line == "stop\n":
            profiler.close()
        else:
            for _ in range(int(line)):
                before = time.perf_counter()
                model(images)
                times.append(time.perf_counter() - before)
        print(statistics.median(times[1:] or times), flush=True)


def ask(processes, request):
    for process in processes:
        print(request, file=process.stdin, flush=True)
    return [float(process.stdout.readline()) for process in processes]


def alternate(groups):
    """Each process's median step, over the median of the plain ones."""
    blocks = {process: [] for turn in zip(*groups.values()) for process in turn}
    for _ in range(BLOCKS):
        for process, times in blocks.items():
            times += ask([process], BLOCK_STEPS)
    steps = {name: [statistics.median(blocks[process]) for process in group] for name, group in groups.items()}
    return {name: [step / statistics.median(steps["plain"]) for step in found] for name, found in steps.items()}


def spread(ratios):
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def cost(folder, copies):
    program, window = [__file__, "blocks"], ["--skip", BLOCK_STEPS, "--steps", PHASE_STEPS]
    groups = {
        "plain": [start(program) for _ in range(copies)],
        "gpuwhy profile": [start(program, folder / f"cost-{copy}", window) for copy in range(copies)],
        "torch.profiler": [start(program) for _ in range(copies)],
    }
    everyone = [process for processes in groups.values() for process in processes]
    ask(everyone, BLOCK_STEPS)
    ask(groups["torch.profiler"], "start")
    inside = alternate(groups)
    ask(groups["torch.profiler"], "stop")
    ask(everyone, PHASE_STEPS + BLOCK_STEPS)
    after = alternate(groups)
    for process in everyone:
        process.communicate()
    assert all(report_of(folder / f"cost-{copy}")["profile"]["gpu_busy"] for copy in range(copies))
    for name in groups:
        print(f"{name}: {spread(inside[name])} inside the window, {spread(after[name])} after it")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["accuracy", "cost", "blocks"])
    parser.add_argument("programs", nargs="*", type=str.split)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where the records stay")
    parser.add_argument("--copies", type=int, metavar="N", help="processes of each kind: 1 for accuracy, 8 for cost")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if options.measure == "accuracy":
            accuracy(options.programs or [[EXAMPLE, way] for way in KINDS], folder, options.copies or 1)
        elif options.measure == "cost":
            cost(folder, options.copies or 8)
        else:
            serve_blocks()


if __name__ == "__main__":
    main()
