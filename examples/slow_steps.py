"""A training loop with one chosen reason to be slow. It needs a GPU.

gpuwhy profile examples/slow_steps.py host-sync
gpuwhy profile examples/slow_steps.py host-sync --fixed
"""

import argparse
import time

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("way")
parser.add_argument("--fixed", action="store_true")
options = parser.parse_args()
STEPS, WARM_UP = {"launch-bound": (150, 20), "cudnn-search": (16, 3)}.get(options.way, (56, 20))


def slow(way):
    return options.way == way and not options.fixed


def chosen(way):
    return options.way == way


class Photos(torch.utils.data.Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        time.sleep(0.04)  # input-bound
        return torch.rand(8)


def captured_step():
    """The first pass is the warm-up that a capture needs, on the stream that it will use."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    for context in (torch.cuda.stream(stream), torch.cuda.graph(graph, stream=stream)):
        optimizer.zero_grad()
        with context:
            model(images).square().mean().backward()
            optimizer.step()
    return graph


torch.manual_seed(0)
torch.backends.cudnn.benchmark = chosen("cudnn-search")
many_small_layers = chosen("launch-bound") or chosen("data-parallel")
width, depth, batch = (16, 40, 8) if many_small_layers else (32, 2, 64) if chosen("cudnn-search") else (128, 8, 128)
model = nn.Sequential(*(nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.ReLU()) for _ in range(depth))).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.001)
images = torch.randn(batch, width, 56, 56, device="cuda")
on_the_host = images.cpu()
if slow("data-parallel"):
    model = nn.DataParallel(model, device_ids=[number % torch.cuda.device_count() for number in range(4)])
torch._dynamo.config.cache_size_limit = STEPS
squash = torch.compile(lambda x: x.tanh() + 1, backend="eager", dynamic=options.fixed) if chosen("recompiles") else None
steps = torch.utils.data.DataLoader(Photos(), num_workers=8 * options.fixed) if chosen("input-bound") else range(STEPS)
graph = captured_step() if chosen("launch-bound") and options.fixed else None

for step, _ in enumerate(steps):
    if step == WARM_UP:
        torch.cuda.synchronize()
        start = time.perf_counter()
    if graph is not None:
        graph.replay()
        continue
    inputs = on_the_host.cuda() if slow("transfer-bound") else images  # transfer-bound
    if slow("cudnn-search"):
        inputs = inputs[: batch - step]
    outputs = model(inputs)  # launch-bound data-parallel cudnn-search
    if squash is not None:
        outputs = squash(outputs[: batch - step])  # recompiles
    optimizer.zero_grad()
    outputs.square().mean().backward()
    optimizer.step()
    if slow("host-sync"):
        total = sum(value.item() for value in outputs.detach().flatten()[:1500])  # host-sync
    if slow("host-compute"):
        total = sum(number % 7 for number in range(700_000))  # host-compute
    if slow("allocator-churn"):
        del outputs
        torch.cuda.empty_cache()  # allocator-churn
torch.cuda.synchronize()
print(f"{(time.perf_counter() - start) / (STEPS - WARM_UP) * 1e3:.2f} ms/step")
