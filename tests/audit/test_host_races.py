"""Host memory that is used while a non-blocking copy is under way."""

import pytest

pytestmark = pytest.mark.gpu

LOOP = """
    pinned, done = torch.zeros(4096).pin_memory(), torch.cuda.Event()
    view = pinned.numpy()
    model = nn.Linear(4096, 4096).cuda().requires_grad_(False)
    for step in range(6):
        y = model(torch.ones(4096, device="cuda"))
        torch.cuda._sleep(100_000_000)
        {body}
    """
DOWN = "host = y.to('cpu', non_blocking=True)"
UP = "gpu = pinned.to('cuda', non_blocking=True)"


def loop(*lines):
    return LOOP.format(body="\n        ".join(lines))


@pytest.mark.parametrize(
    ("lines", "use"),
    [
        ([DOWN, "host.sum()  # <-"], "read"),
        ([DOWN, "host.tolist()  # <-"], "read"),
        ([DOWN, "host.numpy().sum()  # <-"], "array"),
        (["pinned.copy_(y, non_blocking=True)", "torch.cuda.Stream().synchronize()", "pinned[0].item()  # <-"], "read"),
        (["pinned.fill_(step)  # <-", UP], "write"),
        (["view[:] = step", UP + "  # <-"], "refill"),
    ],
    ids=["sum", "tolist", "numpy", "wrong stream", "fill", "fill by numpy"],
)
def test_a_race_is_named_with_both_lines(runner, lines, use):
    finding = runner.forked(loop(*lines)).only(kind="host-race", severity="error")
    assert finding["evidence"]["use"] == use and "non_blocking=True" in finding["related"][0]["source"]


@pytest.mark.parametrize(("wait", "kinds"), [("", ["host-race"]), ("torch.cuda.synchronize()", [])])
def test_an_array_that_lasts_to_the_end(runner, wait, kinds):
    source = f"y = randn(9)\ntorch.cuda._sleep(10**9)\n{DOWN}\narray = host.numpy()\n{wait}\nprint(array.sum())"
    assert [finding["kind"] for finding in runner.forked(source).findings] == kinds


def test_a_copy_that_happened_to_arrive_is_a_warning(runner):
    source = "import time\nhost = randn(9).to('cpu', non_blocking=True)\ntime.sleep(0.1)\nprint(host.sum())  # <-"
    runner.forked(source).only(kind="host-race", severity="warning")


@pytest.mark.parametrize(
    "lines",
    [
        [DOWN, "torch.cuda.synchronize()", "host.sum()"],
        [DOWN, "done.record()", "done.synchronize()", "host.sum()"],
        [DOWN, "done.record()", "while not done.query(): pass", "host.sum()"],
        [DOWN, "y.sum().item()", "host.sum()"],
        [DOWN, "torch.accelerator.current_stream().synchronize()", "host.sum()"],
        [DOWN, "array = host.numpy()", "torch.cuda.current_stream().synchronize()", "array.sum()", "del array"],
        [DOWN, "host.to('cuda', non_blocking=True), torch.empty_like(host), host.shape"],
        ["pinned[:9].copy_(y[:9], non_blocking=True)", "pinned[9:].sum()"],
        ["done.synchronize()", "pinned.fill_(step)", UP, "done.record()"],
        ["torch.ones(4096).pin_memory().to('cuda', non_blocking=True)"],
        [UP, "pinned.sum()"],
        ["plain = torch.ones(9)", "plain.to('cuda', non_blocking=True)", "plain.zero_()"],
    ],
    ids=lambda lines: " ".join(lines)[-40:],
)
def test_a_program_that_waits_is_quiet(runner, lines):
    runner.forked(loop(*lines)).assert_quiet()
