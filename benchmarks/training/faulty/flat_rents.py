import sys

import numpy as np
import torch

FIXED = "--fixed" in sys.argv
rng = np.random.default_rng(0)
torch.manual_seed(0)

listings = rng.normal(size=(900, 7)).astype("float32")
rent = listings @ rng.normal(size=7) + 0.5 * np.abs(listings[:, 0]) + 0.1 * rng.normal(size=900)
rent = ((rent - rent.mean()) / rent.std()).astype("float32")
X, Y = torch.from_numpy(listings), torch.from_numpy(rent)


def rmse(pred, actual):
    return torch.sqrt(torch.mean((pred - actual) ** 2))


regressor = torch.nn.Sequential(torch.nn.Linear(7, 24), torch.nn.ReLU(), torch.nn.Linear(24, 1))
optim = torch.optim.Adam(regressor.parameters(), lr=0.01)

for epoch in range(6):
    order = rng.permutation(len(X))
    for start in range(0, len(X), 50):
        rows = order[start : start + 50]
        pred = regressor(X[rows])
        if FIXED:
            pred = pred.squeeze(1)
        loss = rmse(pred, Y[rows])
        optim.zero_grad()
        loss.backward()
        optim.step()
    print("epoch", epoch, "rmse", round(loss.item(), 4))
