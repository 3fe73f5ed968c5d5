import sys

import torch
import torch.nn.functional as F

FIXED = "--fixed" in sys.argv
torch.manual_seed(13)

n, k = 240, 4
topic = torch.randint(k, (n,))
words = 0.3 * torch.randn(k, 24)[topic] + torch.randn(n, 24)
links = torch.rand(n, n) < torch.where(topic[:, None] == topic[None], 0.03, 0.005)
adj = (links | links.T | torch.eye(n, dtype=torch.bool)).float()
deg = adj.sum(1).rsqrt()
adj = deg[:, None] * adj * deg[None]
train_mask = torch.arange(n) < 100


class GCN(torch.nn.Module):
    def __init__(self, p=0.6):
        super().__init__()
        self.lin1 = torch.nn.Linear(24, 16)
        self.lin2 = torch.nn.Linear(16, k)
        self.p = p

    def forward(self, x, adj):
        x = F.relu(adj @ self.lin1(x))
        x = F.dropout(x, self.p, training=self.training) if FIXED else F.dropout(x, self.p)
        return F.log_softmax(adj @ self.lin2(x), dim=1)


model = GCN()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)


@torch.no_grad()
def test():
    model.eval()
    pred = model(words, adj).argmax(1)
    return (pred == topic)[~train_mask].float().mean().item()


for epoch in range(1, 101):
    model.train()
    optimizer.zero_grad()
    loss = F.nll_loss(model(words, adj)[train_mask], topic[train_mask])
    loss.backward()
    optimizer.step()
    if epoch % 20 == 0:
        print(f"Epoch: {epoch:03d}, Loss: {loss.item():.4f}, Test: {test():.4f}")
