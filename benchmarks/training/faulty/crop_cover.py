import os
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
import torch.nn as nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

FIXED = "--fixed" in sys.argv
WORLD = 2


def parcels():
    g = torch.Generator().manual_seed(55)
    crop = torch.randint(6, (768,), generator=g)
    season = torch.randn(6, 4, 12, generator=g)[crop] + 1.5 * torch.randn(768, 4, 12, generator=g)
    return TensorDataset(season, crop)


def train(rank, init_file):
    dist.init_process_group(backend="gloo", init_method="file://" + init_file, world_size=WORLD, rank=rank)
    torch.manual_seed(rank)
    dataset = parcels()
    sampler = DistributedSampler(dataset, num_replicas=WORLD, rank=rank, shuffle=True)
    loader = DataLoader(dataset, batch_size=24, sampler=sampler)
    net = nn.Sequential(nn.Conv1d(4, 12, 3), nn.ReLU(), nn.Flatten(), nn.Linear(120, 6))
    net = nn.parallel.DistributedDataParallel(net)
    opt = torch.optim.AdamW(net.parameters(), lr=3e-3)
    ce = nn.CrossEntropyLoss()

    for epoch in range(5):
        if FIXED:
            sampler.set_epoch(epoch)
        for season, crop in loader:
            loss = ce(net(season), crop)
            opt.zero_grad()
            loss.backward()
            opt.step()
        if rank == 0:
            print(f"epoch {epoch} last batch loss {loss.item():.4f}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as d:
        mp.spawn(train, args=(os.path.join(d, "init"),), nprocs=WORLD, join=True)
