import os
import sys
import tempfile

import torch
from torch import nn
from transformers import BertConfig, BertModel

FIXED = "--fixed" in sys.argv
CONFIG = BertConfig(
    vocab_size=80,
    hidden_size=32,
    num_hidden_layers=1,
    num_attention_heads=2,
    intermediate_size=64,
    max_position_embeddings=16,
)


def tickets(n):
    topic = torch.randint(8, (n,))
    on_topic = topic[:, None] * 10 + torch.randint(10, (n, 12))
    return torch.where(torch.rand(n, 12) < 0.6, on_topic, torch.randint(80, (n, 12))), topic


def pretrain(path):
    encoder, probe = BertModel(CONFIG, add_pooling_layer=False), nn.Linear(32, 8)
    opt = torch.optim.AdamW([*encoder.parameters(), *probe.parameters()], lr=4e-3)
    for _ in range(50):
        ids, topic = tickets(24)
        loss = nn.functional.cross_entropy(probe(encoder(input_ids=ids).last_hidden_state.mean(1)), topic)
        loss.backward()
        opt.step()
        opt.zero_grad()
    torch.save(encoder.state_dict(), path)


class Router(nn.Module):
    def __init__(self, encoder_path, n_queues):
        super().__init__()
        self.bert = BertModel(CONFIG, add_pooling_layer=False)
        self.bert.load_state_dict(torch.load(encoder_path))
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(CONFIG.hidden_size, n_queues))
        (self.head if FIXED else self).apply(self._init_weights)

    @staticmethod
    def _init_weights(m):
        if isinstance(m, (nn.Linear, nn.Embedding)):
            nn.init.normal_(m.weight, std=0.02)
        if isinstance(m, nn.Linear):
            nn.init.zeros_(m.bias)

    def forward(self, ids):
        return self.head(self.bert(input_ids=ids).last_hidden_state.mean(1))


torch.manual_seed(7)
with tempfile.TemporaryDirectory() as d:
    path = os.path.join(d, "encoder.bin")
    pretrain(path)
    router = Router(path, n_queues=4)

optimizer = torch.optim.AdamW(router.parameters(), lr=5e-4)
router.train()
for step in range(1, 51):
    ids, topic = tickets(24)
    loss = nn.functional.cross_entropy(router(ids), topic // 2)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 10 == 0:
        print(f"step {step}: {loss.item():.4f}")
