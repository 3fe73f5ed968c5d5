"""How quickly compressed input past the limits is refused, under a cap of 1 GiB on address space."""

import bz2
import gzip
import lzma
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MIB = 1 << 20
PROGRESS, ROW = b"step 10 loss 0.41 lr 3e-4 tokens/s 21934\n", b"1000000,0.41234567\n"
# The command, the file, its start, the line that is repeated, and the MiB that it unpacks to.
INPUTS = [
    (["compare"], "rows.csv.gz", b"step,loss\n", ROW, 250),
    (["compare"], "large.csv.gz", b"step,loss\n", ROW, 300),
    (["compare"], "console.log.gz", b"", PROGRESS, 250),
    (["compare"], "history.json.gz", b"[", b'{"step": 1000, "loss": 0.41},\n', 250),
    (["explain"], "train.log.gz", b"", PROGRESS, 4096),
    (["explain"], "train.log.xz", b"", PROGRESS, 1024),
    (["explain"], "train.log.bz2", b"", PROGRESS, 300),
    (["profile", "--trace"], "trace.json.gz", b'{"traceEvents": [', b'{"ph": "X", "ts": 1, "dur": 1},\n', 4096),
]


def write(path, start, line, mebibytes):
    """Each of these formats may hold one packed stream after another."""
    pack = {".gz": gzip, ".xz": lzma, ".bz2": bz2}[path.suffix].compress
    path.write_bytes(pack(start + line) + pack(line * (MIB // len(line))) * mebibytes)


def main():
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    os.environ["OMP_NUM_THREADS"] = "1"  # Each of numpy's threads takes address space.
    with tempfile.TemporaryDirectory() as folder:
        for command, name, *content in INPUTS:
            write(Path(folder, name), *content)
            words = [sys.executable, "-m", "gpuwhy", *command, *[name] * (2 if command == ["compare"] else 1)]
            started = time.perf_counter()
            done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
            seconds = time.perf_counter() - started
            print(f"{content[-1]} MiB, {seconds:.1f} s, status {done.returncode}: {done.stderr.strip()}", flush=True)


if __name__ == "__main__":
    main()
