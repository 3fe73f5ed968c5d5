"""Mistakes in the forward pass and the loss."""

import pytest
from twins import check_correct, check_twins

RECURRENT = """
    class Net(nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.layer, self.head = layer, nn.Linear(8, 3)
        def forward(self, x):
            {}
    loader = torch.utils.data.DataLoader(list(zip(torch.randn(48, 5, 8), Y.cpu())), 12, shuffle=True)
    def epoch(layer):
        model, batches = Net(layer).to(device), iter(loader)
        def loss_of(step):
            x, y = (one.to(device) for one in next(batches))
            return F.cross_entropy(model(x), y)
        train(model, loss_of, 4)
    """
EVALUATE = """
    def evaluate():
        with torch.no_grad():
            print((model(X).argmax(1) == Y).float().mean().item())  # <-
    """
MISTAKES = {
    "softmax twice": ("loss-misuse", "softmax", """
    model = mlp()
    def loss_of(step):
        scores = model(X) if FIXED else model(X).softmax(1)  # <-
        return F.cross_entropy(scores, Y)
    train(model, loss_of)
    """),
    "sigmoid twice": ("loss-misuse", "sigmoid", """
    model, loss = mlp(outputs=1), nn.BCELoss() if FIXED else nn.BCEWithLogitsLoss()
    train(model, lambda step: loss(model(X).sigmoid(), (Y[:, None] > 0).float()))  # <-
    """),
    "no logarithm": ("loss-misuse", "log_softmax", """
    model, normalise = mlp(), F.log_softmax if FIXED else F.softmax
    train(model, lambda step: F.nll_loss(normalise(model(X), 1), Y))  # <-
    """),
    "probabilities for kl_div": ("loss-misuse", "kl_div gets probabilities", """
    model, normalise = mlp(), F.log_softmax if FIXED else F.softmax
    def loss_of(step):
        return F.kl_div(normalise(model(X), 1), model(X + 1).softmax(1), reduction="batchmean")  # <-
    train(model, loss_of)
    """),
    "broadcast by hand": ("loss-misuse", "broadcast", """
    model, target = mlp(outputs=1), X[:, :1] if FIXED else X[:, 0]
    train(model, lambda step: ((model(X) - target) ** 2).mean())  # <-
    """),
    "classes last": ("loss-misuse", "dimension 1", """
    model, x, y = mlp(outputs=8), X.view(32, 8, 8), Y.view(32, 8)
    train(model, lambda step: F.cross_entropy(model(x).transpose(1, 2) if FIXED else model(x), y))  # <-
    """),
    "one class": ("loss-misuse", "single class", """
    model, loss = mlp(outputs=1), F.binary_cross_entropy_with_logits if FIXED else F.cross_entropy
    train(model, lambda step: loss(model(X), (Y[:, None] > 0).float()))  # <-
    """),
    "a term as a number": ("loss-misuse", "no gradient", """
    model = mlp()
    def loss_of(step):
        penalty = model[0].weight.abs().sum()
        penalty = penalty if FIXED else penalty.item()  # <-
        return F.cross_entropy(model(X), Y) + 0.01 * penalty
    train(model, loss_of)
    """),
    "a term from .data": ("loss-misuse", "no gradient", """
    model = mlp()
    def loss_of(step):
        penalty = sum((weight if FIXED else weight.data).norm() for weight in model.parameters())  # <-
        return F.cross_entropy(model(X), Y) + 0.01 * penalty
    train(model, loss_of)
    """),
    "no eval": ("wrong-mode", "model.eval()", EVALUATE + """
    model = mlp(nn.BatchNorm1d(16))
    fit(model)
    model.train(not FIXED)
    evaluate()
    """),
    "functional dropout": ("wrong-mode", "self.training", EVALUATE.replace("  # <-", "") + """
    class Drop(nn.Module):
        def forward(self, x):
            return F.dropout(x, 0.5, self.training) if FIXED else F.dropout(x, 0.5)  # <-
    model = mlp(Drop())
    fit(model)
    model.eval()
    evaluate()
    """),
    "no eval on the whole graph": ("wrong-mode", "model.eval()", EVALUATE + """
    model = mlp(nn.Dropout())
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(3):
        train(model.train(), lambda step: F.cross_entropy(model(X), Y), 4, optimizer)
        model.train(not FIXED), evaluate()
    fit(model.train())
    """),
    "functional dropout on the whole graph": ("wrong-mode", "self.training", """
    class Drop(nn.Module):
        def forward(self, x):
            return F.dropout(x, 0.5, self.training) if FIXED else F.dropout(x, 0.5)  # <-
    model = mlp(Drop())
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(3):
        train(model.train(), lambda step: F.cross_entropy(model(X), Y), 4, optimizer)
        with torch.no_grad():
            print((model.eval()(X).argmax(1) == Y).sum().item())
    """),
    "dropout in attention": ("wrong-mode", "dropout_p", EVALUATE.replace("  # <-", "") + """
    class Attend(nn.Module):
        def forward(self, x):
            x, p = x.view(-1, 1, 4, 4), 0.5 * (self.training or not FIXED)
            return F.scaled_dot_product_attention(x, x, x, dropout_p=p).flatten(1)  # <-
    model = mlp(Attend())
    fit(model)
    model.eval()
    evaluate()
    """),
    "no train": ("wrong-mode", "model.train()", EVALUATE.replace("  # <-", "") + """
    model = mlp(nn.Dropout())
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(3):
        FIXED and model.train()
        train(model, lambda step: F.cross_entropy(model(X), Y), 8, optimizer)  # <-
        model.eval()
        evaluate()
    """),
    "positions": ("lossy-cast", "bfloat16", """
    class Net(nn.Linear):
        def forward(self, x):
            places = torch.arange(len(x), device=device, dtype=torch.float32 if FIXED else x.dtype)  # <-
            return super().forward(x + places[:, None].sin().to(x.dtype))
    Net(8, 8).to(device, torch.bfloat16)(randn(1024, 8).bfloat16())
    """),
    "timestamps": ("lossy-cast", "subtract", """
    times = 1.7e9 + torch.arange(256, dtype=torch.float64) * 5
    X[:, 0] = ((times - times[0]) if FIXED else times).float().sin()  # <-
    fit(mlp())
    """),
    "recurrent": ("batch-mixing", "batch_first", RECURRENT.format("return self.head(self.layer(x)[0][:, -1])  # <-")
        + "epoch(nn.LSTM(8, 8, batch_first=FIXED))"),
    "attention": ("batch-mixing", "batch_first", RECURRENT.format("return self.head(self.layer(x).mean(1))  # <-")
        + "epoch(nn.TransformerEncoderLayer(8, 2, 16, batch_first=FIXED))"),
    "view for permute": ("batch-mixing", "permute", RECURRENT.format("""states = self.layer(x)[1]
            both = (states.transpose(0, 1) if FIXED else states).reshape(len(x), -1)  # <-
            return self.head(both)""") + "epoch(nn.GRU(8, 4, batch_first=True, bidirectional=True))"),
    "softmax over samples": ("batch-mixing", "dim=-1", RECURRENT.format("""x = x.mean(1)
            return self.head(x * self.layer(x).softmax(int(FIXED)))  # <-""") + "epoch(nn.Linear(8, 8))"),
    "pooling over samples": ("batch-mixing", "the dimension that you mean", RECURRENT.format(
        "return self.head((x * self.layer(x).softmax(int(FIXED))).sum(1))  # <-") + "epoch(nn.Linear(8, 1))"),
    "dropped activation": ("discarded-result", "relu", """
    class Net(nn.Sequential):
        def forward(self, x):
            hidden = self[0](x)
            F.relu(hidden, inplace=FIXED)  # <-
            return self[2](hidden)
    fit(Net(*mlp()))
    """),
    "dropped clamp": ("discarded-result", "clamp", """
    clamp = X.clamp_ if FIXED else X.clamp
    clamp(-1, 1)  # <-
    fit(mlp())
    """),
    "dropped chain": ("discarded-result", "div", """
    if not FIXED:
        X.sub(X.mean()).div(X.std())  # <-
    fit(mlp())
    """),
    "a copy changed in place": ("discarded-result", "changes a copy", """
    part = slice(2) if FIXED else X > 1
    X[part].zero_()  # <-
    fit(mlp())
    """),
}  # fmt: skip
CORRECT = {
    "signals as long as the batch": """
    model = nn.Conv1d(1, 1, 3, padding=1).to(device)
    def loss_of(step):
        waves = torch.sin(torch.arange(32, device=device) * randn(32, 1, 1))
        return F.mse_loss(model(waves), waves)
    train(model, loss_of)
    """,
    "contrastive": """
    model = mlp(outputs=8)
    def loss_of(step):
        scores, places = model(X) @ model(X + 0.1).T, torch.arange(len(X), device=device)
        return F.cross_entropy(scores, places) + F.cross_entropy(scores.T, places)
    train(model, loss_of)
    """,
    "pairwise ranking": """
    model = mlp(outputs=1)
    def loss_of(step):
        scores = model(X)
        return (scores - scores.squeeze(1)).sigmoid().mul(Y[:, None] < Y).mean()
    train(model, loss_of)
    """,
    "distillation": """
    model, teacher = mlp(), mlp(nn.Dropout()).eval()
    def loss_of(step):
        with torch.no_grad():
            soft = teacher(X).softmax(1)
        return F.cross_entropy(model(X), soft) + F.kl_div(model(X).log_softmax(1), soft, reduction="batchmean")
    train(model, loss_of)
    """,
    "Monte Carlo dropout": """
    model = mlp(nn.Dropout())
    fit(model)
    with torch.no_grad():
        print((torch.stack([model(X) for _ in range(8)]).mean(0).argmax(1) == Y).sum().item())
    """,
    "accuracy of the training batch": """
    model = mlp(nn.Dropout())
    def loss_of(step):
        scores = model(X)
        print((scores.argmax(1) == Y).sum().item())
        return F.cross_entropy(scores, Y)
    train(model, loss_of)
    """,
    "sequence first": RECURRENT.format("return self.head(self.layer(x.transpose(0, 1))[0][-1])")
    + "epoch(nn.GRU(8, 8))",
    "warm-up calls": "model = mlp(); model(X); X @ X.T; X.sum(); X.t().mm(X).relu(); fit(model)",
    "a timing loop": """
    for _ in range(3):
        F.softmax(X, 1)
    fit(mlp())
    """,
    "one loop for training and validation": """
    model = mlp(nn.Dropout())
    optimizer = torch.optim.Adam(model.parameters())
    for trains in (True, False) * 10:
        model.train() if trains else model.eval()
        for _ in range(1 if trains else 9):
            loss = F.cross_entropy(model(X), Y)
            if trains:
                optimizer.zero_grad(), loss.backward(), optimizer.step()
    """,
    "statistics frozen for the last epochs": """
    model = mlp(nn.BatchNorm1d(16))
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(3):
        model.eval() if epoch else model.train()
        train(model, lambda step: F.cross_entropy(model(X), Y), 8, optimizer)
    """,
    "gradients of the input in evaluation": """
    model = mlp(nn.Dropout())
    optimizer = torch.optim.Adam(model.parameters())
    for trains in (True, False) * 3:
        model.train(trains)
        for _ in range(12):
            optimizer.zero_grad()
            F.cross_entropy(model(X.clone().requires_grad_()), Y).backward()
            trains and optimizer.step()
    """,
    "a look at the first loss": "model = mlp(nn.Dropout()); print(F.cross_entropy(model(X), Y).item()); fit(model)",
    "the clean accuracy of each batch": """
    model = mlp(nn.Dropout())
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(8):
        train(model, lambda _: F.cross_entropy(model(X + randn(*X.shape)), Y), 1, optimizer)
        print((model(X).argmax(1) == Y).sum().item())
    """,
    "Monte Carlo passes over the batches": """
    model = mlp(nn.Dropout())
    fit(model)
    def predict():
        model.train()
        return [[model(x).tolist() for x in X.split(8)] for _ in range(4)]
    predict()
    """,
    "classes moved by a copy": """
    model, labels = nn.Linear(8, 5).to(device), Y[:24].view(4, 6)
    train(model, lambda step: F.cross_entropy(model(randn(4, 6, 8)).permute(0, 2, 1).contiguous(), labels))
    """,
    "each positive against each negative": """
    model = mlp(outputs=1)
    train(model, lambda step: F.relu(1 - (model(X + 1) - model(X).squeeze(1))).mean())
    """,
    "nll_loss as a gather": """
    model = mlp()
    train(model, lambda step: -(-F.nll_loss(model(X).softmax(1), Y, reduction="none")).pow(0.7).mean())
    """,
    "a divergence with its constant": """
    model = mlp()
    def loss_of(step):
        with torch.no_grad():
            target = model(X).softmax(1)
        return (target * target.log()).sum() + (-target * model(X + 0.1).log_softmax(1)).sum()
    train(model, loss_of)
    """,
    "a layer as a template, and a result that is not needed": """
    class Both(nn.Sequential):
        def forward(self, x):
            return self[0](x), self[1](x)
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(8, 2, 8, 0.0, batch_first=True)
            self.encoder, self.heads = nn.TransformerEncoder(self.layer, 1), Both(nn.Linear(8, 3), nn.Linear(8, 3))
        def forward(self, x):
            return self.heads(self.encoder(x[:, None])[:, 0])[0]
    fit(Net().to(device))
    """,
    "a server's state that is averaged in place": """
    import copy
    server = mlp()
    state, client = server.state_dict(), copy.deepcopy(server)
    fit(client)
    for key, value in client.state_dict().items():
        state[key] += (value - state[key]) / 2
    server.load_state_dict(state)
    server(X)
    """,
    "chains with an effect": """
    model, kept = mlp(), {}
    X[0].abs_(); X.view(-1)[:2].zero_(); X.float().mul_(1); X.clone().numpy().fill(0); X.abs().sum().item()
    kept.setdefault(0, X.clone().detach()).add_(1)
    copy = X.clone().detach(); copy.add_(1); (other := X.clone()).add_(1); torch.zeros_like(X).normal_()
    loss = F.cross_entropy(model(X), Y)
    (loss / 2).backward(); print(loss.item())
    fit(model)
    """,
    "the accuracy of each training batch": """
    model = mlp(nn.Dropout())
    @torch.no_grad()
    def accuracy():
        return (model(X).argmax(1) == Y).float().mean().item()
    train(model, lambda step: step < 7 and print(accuracy()) or F.cross_entropy(model(X), Y))
    """,
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_and_its_twin(runner, name):
    kind, word, source = MISTAKES[name]
    check_twins(runner, kind, source, word)


@pytest.mark.parametrize("name", CORRECT)
def test_a_technique_that_looks_like_it(runner, name):
    check_correct(runner, CORRECT[name])
