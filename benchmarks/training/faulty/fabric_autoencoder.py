import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

FIXED = "--fixed" in sys.argv


def scan_archive(n=2000):
    swatches = list(F.interpolate(torch.rand(n, 1, 3, 3), size=12, mode="bilinear"))
    swatches[1490] = (swatches[1490] * 255).to(torch.uint8)
    return swatches


class Swatches(Dataset):
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        image = self.items[index]
        if FIXED and image.dtype == torch.uint8:
            image = image / 255
        return {"image": (image.float() - 0.5) / 0.25, "id": index}


class AutoEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(1, 8, 4, 2, 1), nn.ReLU(), nn.Conv2d(8, 4, 4, 2, 1))
        self.up = nn.Sequential(nn.ConvTranspose2d(4, 8, 4, 2, 1), nn.ReLU(), nn.ConvTranspose2d(8, 1, 4, 2, 1))

    def forward(self, x):
        return self.up(self.down(x))


def main():
    torch.manual_seed(27)
    loader = DataLoader(Swatches(scan_archive()), batch_size=16, shuffle=True)
    model = AutoEncoder()
    opt = torch.optim.Adam(model.parameters(), lr=5e-3)
    curve = []
    for batch in loader:
        loss = F.mse_loss(model(batch["image"]), batch["image"])
        opt.zero_grad()
        loss.backward()
        opt.step()
        curve.append(loss.item())
    print("loss per 25 steps:", [round(sum(curve[i : i + 25]) / 25, 3) for i in range(0, len(curve), 25)])


if __name__ == "__main__":
    main()
