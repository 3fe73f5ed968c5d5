"""Two ranks on one card, over gloo. Without --fixed, the second prepares its batch slowly."""

import sys

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)).cuda())
optimizer = torch.optim.SGD(model.parameters(), 0.01)
words = 1_000_000 if dist.get_rank() == 1 and "--fixed" not in sys.argv else 1
for _ in range(80):
    length = sum(len(str(word)) for word in range(words))  # straggler
    optimizer.zero_grad()
    model(torch.full((32, 64), 1 / length, device="cuda")).square().mean().backward()
    optimizer.step()
del model
dist.destroy_process_group()
