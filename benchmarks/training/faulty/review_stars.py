import sys

import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FIXED = "--fixed" in sys.argv
VOCAB, MAX_LEN = 60, 14


class ReviewEncoder(nn.Module):
    def __init__(self, d=32):
        super().__init__()
        self.tok = nn.Embedding(VOCAB, d)
        self.pos = nn.Parameter(0.02 * torch.randn(1, MAX_LEN, d))
        layer = nn.TransformerEncoderLayer(d, 4, 64, dropout=0.1, batch_first=FIXED)
        self.encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)
        self.head = nn.Linear(d, 5)

    def forward(self, ids):
        h = self.encoder(self.tok(ids) + self.pos)
        return self.head(h[:, 0])


def reviews(n):
    stars = torch.randint(5, (n,))
    telling = 1 + 6 * stars[:, None] + torch.randint(6, (n, MAX_LEN))
    ids = torch.where(torch.rand(n, MAX_LEN) < 0.4, telling, torch.randint(31, VOCAB, (n, MAX_LEN)))
    ids[:, 0] = 0
    return TensorDataset(ids, stars)


def main():
    torch.manual_seed(10)
    accelerator = Accelerator(cpu=True)
    model = ReviewEncoder()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    loader = DataLoader(reviews(600), batch_size=24, shuffle=True)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    model.train()
    for epoch in range(3):
        for ids, stars in loader:
            loss = nn.functional.cross_entropy(model(ids), stars)
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        accelerator.print(f"epoch {epoch}: {loss.item():.4f}")


if __name__ == "__main__":
    main()
