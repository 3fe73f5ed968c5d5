import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

FIXED = "--fixed" in sys.argv


def build_model():
    return nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.5),
        nn.Linear(8 * 6 * 6, 3),
    )


def train_one_epoch(model, loader, optimizer):
    model.train()
    for scans, grade in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(scans), grade).backward()
        optimizer.step()


def validate(model, loader):
    if FIXED:
        model.eval()
    correct = 0
    with torch.no_grad():
        for scans, grade in loader:
            correct += (model(scans).argmax(1) == grade).sum().item()
    return correct / len(loader.dataset)


def main():
    torch.manual_seed(21)
    grade = torch.randint(3, (800,))
    scans = 0.35 * torch.randn(3, 1, 12, 12)[grade] + torch.randn(800, 1, 12, 12)
    train_set, val_set = random_split(TensorDataset(scans, grade), [640, 160])
    train_loader = DataLoader(train_set, batch_size=32, shuffle=True)
    val_loader = DataLoader(val_set, batch_size=16)
    model = build_model()
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    for epoch in range(5):
        train_one_epoch(model, train_loader, optimizer)
        print(f"epoch {epoch}: val acc {validate(model, val_loader):.3f}")


if __name__ == "__main__":
    main()
