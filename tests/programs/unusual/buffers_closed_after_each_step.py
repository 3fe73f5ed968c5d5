import mmap

import numpy as np
import torch
from tiny import device, mlp

model = mlp()
optimizer = torch.optim.SGD(model.parameters(), 0.05)


class TakesArrays(torch.nn.Sequential):
    def forward(self, array):
        return self[0](torch.as_tensor(array).to(device))


def rows_in(buffer):
    rows = np.frombuffer(buffer, np.float32).reshape(-1, 4)
    rows[:] = np.random.default_rng(0).random(rows.shape) + 0.5
    return rows


def learn(result):
    optimizer.zero_grad()
    result.square().mean().backward()
    optimizer.step()
    return result.sum().item()


def through_a_loader(rows):
    batches = torch.utils.data.DataLoader(rows.reshape(4, -1, 4), batch_size=None)
    return [learn(model(batch.to(device))) for batch in batches]


def with_missing_values(rows):
    rows[0] = np.nan, 0, 1, 1
    return learn(model(torch.from_numpy(rows).log().nan_to_num(0, 0, 0).to(device)))


takes_arrays = TakesArrays(model)
uses = [
    lambda rows: learn(model(torch.from_numpy(rows).to(device))),
    lambda rows: learn(model(torch.from_numpy(rows).mul_(2)[1:].to(device))),
    lambda rows: learn(takes_arrays(rows)),
    torch.no_grad()(lambda rows: model(torch.from_numpy(rows).to(device)).sum().item()),
    with_missing_values,
    through_a_loader,
]
for use in uses:
    for size in (512, 512, 9 << 20):
        with mmap.mmap(-1, size) as buffer:
            print(use(rows_in(buffer)))
growing = bytearray()
for _ in range(3):
    growing.extend(bytes(16))
    print(uses[0](rows_in(growing)))
