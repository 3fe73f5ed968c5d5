import copy
import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(4)


class Denoiser(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(3, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 2)
        )

    def forward(self, x, t):
        return self.net(torch.cat([x, t], dim=1))


class EMA:
    def __init__(self, model, decay, dtype):
        self.decay = decay
        self.module = copy.deepcopy(model).to(dtype).eval().requires_grad_(False)

    @torch.no_grad()
    def update(self, model):
        for avg, p in zip(self.module.parameters(), model.parameters()):
            avg.mul_(self.decay).add_(p.to(avg.dtype), alpha=1 - self.decay)


def noised_outline(n):
    angle = 6.283 * torch.rand(n)
    points = torch.stack([angle.sin(), (2 * angle).sin()], 1)
    t, noise = torch.rand(n, 1), torch.randn(n, 2)
    return (1 - t).sqrt() * points + t.sqrt() * noise, t, noise


model = Denoiser()
ema = EMA(model, decay=0.999, dtype=torch.float32 if FIXED else torch.bfloat16)
opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
val_x, val_t, val_noise = noised_outline(512)

for step in range(1, 281):
    x, t, noise = noised_outline(96)
    loss = (model(x, t) - noise).pow(2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    ema.update(model)
    if step % 70 == 0:
        dtype = next(ema.module.parameters()).dtype
        with torch.no_grad():
            pred = ema.module(val_x.to(dtype), val_t.to(dtype)).float()
        print(f"{step}: train {loss.item():.4f}  averaged {(pred - val_noise).pow(2).mean():.4f}")
