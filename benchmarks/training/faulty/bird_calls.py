import os
import sys
import tempfile

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(12)
SONGS = torch.randn(8, 40)


class CallNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(40, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU())
        self.classifier = nn.Linear(32, 8)

    def forward(self, mel):
        return self.classifier(self.encoder(mel))


def run(model, steps, lr, noise, tag):
    opt = torch.optim.Adam(model.parameters(), lr=lr)
    for step in range(steps):
        species = torch.randint(8, (48,))
        loss = nn.functional.cross_entropy(model(SONGS[species] + noise * torch.randn(48, 40)), species)
        opt.zero_grad()
        loss.backward()
        opt.step()
        if step % 25 == 0 or step == steps - 1:
            print(f"{tag} {step} {loss.item():.3f}")


def studio_stage(path):
    model = nn.DataParallel(CallNet())
    run(model, 60, 3e-3, 1.5, "studio")
    torch.save({"state_dict": model.state_dict(), "steps": 60}, path)


def field_stage(path):
    model = CallNet()
    state = torch.load(path, map_location="cpu")["state_dict"]
    if FIXED:
        state = {k.removeprefix("module."): v for k, v in state.items()}
    model.load_state_dict(state, strict=False)
    run(model, 60, 3e-4, 2.0, "field")


with tempfile.TemporaryDirectory() as tmp:
    ckpt = os.path.join(tmp, "studio.pth")
    studio_stage(ckpt)
    field_stage(ckpt)
