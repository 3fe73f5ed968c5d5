import io
import mmap
from pathlib import Path

import numpy as np
import torch
from tiny import device, mlp


class Net(torch.nn.Sequential):
    def forward(self, batch, extra=None):
        if hasattr(extra, "write"):
            extra.write("called")
        return self[0](batch["x"].to(device))


class Lazy(dict):
    def __getitem__(self, key):
        return torch.randn(2, 4)

    def items(self):
        return [(key, self[key]) for key in self]

    def values(self):
        return [self[key] for key in self]


class Noisy:
    def __del__(self):
        print("deleted")


model, batch = Net(mlp()), {"x": torch.ones(2, 4)}
batch["itself"] = {"again": batch}
for view in (memoryview, lambda one: np.frombuffer(one, "f4,i4")[3], lambda one: list(np.frombuffer(one)[:, None])):
    with mmap.mmap(-1, 1 << 15) as buffer:
        model(batch, view(buffer))
with io.BytesIO(bytes(2 << 20)) as stream, torch.no_grad():
    model({"x": torch.from_numpy(np.frombuffer(stream.getbuffer(), np.float32)).view(-1, 4)})
model(batch, Path("log.txt").open("w"))  # noqa: SIM115
model(batch, Noisy())
print(Path("log.txt").read_text(), model(Lazy(x=1, y=2)).sum().item(), torch.rand(1))
