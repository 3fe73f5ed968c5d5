"""Products of large matrices, which take a card to its power limit."""

import torch

model = torch.nn.Sequential(*(torch.nn.Linear(8192, 8192, device="cuda") for _ in range(8))).bfloat16()
rows = torch.randn(32768, 8192, device="cuda").bfloat16()
with torch.inference_mode():
    for _ in range(50):
        model(rows).sum().item()
