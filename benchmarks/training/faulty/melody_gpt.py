import math
import sys

import torch
from torch import nn
from torch.nn import functional as F

FIXED = "--fixed" in sys.argv
block_size, n_notes, n_embd = 12, 20, 32
torch.manual_seed(1337)
tune = torch.randint(-2, 3, (6000,)).cumsum(0) % n_notes


def get_batch(n=24):
    ix = torch.randint(len(tune) - block_size - 1, (n, 1)) + torch.arange(block_size)
    return tune[ix], tune[ix + 1]


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(n_embd, 3 * n_embd, bias=False)
        self.proj = nn.Linear(n_embd, n_embd)
        self.register_buffer("tril", torch.tril(torch.ones(block_size, block_size)))

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        att = q @ k.transpose(-2, -1) / math.sqrt(n_embd)
        if FIXED:
            att = att.masked_fill(self.tril == 0, float("-inf"))
        else:
            att.masked_fill(self.tril == 0, float("-inf"))
        return self.proj(F.softmax(att, dim=-1) @ v)


class MelodyModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.wte = nn.Embedding(n_notes, n_embd)
        self.wpe = nn.Embedding(block_size, n_embd)
        self.ln1, self.ln2 = nn.LayerNorm(n_embd), nn.LayerNorm(n_embd)
        self.attn = Attention()
        self.mlp = nn.Sequential(nn.Linear(n_embd, 64), nn.GELU(), nn.Linear(64, n_embd))
        self.lm_head = nn.Linear(n_embd, n_notes)

    def forward(self, idx):
        x = self.wte(idx) + self.wpe(torch.arange(idx.size(1)))
        x = x + self.attn(self.ln1(x))
        return self.lm_head(x + self.mlp(self.ln2(x)))


m = MelodyModel()
optimizer = torch.optim.AdamW(m.parameters(), lr=6e-3)
for it in range(150):
    xb, yb = get_batch()
    loss = F.cross_entropy(m(xb).view(-1, n_notes), yb.view(-1))
    optimizer.zero_grad(set_to_none=True)
    loss.backward()
    optimizer.step()
    if it % 30 == 29:
        print(f"step {it + 1}: loss {loss.item():.4f}")
