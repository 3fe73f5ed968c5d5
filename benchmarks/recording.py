"""What `gpuwhy record` adds to the training of a ResNet-50, how large the record is, and how long `compare` takes.

The second record uses channels_last, so that its rounding differs, and every step has to be aligned.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GPUWHY = [sys.executable, "-m", "gpuwhy"]


def train(batch, steps, layout):
    import torch
    import transformers

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))  # A ResNet-50.
    model.to(device, memory_format=getattr(torch, layout))
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    for _ in range(steps):
        loss = model(torch.randn(batch, 3, 224, 224).to(device), labels=torch.randint(1000, (batch,)).to(device)).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(loss.item())


def timed(*words):
    start = time.perf_counter()
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - start, done.stdout


def processor_seconds():
    """Of the finished children. On a shared machine it is steadier than the clock."""
    return os.times().children_user + os.times().children_system


def measure(options, folder):
    program = [sys.executable, __file__, "--batch", options.batch, "--steps", options.steps, "--train"]
    plain, loss = timed(*program, "contiguous_format")
    plain_work = processor_seconds()
    print(f"plain run   {plain:.1f} s for {options.steps} steps of batch {options.batch}", flush=True)
    recorded, same_loss = timed(*GPUWHY, "record", "-o", folder / "a", "--", *program, "contiguous_format")
    added_work = processor_seconds() - 2 * plain_work
    print(f"recording   adds {recorded - plain:.1f} s, and {added_work:.1f} s of processor time")
    print(f"last loss   {'the same' if loss == same_loss else 'DIFFERS'} with and without the recording")
    print(f"record      {sum(path.stat().st_size for path in (folder / 'a').iterdir()) / 1e6:.1f} MB", flush=True)
    timed(*GPUWHY, "record", "-o", folder / "b", "--", *program, "channels_last")
    compared, _ = timed(*GPUWHY, "compare", "--json", folder / "report.json", folder / "a", folder / "b")
    finding = json.loads((folder / "report.json").read_text())["findings"][0]
    print(f"comparing   {compared:.1f} s: {finding['title']}; {'; '.join(finding['explanation'])}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--train", metavar="LAYOUT", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train:
        train(options.batch, options.steps, options.train)
        return
    with tempfile.TemporaryDirectory() as folder:
        measure(options, Path(folder))


main()
