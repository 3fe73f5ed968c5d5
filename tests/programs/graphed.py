"""Trains a model that runs as CUDA graphs, made by hand, by torch.compile, or of the whole step."""

import sys

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(*(nn.Sequential(nn.Linear(256, 256), nn.Dropout(0.1)) for _ in range(8))).cuda()
batch = torch.randn(64, 256, device="cuda")
if sys.argv[1] == "compiled":
    model = torch.compile(model, mode="reduce-overhead")
elif sys.argv[1] == "by-hand":
    model = torch.cuda.make_graphed_callables(model, (batch,))
optimizer = torch.optim.SGD(model.parameters(), 0.01)


def step():
    optimizer.zero_grad()
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    return loss.detach()


if sys.argv[1] == "whole":
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph, stream=stream):
        loss = step()
    for _ in range(1500):
        graph.replay()
else:
    for _ in range(1500):
        loss = step()
print(loss.item())
