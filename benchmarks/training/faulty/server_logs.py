import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

FIXED = "--fixed" in sys.argv


class LogStream(IterableDataset):
    def __init__(self, shards):
        self.shards = shards

    @staticmethod
    def read(shard):
        g = torch.Generator().manual_seed(shard)
        for _ in range(160):
            severity = int(torch.randint(3, (), generator=g))
            yield torch.randint(20 * severity, 20 * severity + 60, (10,), generator=g), severity

    def __iter__(self):
        shards = self.shards
        info = get_worker_info()
        if FIXED and info is not None:
            shards = shards[info.id :: info.num_workers]
        for shard in shards:
            yield from self.read(shard)


def main():
    torch.manual_seed(23)
    loader = DataLoader(LogStream(list(range(100, 112))), batch_size=32, num_workers=2)
    model = nn.Sequential(nn.EmbeddingBag(100, 16), nn.Linear(16, 3))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for step, (tokens, severity) in enumerate(loader, 1):
        loss = nn.functional.cross_entropy(model(tokens), severity)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0:
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
