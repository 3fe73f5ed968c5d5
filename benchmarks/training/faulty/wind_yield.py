import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.data.distributed import DistributedSampler

FIXED = "--fixed" in sys.argv


class Runner:
    def __init__(self, rank):
        self.rank = rank
        torch.manual_seed(31)
        weather = torch.randn(1024, 5)
        power = torch.sigmoid(2 * weather[:, :1]) * 3 + 0.3 * weather[:, 1:2] + 0.05 * torch.randn(1024, 1)
        data = TensorDataset(weather, power)
        self.loader = DataLoader(data, batch_size=32, sampler=DistributedSampler(data))
        self.model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(5, 32), nn.ELU(), nn.Linear(32, 1)))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.03, momentum=0.9)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, gamma=0.6)

    def run_epoch(self, epoch):
        self.loader.sampler.set_epoch(epoch)
        total = torch.zeros(())
        for weather, power in self.loader:
            self.optimizer.zero_grad()
            loss = nn.functional.smooth_l1_loss(self.model(weather), power)
            loss.backward()
            self.optimizer.step()
            total += loss.detach()
        dist.all_reduce(total)
        return total.item() / (len(self.loader) * dist.get_world_size())

    def fit(self, epochs):
        for epoch in range(epochs):
            loss = self.run_epoch(epoch)
            if self.rank == 0:
                print(f"epoch {epoch} loss {loss:.4f} lr {self.scheduler.get_last_lr()[0]:.4f}")
            if self.rank == 0 or FIXED:
                self.scheduler.step()


def launch(rank, url):
    dist.init_process_group("gloo", init_method=url, rank=rank, world_size=2)
    Runner(rank).fit(5)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(launch, args=((Path(folder) / "rendezvous").as_uri(),), nprocs=2)
