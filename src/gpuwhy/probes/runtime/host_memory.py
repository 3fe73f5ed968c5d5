"""How much memory the host can spare for a copy of the program's tensors."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

SHARE = 1 / 4
_CGROUP_FILES = (("memory.max", "memory.current"), ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"))


def spare() -> int:
    """In bytes. The ranks of a host all ask at about the same time."""
    ranks = os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("SLURM_NTASKS_PER_NODE") or ""
    return int(SHARE * available() / max(1, int(ranks) if ranks.isdecimal() else 1))


def available() -> int:
    """The least that the host and each control group above this process leave."""
    try:
        free = [int(_read("/proc/meminfo").partition("MemAvailable:")[2].split()[0]) << 10]
        groups = {line.split(":", 2)[2] for line in _read("/proc/self/cgroup").splitlines()}
    except (OSError, IndexError, ValueError):
        return 0
    folders = {
        "/".join(parts[:end]) for parts in (group.split("/") for group in groups) for end in range(len(parts) + 1)
    }
    for folder in folders:
        for files in _CGROUP_FILES:
            with contextlib.suppress(OSError, ValueError):  # No such group, or its limit is "max".
                paths = [f"/sys/fs/cgroup/{os.path.dirname(f)}/{folder}/{os.path.basename(f)}" for f in files]
                limit, used = (int(_read(path)) for path in paths)
                free.append(limit - used)
    return min(free)


def _read(path: str) -> str:
    return Path(path).read_text()  # Tests often mock the built-in open.
