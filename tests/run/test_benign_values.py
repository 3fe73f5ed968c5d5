"""NaN and Inf that do no harm are not errors, and the program prints what it prints unwatched."""

import pytest

QUIET = {
    "causal mask": """
        model = nn.Linear(4, 4).to(device)
        mask = torch.full((4, 4), -math.inf, device=device).triu(1)
        train(model, lambda step: (model(randn(4, 4)) + mask).softmax(-1)[:, 0].mean())
        """,
    "mask made with log": """
        model = nn.Linear(4, 4).to(device)
        def loss_of(step):
            global mask
            mask = torch.ones(4, 4, device=device).tril().log()
            return (model(randn(4, 4)) + mask).softmax(-1)[:, 0].mean()
        train(model, loss_of, steps=30)
        """,
    "missing labels that are selected away": """
        import numpy
        model, labels = nn.Linear(4, 1).to(device), numpy.array([[1.0], [numpy.nan]] * 4, "float32")
        def loss_of(step):
            global y
            y = torch.from_numpy(labels).to(device) * 2
            known = ~y.isnan()
            numpy.nanmean(y.cpu().numpy())
            return F.mse_loss(model(randn(8, 4))[known], y[known])
        train(model, loss_of, steps=30)
        """,
    "0/0 that nan_to_num removes": """
        model = nn.Linear(4, 1).to(device)
        def loss_of(step):
            x = randn(8, 4).relu()
            return model((x / x).nan_to_num()).mean()
        train(model, loss_of)
        """,
    "gradients that the program repairs": """
        model = nn.Linear(4, 1).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for step in range(8):
            optimizer.zero_grad()
            (model(randn(8, 4)) * 0).sqrt().sum().backward()
            for parameter in model.parameters():
                parameter.grad.nan_to_num_(0, 0, 0)
            optimizer.step()
        print(model.weight.sum().item())
        """,
    "loss scaler, with the gradient norm printed": """
        model = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 1)).to(device)
        optimizer = torch.optim.AdamW(model.parameters(), fused=FUSED)
        scaler = torch.amp.GradScaler(device, init_scale=2.0**34, growth_interval=3)
        for step in range(50):
            with torch.autocast(device, torch.float16):
                loss = F.mse_loss(model(randn(8, 4)), randn(8, 1))
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            early = norm.item()
            scaler.step(optimizer)
            scaler.update()
            print(math.isfinite(early), math.isfinite((norm * 2).item()), scaler.get_scale())
        """,
    "weights that hold -inf on purpose": """
        model = nn.Linear(4, 4).to(device)
        model.bias.data[3] = -math.inf
        train(model, lambda step: model(randn(8, 4)).logsumexp(1).mean(), steps=70)
        """,
    "placeholders that are printed": """
        history = torch.full((8,), math.nan, device=device)
        best = torch.tensor(math.inf)
        model = nn.Linear(4, 1).to(device)
        def loss_of(step):
            loss = model(randn(8, 4)).mean()
            history[step] = loss.detach()
            print(history, best.item(), torch.tensor(math.nan).item())
            return loss
        train(model, loss_of, steps=5)
        """,
    "unused memory that is looked at": """
        torch.use_deterministic_algorithms(True, warn_only=True)
        model, buffers = nn.Linear(4, 1).to(device), []
        def loss_of(step):
            buffers.append(torch.empty(3, device=device))
            buffers[-1][0] = 1
            print(buffers[-1], buffers[step // 2].tolist(), torch.empty(2))
            return model(randn(8, 4)).mean()
        train(model, loss_of)
        """,
    "model that returns masked logits": """
        class Policy(nn.Linear):
            def forward(self, x):
                masked = super().forward(x).masked_fill(x < 0, -math.inf)
                return masked.index_fill(1, torch.tensor([0], device=device), 0)
        model = Policy(4, 4).to(device)
        with torch.no_grad():
            for step in range(20):
                logits = model(randn(2, 4))
                print(logits.argmax(1).tolist())
        """,
    "padded rows that are dropped afterwards": """
        class Pool(nn.Linear):
            def forward(self, x, count):
                return super().forward(x) * count / count
        model, count = Pool(4, 4).to(device), torch.tensor([[1.0], [0.0]], device=device)
        with torch.no_grad():
            for step in range(20):
                pooled = model(randn(2, 4), count)
                print(pooled[count[:, 0] > 0].argmax(1).tolist())
        """,
}
QUIET["fused loss scaler"] = QUIET["loss scaler, with the gradient norm printed"].replace("FUSED", "True")
QUIET["loss scaler, with the gradient norm printed"] = QUIET["fused loss scaler"].replace("fused=True", "fused=False")

SKIPPING = """
    model = nn.Linear(4, 1).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(12):
        loss = model(randn(8, 4))[: 0 if step in {bad} else 8].mean()  # <-
        {before}
        optimizer.zero_grad()
        loss.backward()
        {after}
        optimizer.step()
    print(model.weight.sum().item())
    """


@pytest.mark.parametrize("name", QUIET)
def test_is_quiet(watch, name):
    result = watch(QUIET[name])
    result.assert_quiet()
    assert result.stdout == watch(QUIET[name], watched=False).stdout


@pytest.mark.parametrize("bad", [(0,), (5, 6, 7), (11,)])
@pytest.mark.parametrize("place", ["before", "after"])
def test_a_step_that_the_program_skips_is_only_a_warning(watch, bad, place):
    tests = {"before": "", "after": "", place: "if math.isnan(loss.item()): continue"}
    result = watch(SKIPPING.format(bad=bad, **tests))
    result.only(severity="warning", op="aten.mean", cause="domain")
    assert result.status == 0


def test_the_same_step_is_an_error_when_it_is_not_skipped(watch):
    watch(SKIPPING.format(bad=(5,), before="loss.item()", after="")).only(severity="error", step=5)


def test_giving_up_over_a_nan_is_an_error(watch):
    source = SKIPPING.format(bad=(5,), before="if math.isnan(loss.item()): raise SystemExit(3)", after="")
    watch(source).only(severity="error", step=5)


def test_a_nan_in_validation_is_no_skipped_step(watch):
    watch("""
        model = nn.Linear(4, 1).to(device)
        for epoch in range(3):
            train(model, lambda step: model(randn(8, 4)).mean())
            for batch in range(3):
                print(model(randn(8, 4))[: 0 if epoch == batch == 1 else 8].mean().item())  # <-
        """).only(severity="error")


SCALED = """
    model = nn.Linear(4, 4).to(device)
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.001), torch.amp.GradScaler(device)
    for step in range(20):
        x = randn(8, 4)
        with torch.autocast(device, torch.float16):
            output = model(x) * (3e5 if step in {bad} else 1)  # <-
        loss = output.float().square().mean()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        print(loss.item())
    """


def test_a_forward_overflow_that_the_scaler_skips_is_a_warning(watch):
    watch(SCALED.format(bad=(6, 9))).only(severity="warning", cause="overflow")


def test_training_that_never_steps_again_is_an_error(watch):
    finding = watch(SCALED.format(bad="range(6, 20)")).only(severity="error", cause="overflow")
    assert "stalled" in " ".join(finding["explanation"])


@pytest.mark.parametrize("use", ["results.append(output)", "results.append(output.argmax(1))"])
def test_a_nan_result_that_is_kept_or_ranked_is_a_warning(watch, use):
    watch(f"""
        class Unit(nn.Linear):
            def forward(self, x):
                return super().forward(x / x.norm())  # <-
        model, results = Unit(4, 4).to(device), []
        with torch.no_grad():
            for i in range(10):
                output = model(randn(2, 4) * (i != 6))
                {use}
        """).only(severity="warning", op="aten.div")


@pytest.mark.parametrize(("bad", "severities"), [([s for s in range(100) if s % 10], ["warning"]), ([50], ["info"])])
def test_steps_skipped_by_isfinite_are_a_fault_when_they_are_many(watch, bad, severities):
    result = watch(f"""
        model = nn.Linear(4, 1).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for step in range(100):
            loss = model(randn(0 if step in {bad} else 8, 4)).mean()
            if not torch.isfinite(loss):
                continue
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        """)
    assert [finding["severity"] for finding in result.findings] == severities
    assert (result.report["verdict"] == "faults") == (severities == ["warning"])


@pytest.mark.parametrize(("average", "severity"), [("nanmean", "info"), ("mean", "error")])
def test_the_mean_of_an_absent_class_is_a_note_where_the_program_skips_it(runner, average, severity):
    runner.forked(f"""
        import numpy
        losses, labels = randn(4), torch.tensor([0, 0, 1, 1], device=device)
        print(numpy.{average}([losses[labels == kind].mean().item() for kind in range(3)]))  # <-
        """).only(op="aten.mean", severity=severity)
