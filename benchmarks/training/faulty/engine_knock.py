import sys

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FIXED = "--fixed" in sys.argv


def recordings(n):
    label = torch.randint(0, 4, (n,))
    t = torch.linspace(0, 1, 64)
    wave = torch.sin(6.283 * (3 + 4 * label[:, None]) * t + 6.283 * torch.rand(n, 1))
    return TensorDataset((wave + 0.5 * torch.randn(n, 64)).unsqueeze(1), label)


class KnockDetector(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Conv1d(1, 12, 9, stride=2),
            nn.ReLU(),
            nn.Conv1d(12, 16, 5, stride=2),
            nn.ReLU(),
            nn.AdaptiveAvgPool1d(1),
            nn.Flatten(),
            nn.Linear(16, 4),
        )
        self.history = []

    def training_step(self, batch, batch_idx):
        x, y = batch
        loss = F.cross_entropy(self.net(x), y)
        self.history.append(loss.item())
        return loss

    def on_train_epoch_end(self):
        print(f"epoch {self.current_epoch} loss {sum(self.history) / len(self.history):.4f}")
        self.history.clear()

    def configure_optimizers(self):
        opt = torch.optim.Adam(self.parameters(), lr=5e-3)
        sched = torch.optim.lr_scheduler.StepLR(opt, step_size=4, gamma=0.1)
        return [opt], [{"scheduler": sched, "interval": "epoch" if FIXED else "step"}]


if __name__ == "__main__":
    L.seed_everything(11)
    trainer = L.Trainer(
        max_epochs=6,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(KnockDetector(), DataLoader(recordings(640), batch_size=32, shuffle=True))
