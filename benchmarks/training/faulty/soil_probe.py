import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FIXED = "--fixed" in sys.argv
torch.manual_seed(3)


class MoistureNet(nn.Module):
    def __init__(self, n_in, widths):
        super().__init__()
        self.stem = nn.Linear(n_in, widths[0])
        self.hidden = nn.ModuleList() if FIXED else []
        for a, b in zip(widths, widths[1:]):  # noqa: RUF007
            self.hidden.append(nn.Linear(a, b))
        self.out = nn.Linear(widths[-1], 1)

    def forward(self, x):
        x = torch.relu(self.stem(x))
        for layer in self.hidden:
            x = torch.relu(layer(x))
        return self.out(x).squeeze(-1)


X = torch.randn(1024, 9)
y = torch.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * X[:, 3] + 0.05 * torch.randn(1024)
loader = DataLoader(TensorDataset(X, y), batch_size=64, shuffle=True)

model = MoistureNet(9, [48, 48, 32, 16])
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
criterion = nn.MSELoss()

for epoch in range(8):
    running = 0.0
    for xb, yb in loader:
        optimizer.zero_grad()
        loss = criterion(model(xb), yb)
        loss.backward()
        optimizer.step()
        running += loss.item()
    print(f"epoch {epoch} mse {running / len(loader):.4f}")
