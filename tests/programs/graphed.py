"""Trains a model that runs as CUDA graphs, made by hand or by torch.compile."""

import sys

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(*(nn.Sequential(nn.Linear(256, 256), nn.Dropout(0.1)) for _ in range(8))).cuda()
batch = torch.randn(64, 256, device="cuda")
if sys.argv[1] == "compiled":
    model = torch.compile(model, mode="reduce-overhead")
else:
    model = torch.cuda.make_graphed_callables(model, (batch,))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(1500):
    optimizer.zero_grad()
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
print(loss.item())
