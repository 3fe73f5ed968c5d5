"""What a stack says that the host is doing."""

from __future__ import annotations

import enum
import re

import numpy as np

from gpuwhy.traces.stacks import Frame, Tree


class Doing(enum.IntFlag):
    LOADING = enum.auto()
    COMPILING = enum.auto()
    REPLICATING = enum.auto()
    SCATTERING = enum.auto()
    GATHERING = enum.auto()
    AWAITING_REPLICAS = enum.auto()
    DATA_PARALLEL = enum.auto()
    COLLECTIVE = enum.auto()
    BACKWARD = enum.auto()
    OPTIMIZER = enum.auto()
    TUNABLE = enum.auto()  # A convolution or attention, for which cuDNN chooses a plan for each shape.
    EMPTYING_CACHE = enum.auto()
    PINNING = enum.auto()
    SAVING = enum.auto()
    COLLATING = enum.auto()


# Each is searched in "/file:function", where an operator's file is empty.
_PLACES = {
    Doing.LOADING: r"/torch/utils/data/|:enumerate\(DataLoader\)|/torch/serialization.py:load$"
    r"|/(PIL|h5py|webdataset|pandas/io|nvidia/dali|torchvision/io|torchvision/datasets|torchdata)/"
    r"|/datasets/(arrow_dataset|iterable_dataset)|/numpy/lib/_?npyio|/queue.py:(Queue.)?get$",
    Doing.COMPILING: r"/_dynamo/convert_frame|/_inductor/(runtime/benchmarking|async_compile)"
    r"|/_inductor/compile_fx(?!.*:(cudagraphify|run$))"  # Those two replay a CUDA graph in every step.
    r"|\(dynamo_timed\)|/triton/(compiler/|runtime/autotuner.py:.*bench)"
    r"|triton_heuristics.py:.*autotune_to_one",
    Doing.REPLICATING: r"/nn/parallel/replicate.py|:Broadcast$",
    Doing.SCATTERING: r"/nn/parallel/data_parallel.py:.*scatter$|:Scatter$",
    Doing.GATHERING: r"/nn/parallel/data_parallel.py:.*gather$|:Gather$",
    Doing.AWAITING_REPLICAS: r"/nn/parallel/parallel_apply.py",
    Doing.DATA_PARALLEL: r"/nn/parallel/data_parallel.py|:DataParallel.forward$",
    Doing.COLLECTIVE: r"/distributed/distributed_c10d.py|/nn/parallel/distributed.py:.*_(sync_|distributed_broadcast)"
    r"|:(c10d::|gloo:|nccl:)",
    Doing.BACKWARD: r"/torch/autograd/(__init__|graph).py:(backward|grad|_engine_run_backward)$|:autograd::engine",
    Doing.OPTIMIZER: r"/torch/optim/|:Optimizer.step#",
    Doing.TUNABLE: r"/nn/modules/conv.py|:aten::(convolution|cudnn_convolution|conv\dd|_?scaled_dot_product)",
    Doing.EMPTYING_CACHE: r"/memory.py:empty_cache$|:<built-in function _cuda_emptyCache",
    Doing.PINNING: r":aten::_?pin_memory",
    Doing.SAVING: r"/torch/serialization.py:save$",
    Doing.COLLATING: r"/torch/utils/data/_utils/collate.py",
}
# Calls into C leave no frame, so the line itself must tell.
_LINES = {
    Doing.LOADING: r"\b(imread|imdecode|fromfile|read_image|fread|read_parquet)\("
    r"|\b(pickle|json|np|numpy)\.load\(|\.read\(",
    Doing.TUNABLE: r"scaled_dot_product_attention\(|\bconv(_transpose)?\dd\(",
    Doing.PINNING: r"\.pin_memory\(",
}
_PLACE_PATTERNS = [(int(doing), re.compile(pattern)) for doing, pattern in _PLACES.items()]
_LINE_PATTERNS = [(int(doing), re.compile(pattern)) for doing, pattern in _LINES.items()]


def activities(tree: Tree) -> np.ndarray:
    """The flags of `Doing` for each node."""
    known: dict[Frame, tuple[int, int]] = {}
    inherited, own = [0], [0]
    for parent, frame in zip(tree.parents[1:], tree.frames[1:]):
        if frame not in known:
            place = f"/{frame.file}:{frame.function}"
            known[frame] = (
                sum(doing for doing, pattern in _PLACE_PATTERNS if pattern.search(place)),
                sum(doing for doing, pattern in _LINE_PATTERNS if pattern.search(frame.source)),
            )
        inherited.append(inherited[parent] | known[frame][0])
        own.append(inherited[-1] | known[frame][1])
    return np.array(own, np.int64)
