import sys

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

FIXED = "--fixed" in sys.argv


def station_export(n=3200):
    rng = np.random.default_rng(41)
    rain = rng.gamma(2.0, 0.5, size=(n, 8))
    level = rain @ np.linspace(0.05, 0.4, 8) + 0.05 * rng.normal(size=n)
    level[1371] = -9999.0
    return rain, level


class Gauge(Dataset):
    def __init__(self):
        rain, level = station_export()
        keep = level > -100 if FIXED else ~np.isnan(level)
        self.rain = torch.tensor(rain[keep], dtype=torch.float32)
        self.level = torch.tensor(level[keep], dtype=torch.float32)

    def __len__(self):
        return len(self.level)

    def __getitem__(self, i):
        return self.rain[i], self.level[i]


torch.manual_seed(41)
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1), nn.Flatten(0))
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
mse = nn.MSELoss()
losses = []
for rain, level in DataLoader(Gauge(), batch_size=25):
    loss = mse(model(rain), level)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print("mean loss per 16 steps:", np.round(np.reshape(losses, (-1, 16)).mean(1), 3).tolist())
