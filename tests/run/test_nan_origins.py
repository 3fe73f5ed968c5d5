"""Each fault is found at the same operator and line, with the same cause, at both depths. Its healthy twin is quiet."""

import pytest

# The program, with BAD true in the faulty twin; then the operator, phase and cause.
FAULTS = {
    "log of a negative target, outside any module": (
        """
        model = nn.Linear(4, 1).to(device)
        def loss_of(step):
            price = randn(8, 1).abs() + 0.5
            if BAD and step == 5:
                price[3] = -1
            target = price.log()  # <-
            return F.mse_loss(model(randn(8, 4)), target)
        train(model, loss_of)
        """,
        ("aten.log", "forward", "domain"),
    ),
    "row emptied by dropout": (
        """
        class Gate(nn.Module):
            def __init__(self):
                super().__init__()
                self.score, self.drop = nn.Linear(4, 2), nn.Dropout(0.0)
            def forward(self, x):
                weight = self.drop(self.score(x).sigmoid())
                return weight / weight.sum(-1, keepdim=True)  # <-
        model = nn.Sequential(Gate(), nn.Linear(2, 1)).to(device)
        def loss_of(step):
            model[0].drop.p = 0.1 if BAD and step > 4 else 0.0
            return model(randn(32, 4)).square().mean()
        train(model, loss_of, steps=60)
        """,
        ("aten.div", "forward", "domain"),
    ),
    "in-place division": (
        """
        model = nn.Linear(4, 1).to(device)
        def loss_of(step):
            x = randn(8, 4).abs()
            x[2] *= 0 if BAD and step == 4 else 1
            x /= x.sum(1, keepdim=True)  # <-
            return model(x).mean()
        train(model, loss_of)
        """,
        ("aten.div", "forward", "domain"),
    ),
    "fully masked softmax": (
        """
        model = nn.Linear(4, 4).to(device)
        def loss_of(step):
            hidden = torch.ones(4, 4, dtype=torch.bool, device=device).triu(0 if BAD and step == 4 else 1)
            scores = model(randn(4, 4)).masked_fill(hidden, -math.inf)
            return scores.softmax(-1)[:, 0].mean()  # <-
        train(model, loss_of)
        """,
        ("aten.softmax", "forward", "domain"),
    ),
    "target on a masked logit": (
        """
        model = nn.Linear(4, 4).to(device)
        def loss_of(step):
            logits = model(randn(2, 4))
            logits[:, 3] = -math.inf
            return F.cross_entropy(logits, torch.tensor([0, 3 if BAD and step == 4 else 1], device=device))  # <-
        train(model, loss_of)
        """,
        ("aten.nll_loss_forward", "forward", "domain"),
    ),
    "impossible CTC alignment": (
        """
        model = nn.Linear(4, 5)
        def loss_of(step):
            length = 9 if BAD and step == 4 else 2
            scores = model(torch.randn(6, 1, 4)).log_softmax(-1)
            return F.ctc_loss(scores, torch.arange(length)[None] % 4 + 1, [6], [length])  # <-
        train(model, loss_of)
        """,
        ("aten.ctc_loss", "forward", "domain"),
    ),
    "slope of sqrt at zero": (
        """
        class Distance(nn.Module):
            def forward(self, a, b):
                squared = (a - b).square().sum(1)
                return squared.sqrt().mean()  # <-
        model, distance = nn.Linear(4, 2).to(device), Distance()
        def loss_of(step):
            x = randn(8, 4)
            return distance(model(x), model(x if BAD and step == 5 else x + 1))
        train(model, loss_of)
        """,
        ("aten.sqrt", "backward", "domain"),
    ),
    "slope of acos at one, with clipping in between": (
        """
        model = nn.Linear(4, 1).to(device)
        optimizer = torch.optim.Adam(model.parameters())
        for step in range(8):
            cosine = model(randn(8, 4)) * 0 + (1.0 if BAD and step == 5 else 0.5)
            angle = cosine.acos()  # <-
            angle.mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        """,
        ("aten.acos", "backward", "domain"),
    ),
    "branch hidden by where": (
        """
        model = nn.Linear(4, 4).to(device)
        def loss_of(step):
            x = model(randn(8, 4)).abs() * (-1 if BAD and step == 4 else 1)
            curved = x.pow(0.4)  # <-
            return torch.where(x > 0, curved, x).mean()
        train(model, loss_of)
        """,
        ("aten.pow", "backward", "domain"),
    ),
    "early micro-batch of an accumulated step": (
        """
        model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.1)).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for batch in range(24):
            size = model(randn(8, 4)).square().sum(1) * (0 if BAD and batch == 13 else 1)
            loss = size.add(0 if batch == 13 else 1).sqrt().mean()  # <-
            (loss / 4).backward()
            if batch % 4 == 3:
                optimizer.step()
                optimizer.zero_grad()
        """,
        ("aten.sqrt", "backward", "domain"),
    ),
    "hand-written backward": (
        """
        class Root(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.save_for_backward(x)
                return x.sqrt()
            @staticmethod
            def backward(context, gradient):
                return gradient / (2 * context.saved_tensors[0].sqrt())  # <-
        model = nn.Linear(4, 1).to(device)
        train(model, lambda step: Root.apply(model(randn(8, 4)).abs() * (0 if BAD and step == 4 else 1)).mean())
        """,
        ("aten.div", "backward", "domain"),
    ),
    "gradient penalty": (
        """
        model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)).to(device)
        def loss_of(step):
            x = randn(8, 4).requires_grad_()
            (slope,) = torch.autograd.grad((model(x) * (0 if BAD and step == 4 else 1)).sum(), x, create_graph=True)
            length = slope.square().sum(1).sqrt()  # <-
            return (length - 1).square().mean()
        train(model, loss_of)
        """,
        ("aten.sqrt", "backward", "domain"),
    ),
    "generator of a GAN, after the critic has stepped": (
        """
        class Generator(nn.Linear):
            def forward(self, z, gain):
                return (super().forward(z).square() * gain).sqrt()  # <-
        generator, critic = Generator(4, 4).to(device), nn.Linear(4, 1).to(device)
        for_generator, for_critic = (torch.optim.Adam(net.parameters()) for net in (generator, critic))
        for step in range(8):
            fake = generator(randn(8, 4), 0 if BAD and step == 5 else 1)
            for_critic.zero_grad()
            (critic(fake.detach()) - critic(randn(8, 4))).mean().backward()
            for_critic.step()
            for_generator.zero_grad()
            (-critic(fake).mean()).backward()
            for_generator.step()
        """,
        ("aten.sqrt", "backward", "domain"),
    ),
    "gradients normalised by hand": (
        """
        model = nn.Linear(4, 1, bias=False).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for step in range(8):
            optimizer.zero_grad()
            model(randn(8, 4) * (0 if BAD and step == 5 else 1)).sum().backward()
            for parameter in model.parameters():
                parameter.grad /= parameter.grad.norm()  # <-
            optimizer.step()
        """,
        ("aten.div", "forward", "domain"),
    ),
    "no modules and no optimizer": (
        """
        weight = randn(4, 1).requires_grad_()
        for step in range(8):
            error = (randn(8, 4) @ weight).square() * (0 if BAD and step == 5 else 1)
            loss = error.sqrt().mean()  # <-
            loss.backward()
            with torch.no_grad():
                weight -= 0.01 * weight.grad
                weight.grad.zero_()
        """,
        ("aten.sqrt", "backward", "domain"),
    ),
    "module that counts its own calls": (
        """
        class Annealed(nn.Linear):
            def __init__(self):
                super().__init__(4, 1)
                self.calls = 0
            def forward(self, x):
                self.calls += 1
                return super().forward(x) / torch.tensor((6.0 if BAD else 60.0) - self.calls, device=device)  # <-
        model = Annealed().to(device)
        train(model, lambda step: model(randn(8, 4)).mean())
        """,
        ("aten.div", "forward", "domain"),
    ),
    "loss left on an attribute": (
        """
        class Router(nn.Linear):
            def forward(self, x, floor):
                output = super().forward(x)
                self.penalty = (output.abs() * floor).log().mean()  # <-
                return output
        model = Router(4, 2).to(device)
        train(model, lambda step: model(randn(8, 4), 0 if BAD and step == 5 else 1).mean() + model.penalty)
        """,
        ("aten.log", "forward", "domain"),
    ),
    "metric that is read many steps later": (
        """
        model = nn.Linear(4, 1).to(device)
        total = torch.zeros((), device=device)
        def loss_of(step):
            global total
            output = model(randn(8, 4))
            chosen = (output.detach() > (9 if BAD and step == 3 else -9)).float()
            total += chosen.sum() / chosen.sum()  # <-
            return output.mean()
        train(model, loss_of)
        print(total.item())
        """,
        ("aten.div", "forward", "domain"),
    ),
    "inference results that are collected first": (
        """
        class Unit(nn.Linear):
            def forward(self, x):
                x = super().forward(x)
                return x / x.norm(dim=1, keepdim=True)  # <-
        model = Unit(4, 4, bias=False).to(device).eval()
        with torch.inference_mode():
            results = [model(randn(2, 4) * (0 if BAD and i == 6 else 1)).cpu() for i in range(20)]
        print(torch.cat(results).numpy().mean())
        """,
        ("aten.div", "forward", "domain"),
    ),
    "reentrant checkpoint": (
        """
        from torch.utils.checkpoint import checkpoint
        class Block(nn.Linear):
            def forward(self, x, gain):
                return (F.dropout(super().forward(x), 0.1).square().sum(1) * gain).sqrt()  # <-
        model = Block(4, 16).to(device)
        def loss_of(step):
            x = randn(8, 4).requires_grad_()
            return checkpoint(model, x, 0 if BAD and step == 5 else 1, use_reentrant=True).mean()
        train(model, loss_of)
        """,
        ("aten.sqrt", "backward", "domain"),
    ),
    "checkpoint inside the model": (
        """
        from torch.utils.checkpoint import checkpoint
        class Net(nn.Linear):
            def block(self, x):
                return super().forward(x).exp()  # <-
            def forward(self, x):
                return checkpoint(self.block, x, use_reentrant=False).log1p()
        model = Net(4, 4).to(device)
        train(model, lambda step: model(randn(8, 4) * (1000 if BAD and step == 5 else 1)).mean())
        """,
        ("aten.exp", "forward", "overflow"),
    ),
    "cast to half": (
        """
        model = nn.Linear(4, 1).to(device)
        def loss_of(step):
            x = (randn(8, 4) * (1e6 if BAD and step == 5 else 1)).half()  # <-
            return model(x.float()).mean()
        train(model, loss_of)
        """,
        ("aten.to_copy", "forward", "overflow"),
    ),
    "squares that overflow in a right kernel": (
        """
        model = nn.Linear(4, 3).to(device)
        def loss_of(step):
            error = model(randn(8, 4)) - (1e21 if BAD and step == 5 else 1)
            return torch.linalg.vector_norm(error)  # <-
        train(model, loss_of)
        """,
        ("aten.linalg_vector_norm", "forward", "overflow"),
    ),
    "eps that is zero in half": (
        """
        model = nn.Linear(4, 1).to(device)
        def loss_of(step):
            x = randn(8, 4).half() * (0 if step == 5 else 1)
            x = F.normalize(x, dim=1, eps=1e-12 if BAD else 1e-4)  # <-
            return model(x.float()).mean()
        train(model, loss_of)
        """,
        ("aten.div", "forward", "underflow"),
    ),
    "log of a softmax": (
        """
        model = nn.Linear(4, 4).to(device)
        def loss_of(step):
            logits = model(randn(8, 4)) * (1000 if BAD and step == 5 else 1)
            return -logits.softmax(-1).log().mean()  # <-
        train(model, loss_of)
        """,
        ("aten.log", "forward", "underflow"),
    ),
    "Adam's eps in half, from a later step on": (
        """
        model = nn.Linear(4, 2).to(device).half()
        optimizer = torch.optim.Adam(model.parameters(), eps=1e-8 if BAD else 1e-4)
        model.weight.requires_grad_(False)
        for step in range(8):
            model.weight.requires_grad_(step >= 5)
            optimizer.zero_grad()
            (model(randn(8, 4).half() * 1e-3).float().sum()).backward()
            optimizer.step()  # <-
        """,
        ("aten.addcdiv", "optimizer", "underflow"),
    ),
    "the user's own optimizer": (
        """
        class Normalised(torch.optim.Optimizer):
            def __init__(self, parameters):
                super().__init__(parameters, {"lr": 0.01})
            @torch.no_grad()
            def step(self):
                for group in self.param_groups:
                    for parameter in group["params"]:
                        direction = parameter.grad / parameter.grad.norm()  # <-
                        parameter -= group["lr"] * direction
        model = nn.Linear(4, 1, bias=False).to(device)
        loss_of = lambda step: model(randn(8, 4) * (0 if BAD and step == 5 else 1)).sum()
        train(model, loss_of, optimizer=Normalised(model.parameters()))
        """,
        ("aten.div", "optimizer", "domain"),
    ),
    "closure of LBFGS": (
        """
        model = nn.Linear(4, 1).to(device)
        optimizer, x = torch.optim.LBFGS(model.parameters(), max_iter=2), randn(8, 4)
        for step in range(6):
            def closure():
                optimizer.zero_grad()
                target = (x[:, :1].abs() - (9 if BAD and step == 4 else 0)).sqrt()  # <-
                loss = F.mse_loss(model(x), target)
                loss.backward()
                return loss
            optimizer.step(closure)
        """,
        ("aten.sqrt", "forward", "domain"),
    ),
    "learning rate too high": (
        """
        model = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 1)).to(device)
        x = randn(16, 4)
        def loss_of(step):
            return (model(x) - x[:, :1]).pow(2).mean()  # <-
        train(model, loss_of, 40, torch.optim.SGD(model.parameters(), 3.0 if BAD else 0.01))
        """,
        ("aten.addmm", "forward", "divergence"),
    ),
    "missing value from NumPy": (
        """
        import numpy
        rows = numpy.ones((8, 2, 4), "float32")
        rows[5, 1, 2] = numpy.nan if BAD else 0
        model = nn.Linear(4, 1).to(device)
        def loss_of(step):
            batch = torch.from_numpy(rows[step])  # <-
            return model(batch.to(device)).mean()
        train(model, loss_of)
        """,
        ("aten.lift_fresh", "input", "input"),
    ),
    "memory that was never written": (
        """
        torch.use_deterministic_algorithms(True, warn_only=True)
        model = nn.Linear(4, 1).to(device)
        def loss_of(step):
            batch = torch.empty(8, 4, device=device)  # <-
            batch[: 7 if BAD and step == 5 else 8] = 1
            return model(batch).mean()
        train(model, loss_of)
        """,
        ("aten.empty", "input", "input"),
    ),
    "fault in a thread": (
        """
        import threading
        model = nn.Linear(4, 1).to(device)
        def loss_of(step):
            return (model(randn(8, 4)).abs() * (0 if BAD and step == 5 else 1)).log().mean()  # <-
        thread = threading.Thread(target=train, args=(model, loss_of))
        thread.start()
        thread.join()
        """,
        ("aten.log", "forward", "domain"),
    ),
    "fault in a replica's thread": (
        """
        import threading
        class Replica(nn.Linear):
            def forward(self, x):
                return super().forward(x.rsqrt())  # <-
        class Parallel(nn.Module):
            def __init__(self):
                super().__init__()
                self.replica = Replica(4, 1)
            def forward(self, x):
                results = {}
                work = lambda i, part: results.update({i: self.replica(part)})
                threads = [threading.Thread(target=work, args=pair) for pair in enumerate(x.chunk(2))]
                [thread.start() for thread in threads]
                [thread.join() for thread in threads]
                return torch.cat([results[0], results[1]])
        model = Parallel().to(device)
        train(model, lambda step: model(randn(8, 4).abs() - (1 if BAD and step == 5 else 0)).mean())
        """,
        ("aten.rsqrt", "forward", "domain"),
    ),
    "batch norm poisoned by a skipped batch": (
        """
        model = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 1)).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for step in range(8):
            x = (randn(8, 4).abs() - (1 if BAD and step == 5 else 0)).sqrt()  # <-
            loss = model(x).mean()
            if not loss.isfinite():
                continue
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        """,
        ("aten.sqrt", "forward", "domain"),
    ),
    "the program's own assert": (
        """
        model = nn.Linear(4, 1).to(device)
        def loss_of(step):
            loss = model(randn(8, 4))[: 1 if BAD and step == 5 else 8].std()  # <-
            assert torch.isfinite(loss)
            return loss
        train(model, loss_of)
        """,
        ("aten.std", "forward", "domain"),
    ),
    "a distribution's argument check": (
        """
        model = nn.Linear(4, 1).to(device)
        def loss_of(step):
            mean = model((randn(8, 4).abs() - (1 if BAD and step == 5 else 0)).log())  # <-
            return -torch.distributions.Normal(mean, 1.0).log_prob(randn(8, 1)).mean()
        train(model, loss_of)
        """,
        ("aten.log", "forward", "domain"),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_origin_is_named(watch, name):
    source, (op, phase, cause) = FAULTS[name]
    result = watch("        BAD = True" + source)
    result.only(kind="nonfinite", severity="error", op=op, phase=phase, cause=cause)


@pytest.mark.parametrize("name", FAULTS)
def test_the_healthy_twin_is_quiet_and_never_replayed(watch, name):
    result = watch("        BAD = False" + FAULTS[name][0])
    result.assert_quiet()
    assert result.report["replays"] == 0


@pytest.mark.parametrize(
    ("collate", "rows"),
    [
        ("lambda rows: torch.stack(sorted(rows, key=lambda row: -row[0]))", "x"),
        ("None", "x[x[:, 0].argsort().flip(0)]"),
    ],
)
def test_a_sorted_batch_names_all_its_samples_and_not_a_wrong_one(watch, collate, rows):
    finding = watch(f"""
    areas = torch.arange(1.0, 97).view(32, 3)
    areas[21, 1] = 0
    model, batches = nn.Linear(3, 1).to(device), iter(torch.utils.data.DataLoader(areas, 4, collate_fn={collate}))
    train(model, lambda step: (x := next(batches), model({rows}.to(device).log()))[1].mean())  # <-
    """).only(cause="domain")
    assert finding["evidence"]["sample"] is None
    assert "row 2 of the batch, which holds samples 20, 21, 22, 23" in " ".join(finding["explanation"])


@pytest.mark.parametrize(("zeros", "sample"), [([21], 21), ([21, 22], None)])
def test_bad_results_in_one_row_name_its_sample(watch, zeros, sample):
    finding = watch(f"""
    areas = torch.rand(32, 3) + 1
    areas[{zeros}, 1] = 0
    model, batches = nn.Linear(3, 1).to(device), iter(torch.utils.data.DataLoader(areas, 4))
    train(model, lambda step: model(next(batches).to(device).log()).mean())  # <-
    """).only(cause="domain")
    assert finding["evidence"].get("sample") == sample


@pytest.mark.parametrize(("depth", "cause"), [({"deep_from": 0}, "domain"), ({"deep_steps": 1}, "input")])
def test_a_nan_from_a_dataset_has_its_line_and_sample(runner, depth, cause):
    source = """
    class Images(torch.utils.data.Dataset):
        def __len__(self):
            return 32
        def __getitem__(self, i):
            image = torch.randn(4) * (i != {})
            return image / image.std()  # <-
    model, batches = nn.Linear(4, 1).to(device), iter(torch.utils.data.DataLoader(Images(), 4))
    train(model, lambda step: model(next(batches).to(device)).mean())
    """
    finding = runner.forked(source.format(21), **depth).only(phase="input", cause=cause)
    assert finding["evidence"]["sample"] == 21
    runner.forked(source.format(-1), **depth).assert_quiet()
