"""Weights that do not learn, or are not the ones that were loaded."""

import pytest
from twins import check_correct, check_twins

NET = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Linear(8, 8){made}
            self.head = nn.Linear(8, 3)
        def forward(self, x):
            {forward}
    """
UNTRAINED = {
    "plain list": ("ModuleList", """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            layers = [nn.Linear(8, 8).to(device) for _ in range(2)]  # <-
            self.layers, self.head = nn.ModuleList(layers) if FIXED else layers, nn.Linear(8, 3)
        def forward(self, x):
            return self.head(self.layers[1](self.layers[0](x)))
    fit(Net().to(device))
    """),
    "new head": ("after the optimizer", """
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters())
    model[2] = nn.Linear(16, 3).to(device)  # <-
    fit(model, optimizer=None if FIXED else optimizer)
    """),
    "copied model": ("other weights", """
    import copy
    first = mlp()
    model = copy.deepcopy(first)
    fit(model, optimizer=torch.optim.Adam((model if FIXED else first).parameters()))  # <-
    """),
    "left out": ("in no optimizer", """
    encoder, decoder = mlp(outputs=8), mlp()
    weights = [*encoder.parameters(), *decoder.parameters()] if FIXED else decoder.parameters()
    optimizer = torch.optim.Adam(weights)  # <-
    train(None, lambda step: F.cross_entropy(decoder(encoder(X)), Y), 12, optimizer)
    """),
    "only frozen": ("only frozen", """
    model = mlp()
    model[0].requires_grad_(False)
    fit(model, optimizer=torch.optim.Adam(model[2 if FIXED else 0].parameters()))  # <-
    """),
    "detached": ("detached", NET.format(made="", forward="""h = self.stem(x)  # <-
            return self.head(h if FIXED else h.detach())""") + "fit(Net().to(device))"),
    "through numpy": ("No gradient reaches", NET.format(made="", forward="""h = self.stem(x)  # <-
            return self.head(h if FIXED else torch.from_numpy(h.detach().cpu().numpy()).to(device))""")
        + "fit(Net().to(device))"),
    "rounded": ("round", NET.format(made="", forward="""h = self.stem(x) * 4
            return self.head(h + (h.round() - h).detach() if FIXED else h.round())  # <-""") + "fit(Net().to(device))"),
    "unused result": ("never used", NET.format(made="", forward="""h = self.stem(x).relu()  # <-
            return self.head(h if FIXED else x)""") + "fit(Net().to(device))"),
    "never called": ("never uses", NET.format(made="  # <-", forward="return self.head(x)") + """
    if FIXED:
        Net.forward = lambda self, x: self.head(self.stem(x))
    fit(Net().to(device))
    """),
    "argmax": ("argmax", """
    model = mlp()
    def loss_of(step):
        if FIXED:
            return F.cross_entropy(model(X), Y)
        guess = model(X).argmax(1)  # <-
        return F.mse_loss(guess.float(), Y.float()).requires_grad_()
    train(model, loss_of)
    """),
    "cleared too late": ("zero_grad", """
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(10):
        F.cross_entropy(model(X), Y).backward()
        FIXED and optimizer.step()
        optimizer.zero_grad()  # <-
        FIXED or optimizer.step()
    """),
    "no step": ("never steps", """
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(24):
        optimizer.zero_grad()
        F.cross_entropy(model(X), Y).backward()  # <-
        optimizer.step() if FIXED else optimizer.step
    """),
    "vanished rate": ("learning rate", """
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 64 if FIXED else 4, 0.1)
    for step in range(80):
        optimizer.zero_grad()
        F.cross_entropy(model(X), Y).backward()
        optimizer.step()
        schedule.step()  # <-
    """),
}  # fmt: skip
NOT_LOADED = {
    "prefix": ('strip \\"module.\\"', """
    state = {("" if FIXED else "module.") + key: value for key, value in mlp().state_dict().items()}
    model = mlp()
    model.load_state_dict(state, strict=False)  # <-
    fit(model)
    """),
    "whole checkpoint": ("pass the part", """
    saved, model = {"model": mlp().state_dict(), "epoch": 3}, mlp()
    model.load_state_dict(saved["model"] if FIXED else saved, strict=False)  # <-
    fit(model)
    """),
    "initialised again": ("initialised again", """
    model = mlp()
    model.load_state_dict(mlp().state_dict())
    for layer in model[2:] if FIXED else model[::2]:
        nn.init.xavier_uniform_(layer.weight)  # <-
    fit(model)
    """),
    "best state": ("deepcopy", """
    import copy
    model = mlp()
    best = copy.deepcopy(model.state_dict()) if FIXED else model.state_dict()  # <-
    fit(model)
    model.load_state_dict(best)
    model(X)
    """),
}  # fmt: skip
CORRECT = {
    "frozen part": "model = mlp(); model[0].requires_grad_(False); fit(model)",
    "loaded features under no_grad": """
    features, head = mlp(outputs=8), mlp()
    features.load_state_dict(mlp(outputs=8).state_dict())
    optimizer = torch.optim.Adam([*features.parameters(), *head.parameters()])
    train(None, lambda step: F.cross_entropy(head(features(X).detach()), Y), 12, optimizer)
    """,
    "perceptual loss": """
    model, critic = mlp(outputs=8), mlp().eval()
    train(model, lambda step: F.mse_loss(critic(model(X)), critic(X)), 12)
    """,
    "idle experts": """
    experts = nn.ModuleList(mlp() for _ in range(4))
    train(experts, lambda step: F.cross_entropy(experts[step % 2](X), Y), 12)
    """,
    "late discriminator": """
    model, critic = mlp(), mlp()
    optimizers = [torch.optim.Adam(one.parameters()) for one in (model, critic)]
    for step in range(12):
        for one, optimizer, factor in zip((model, critic), optimizers, (1, 0)):
            optimizer.zero_grad()
            (F.cross_entropy(one(X), Y) * factor).backward()
            optimizer.step()
    """,
    "warm-up and cosine": """
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters())
    shape = lambda n: min(n / 30, math.cos(n / 64) ** 2)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, shape)
    optimizer.register_step_post_hook(lambda *_: schedule.step())
    fit(model, 100, optimizer)
    """,
    "loaded without its head": """
    state, model = mlp().state_dict(), mlp(outputs=5)
    model.load_state_dict({key: value for key, value in state.items() if key[0] == "0"}, strict=False)
    fit(model)
    """,
}


@pytest.mark.parametrize("name", UNTRAINED)
def test_untrained_weights(runner, name):
    check_twins(runner, "untrained-weights", *UNTRAINED[name][::-1])


@pytest.mark.parametrize("name", NOT_LOADED)
def test_weights_not_loaded(runner, name):
    check_twins(runner, "weights-not-loaded", *NOT_LOADED[name][::-1])


@pytest.mark.parametrize("name", CORRECT)
def test_a_technique_that_looks_like_it(runner, name):
    check_correct(runner, CORRECT[name])


def test_a_pruned_layer_that_takes_over_old_values(runner):
    source = """
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters())
    fit(model, 4, optimizer)
    old, model[2] = model[2], nn.Linear(16, 3).to(device)  # <-
    model[2].load_state_dict(old.state_dict())
    fit(model, 24, torch.optim.Adam(model.parameters()) if FIXED else optimizer)
    """
    check_twins(runner, "untrained-weights", source, "after the optimizer")


def test_a_filter_that_lets_no_key_through(runner):
    source = """
    model = mlp()
    saved = {("" if FIXED else "module.") + key: value for key, value in mlp().state_dict().items()}
    state = model.state_dict()
    state.update({key: value for key, value in saved.items() if key in state})
    model.load_state_dict(state)  # <-
    fit(model)
    """
    check_twins(runner, "weights-not-loaded", source, "its own first weights")


def test_a_parameter_that_was_moved_after_it_was_made(runner):
    source = """
    class Net(nn.Linear):
        def __init__(self):
            super().__init__(8, 3, device=device)
            start = torch.ones(8, dtype=torch.float64)  # <-
            self.gate = nn.Parameter(start.to(X)) if FIXED else nn.Parameter(start).to(X)
        def forward(self, x):
            return super().forward(x * self.gate)
    fit(Net())
    """
    check_twins(runner, "untrained-weights", source, "gate is a copy")


def test_a_trunk_that_thaws_among_many_idle_heads_is_not_accused(runner):
    runner.forked("""
        def main():
            trunk, heads = nn.Linear(4, 4), nn.ModuleList(nn.Linear(4, 1) for _ in range(600))
            class Net(nn.ModuleList):
                def forward(self, x, step):
                    return heads[599 - step](trunk(x) if step >= 70 else trunk(x).detach())
            model = Net([trunk, heads]).to(device)
            train(model, lambda step: model(randn(4), step).square().sum(), 120)
        main()
        """).assert_quiet()


@pytest.mark.parametrize(("count", "repeats"), [(100, 1), (400, 2)])
def test_many_experts_need_few_censuses(runner, count, repeats):
    runner.forked(f"""
        experts = nn.ModuleList(nn.Linear(4, 1) for _ in range({count})).to(device)
        train(experts, lambda step: experts[step // {repeats}](randn(4)).sum(), 100)
        """).assert_quiet()
    assert next(runner.directory.glob("record-0/*.jsonl")).read_text().count('"event": "weights"') < 20
