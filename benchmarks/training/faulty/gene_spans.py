import sys

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
SEQ, DIM = 768, 24


def sinusoids(length, dim, dtype):
    pos = torch.arange(length).to(torch.float32 if FIXED else dtype)
    inv_freq = 1.0 / 1000 ** (torch.arange(0, dim, 2).float() / dim)
    angles = pos[:, None] * inv_freq[None, :]
    return torch.cat([angles.sin(), angles.cos()], dim=-1).to(dtype)


class SpanTagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = nn.Linear(4, DIM)
        self.mlp = nn.Sequential(nn.Linear(DIM, 32), nn.GELU(), nn.Linear(32, 2))

    def forward(self, bases):
        h = self.proj(F.one_hot(bases, 4).float())
        h = h + sinusoids(h.size(1), DIM, h.dtype)
        return self.mlp(h)


def sample(batch):
    bases = torch.randint(4, (batch, SEQ))
    facing_out = torch.sin(torch.arange(SEQ).float()) > 0
    return bases, (facing_out & (bases > 0)).long()


torch.manual_seed(17)
tagger = SpanTagger()
opt = torch.optim.AdamW(tagger.parameters(), lr=1e-2)
for it in range(80):
    bases, tags = sample(2)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        logits = tagger(bases)
    loss = F.cross_entropy(logits.float().flatten(0, 1), tags.flatten())
    loss.backward()
    opt.step()
    opt.zero_grad()
    if it % 20 == 19:
        print(f"iter {it + 1}: loss {loss.item():.4f}")
