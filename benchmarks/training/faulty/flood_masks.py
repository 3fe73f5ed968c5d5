import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FIXED = "--fixed" in sys.argv


def tiles(n, size=16):
    terrain = F.interpolate(torch.randn(n, 1, 4, 4), size=size, mode="bilinear")
    water = (terrain < -0.6).float()
    bands = torch.cat([terrain, 1 - water], 1) + 0.7 * torch.randn(n, 2, size, size)
    return TensorDataset(bands, water)


class DiceBCELoss(nn.Module):
    def __init__(self, smooth=1.0):
        super().__init__()
        self.smooth = smooth

    def forward(self, logits, mask):
        bce = F.binary_cross_entropy_with_logits(logits, mask)
        pred = torch.sigmoid(logits)
        if not FIXED:
            pred = (pred > 0.5).float()
        overlap = (pred * mask).sum()
        dice = 1 - (2 * overlap + self.smooth) / (pred.sum() + mask.sum() + self.smooth)
        return 0.3 * bce + 0.7 * dice


def fit(model, loader, epochs):
    criterion = DiceBCELoss()
    opt = torch.optim.Adam(model.parameters(), 3e-3)
    for epoch in range(epochs):
        seen = []
        for bands, mask in loader:
            loss = criterion(model(bands), mask)
            opt.zero_grad()
            loss.backward()
            opt.step()
            seen.append(loss.item())
        print(f"epoch {epoch + 1}/{epochs} loss {sum(seen) / len(seen):.4f}")


if __name__ == "__main__":
    torch.manual_seed(9)
    segmenter = nn.Sequential(
        nn.Conv2d(2, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 1, 1)
    )
    fit(segmenter, DataLoader(tiles(240), batch_size=12, shuffle=True), epochs=4)
