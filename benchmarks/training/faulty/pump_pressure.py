import math
import sys

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

FIXED = "--fixed" in sys.argv
CYCLE_S = 40.0


def read_log(n=1500):
    rng = np.random.default_rng(3)
    stamps = 1_717_200_000 + np.arange(n, dtype=np.int64)
    flow = rng.normal(size=n)
    pressure = np.sin(2 * np.pi * (stamps - stamps[0]) / CYCLE_S) + 0.4 * flow + 0.05 * rng.normal(size=n)
    return stamps, flow, pressure


class PumpLog(Dataset):
    def __init__(self, stamps, flow, pressure):
        stamps = torch.from_numpy(stamps)
        if not FIXED:
            stamps = stamps.float()
        phase = 2 * math.pi * (stamps - stamps[0]) / CYCLE_S
        self.x = torch.stack([phase.sin(), phase.cos(), torch.from_numpy(flow).float()], dim=1)
        self.y = torch.from_numpy(pressure).float().unsqueeze(1)

    def __len__(self):
        return len(self.y)

    def __getitem__(self, i):
        return self.x[i], self.y[i]


def main():
    torch.manual_seed(3)
    loader = DataLoader(PumpLog(*read_log()), batch_size=50, shuffle=True)
    model = nn.Sequential(nn.Linear(3, 32), nn.Tanh(), nn.Linear(32, 1))
    opt = torch.optim.Adam(model.parameters(), lr=5e-3)
    for epoch in range(4):
        total = 0.0
        for x, y in loader:
            loss = nn.functional.mse_loss(model(x), y)
            opt.zero_grad()
            loss.backward()
            opt.step()
            total += loss.item()
        print(f"epoch={epoch} mse={total / len(loader):.4f}")


if __name__ == "__main__":
    main()
