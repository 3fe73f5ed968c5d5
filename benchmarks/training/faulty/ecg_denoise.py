import sys
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv


@dataclass
class Config:
    lr: float = 2e-3
    accum: int = 2
    max_norm: float = 0.5
    updates: int = 70
    batch: int = 16


def beats(n):
    t = torch.linspace(0, 1, 40)
    centre = 0.2 + 0.6 * torch.rand(n, 1)
    clean = 2 * torch.exp(-(((t - centre) / 0.06) ** 2)) - 0.5 * torch.exp(-(((t - centre - 0.15) / 0.1) ** 2))
    return clean + 0.3 * torch.randn_like(clean), clean


class Trainer:
    def __init__(self, model, cfg):
        self.model, self.cfg = model, cfg
        self.opt = torch.optim.AdamW(model.parameters(), lr=cfg.lr)
        self.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**14)

    def accumulate(self, noisy, clean):
        with torch.autocast("cpu", dtype=torch.float16):
            loss = F.mse_loss(self.model(noisy), clean) / self.cfg.accum
        self.scaler.scale(loss).backward()
        return loss.item()

    def update(self):
        if FIXED:
            self.scaler.unscale_(self.opt)
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), self.cfg.max_norm)
        if not FIXED:
            self.scaler.unscale_(self.opt)
        self.scaler.step(self.opt)
        self.scaler.update()
        self.opt.zero_grad()
        return float(norm)

    def fit(self):
        for i in range(1, self.cfg.updates + 1):
            loss = sum(self.accumulate(*beats(self.cfg.batch)) for _ in range(self.cfg.accum))
            norm = self.update()
            if i % 10 == 0:
                print(f"update {i:3d} | loss {loss:.4f} | norm {norm:.3f}")


if __name__ == "__main__":
    torch.manual_seed(2)
    net = nn.Sequential(nn.Linear(40, 48), nn.SiLU(), nn.Linear(48, 16), nn.SiLU(), nn.Linear(16, 40))
    Trainer(net, Config()).fit()
