"""Turns a trace's nested spans, its operators and Python functions, into stacks."""

from __future__ import annotations

import array
import functools
import re
import sys

import numpy as np

from gpuwhy.traces.stacks import Frame, Stacks, Tree

_PYTHON = re.compile(r"(.+)\((\d+)\): (.+)", re.DOTALL)
_ADDRESS = re.compile(r" at 0x[0-9a-f]+|(?<=^ProfilerStep)#\d+")
_STANDARD = re.compile(r"/lib/python[\d.]+/|^<(frozen|string)")
# torch.profiler cuts the folders of the import path off each file name, so packages are known by their names.
_TORCH = {"torch", "functorch", "triton", "torchgen", "typing_extensions", *sys.stdlib_module_names} - {"test", "code"}
_LIBRARIES = {
    "accelerate", "albumentations", "apex", "cv2", "datasets", "deepspeed", "diffusers", "einops", "flash_attn", "h5py",
    "IPython", "ipykernel", "librosa", "lightning", "lightning_fabric", "megatron", "numpy", "nvidia", "pandas", "peft",
    "PIL", "pyarrow", "pytorch_lightning", "scipy", "sklearn", "timm", "tokenizers", "torch_geometric", "torchaudio",
    "torchmetrics", "torchvision", "tqdm", "transformers", "vllm", "wandb", "webdataset", "xformers",
}  # fmt: skip


@functools.lru_cache(maxsize=1 << 16)
def frame_of(name: str) -> Frame:
    python = _PYTHON.fullmatch(name)
    if python is None:
        return Frame("", 0, _ADDRESS.sub("", name), "operator")
    return Frame(python[1], int(python[2]), python[3], _owner(python[1].replace("\\", "/")))


def _owner(file: str) -> str:
    installed = re.split(r"/(?:site|dist)-packages/", file)
    package = installed[-1].partition("/")[0].removesuffix(".py")
    if (
        "gpuwhy/probes/" in file
        or package in _TORCH
        or "torchinductor_" in file
        or (len(installed) == 1 and _STANDARD.search(file))
    ):
        return "torch"
    return "library" if len(installed) > 1 or package in _LIBRARIES else "user"


def stacks_of(table: np.ndarray, chains: list[tuple[Frame, ...]]) -> Stacks:
    """Each row holds a start, an end and a chain: its frame, after those of any call stack recorded with it."""
    table = table[np.lexsort((-table[:, 1], table[:, 0]))]
    tree, starts, nodes = Tree(), array.array("q"), array.array("q")
    children: dict[tuple[int, int], int] = {}
    opened = [(sys.maxsize, 0)]

    def close_until(time: int) -> None:
        while opened[-1][0] <= time:
            starts.append(opened.pop()[0])
            nodes.append(opened[-1][1])

    for first in range(0, len(table), 1 << 16):
        for start, end, chain in table[first : first + (1 << 16)].tolist():
            close_until(start)
            limit, parent = opened[-1]
            node = children.get((parent, chain))
            if node is None:
                node = children[parent, chain] = functools.reduce(tree.child, chains[chain], parent)
            opened.append((min(end, limit), node))
            starts.append(start)
            nodes.append(node)
    close_until(sys.maxsize - 1)
    return Stacks(tree, np.frombuffer(starts, np.int64), np.frombuffer(nodes, np.int64))
