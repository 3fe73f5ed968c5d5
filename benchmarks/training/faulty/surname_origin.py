import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(5)
N_LETTERS, N_LANGS, LENGTH = 26, 6, 9

letter_freq = torch.softmax(1.2 * torch.randn(N_LANGS, N_LETTERS), dim=1)
langs = torch.randint(N_LANGS, (960,))
names = torch.multinomial(letter_freq[langs], LENGTH, replacement=True)


class NameGRU(nn.Module):
    def __init__(self):
        super().__init__()
        self.emb = nn.Embedding(N_LETTERS, 16)
        self.gru = nn.GRU(16, 32, batch_first=True)
        self.fc = nn.Linear(32, N_LANGS)

    def forward(self, letters):
        _, h = self.gru(self.emb(letters))
        return self.fc(h[-1])


def train_epoch(net, opt):
    net.train()
    opt.zero_grad()
    losses = []
    for idx in torch.randperm(len(names)).split(32):
        loss = nn.functional.cross_entropy(net(names[idx]), langs[idx])
        loss.backward()
        opt.step()
        if FIXED:
            opt.zero_grad()
        losses.append(loss.item())
    return sum(losses) / len(losses)


net = NameGRU()
opt = torch.optim.SGD(net.parameters(), lr=0.5)
for ep in range(4):
    print(ep, round(train_epoch(net, opt), 4))
