import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FIXED = "--fixed" in sys.argv


def load_assays(n=960):
    z = torch.randn(n, 6)
    grade = torch.bucketize(z[:, 0] - z[:, 1] + z[:, 4] + z[:, 5], torch.tensor([-0.9, 0.9]))
    spread = torch.tensor([1.7, 0.18, 10.0, 33.0, 0.15, 1.1])
    typical = torch.tensor([8.3, 0.53, 36.0, 115.0, 3.3, 10.4])
    return z * spread + typical, grade


class Scaler:
    def fit(self, x):
        self.mean, self.std = x.mean(0), x.std(0)
        return self

    def transform(self, x):
        x = x.clone()
        if FIXED:
            x.sub_(self.mean).div_(self.std)
        else:
            x.sub(self.mean).div(self.std)
        return x


def main():
    torch.manual_seed(19)
    assays, grade = load_assays()
    scaler = Scaler().fit(assays)
    loader = DataLoader(TensorDataset(assays, grade), batch_size=48, shuffle=True)
    clf = nn.Sequential(nn.Linear(6, 32), nn.Tanh(), nn.Linear(32, 3))
    opt = torch.optim.SGD(clf.parameters(), lr=0.05, momentum=0.8)
    for epoch in range(5):
        losses = []
        for x, y in loader:
            loss = nn.functional.cross_entropy(clf(scaler.transform(x)), y)
            opt.zero_grad()
            loss.backward()
            opt.step()
            losses.append(loss.item())
        print(f"{epoch}\t{sum(losses) / len(losses):.4f}")


if __name__ == "__main__":
    main()
