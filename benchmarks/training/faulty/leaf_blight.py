import sys

import torch
import torch.nn as nn
import torch.optim as optim

FIXED = "--fixed" in sys.argv
CLASSES = ["healthy", "rust", "blight", "mildew", "scab"]


class SmallConvNet(nn.Module):
    def __init__(self, num_classes=100):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1),
            nn.BatchNorm2d(8),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(8, 16, 3, padding=1),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(2),
        )
        self.fc = nn.Linear(64, num_classes)

    def forward(self, x):
        return self.fc(self.features(x).flatten(1))


def make_optimizer(model):
    return optim.SGD(model.parameters(), lr=0.02, momentum=0.9)


def main():
    torch.manual_seed(0)
    looks = torch.randn(len(CLASSES), 3, 3, 3).repeat_interleave(4, 2).repeat_interleave(4, 3)
    labels = torch.randint(len(CLASSES), (600,))
    images = 0.4 * looks[labels] + torch.randn(600, 3, 12, 12)
    loader = torch.utils.data.DataLoader(list(zip(images, labels)), batch_size=30, shuffle=True)

    model = SmallConvNet()
    optimizer = make_optimizer(model)
    model.fc = nn.Linear(model.fc.in_features, len(CLASSES))
    if FIXED:
        optimizer = make_optimizer(model)
    criterion = nn.CrossEntropyLoss()

    for epoch in range(4):
        model.train()
        total = 0.0
        for inputs, targets in loader:
            optimizer.zero_grad()
            loss = criterion(model(inputs), targets)
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"Epoch {epoch + 1}: loss {total / len(loader):.4f}")


if __name__ == "__main__":
    main()
