import sys

import torch
import torch.nn as nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(14)

seq_len, n_axes, n_gestures, batch_size = 16, 6, 4, 20
gesture = torch.randint(n_gestures, (500,))
motion = torch.randn(n_gestures, seq_len, n_axes).cumsum(1)[gesture] * 0.3 + torch.randn(500, seq_len, n_axes)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(motion, gesture), batch_size, shuffle=True)


class GestureLSTM(nn.Module):
    def __init__(self, hidden_dim):
        super().__init__()
        self.lstm = nn.LSTM(n_axes, hidden_dim)
        self.hidden2label = nn.Linear(hidden_dim, n_gestures)

    def forward(self, x):
        x = x.transpose(0, 1) if FIXED else x.view(seq_len, len(x), -1)
        lstm_out, _ = self.lstm(x)
        return self.hidden2label(lstm_out[-1])


model = GestureLSTM(24)
loss_function = nn.CrossEntropyLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)

for epoch in range(4):
    hits = 0
    for x, y in loader:
        model.zero_grad()
        scores = model(x)
        loss = loss_function(scores, y)
        loss.backward()
        optimizer.step()
        hits += int((scores.argmax(1) == y).sum())
    print(f"epoch {epoch}  loss {loss.item():.3f}  acc {hits / len(gesture):.2f}")
