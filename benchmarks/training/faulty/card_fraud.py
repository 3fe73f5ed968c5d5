import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FIXED = "--fixed" in sys.argv
device = "cpu"
torch.manual_seed(8)

features = torch.randn(1280, 20)
is_fraud = (features[:, :4].sum(1) + 0.4 * torch.randn(1280) > 1.0).float()
train_dl = DataLoader(TensorDataset(features, is_fraud), batch_size=64, shuffle=True)

model = nn.Sequential(nn.Linear(20, 32), nn.GELU(), nn.Linear(32, 1)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
loss_fn = nn.BCEWithLogitsLoss()
scaler = torch.amp.GradScaler(device)

for epoch in range(5):
    epoch_loss = 0
    for x, y in train_dl:
        optimizer.zero_grad(set_to_none=True)
        with torch.autocast(device, dtype=torch.float16):
            loss = loss_fn(model(x).squeeze(1), y)
        scaler.scale(loss).backward()
        if FIXED:
            scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
        scaler.step(optimizer)
        scaler.update()
        epoch_loss += loss.item() / len(train_dl)
    print(f"[{epoch}] bce={epoch_loss:.4f}")
