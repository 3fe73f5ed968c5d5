"""Every operator that asserts on the device: the same answer on the CPU and on a GPU, from one run."""

import shutil

import pytest
import torch

PROGRAM = """
    table, counts = randn(6, 4), torch.ones(6, 4, device=device)
    class Step(nn.Module):
        def forward(self, i):
            return {call}  # <-
    step_module = Step()
    for step in range(6):
        i = torch.tensor([1, {bad} if step == 4 else {good}, 0, 1], device=device)
        step_module(i)
    randn(3).sum().item()
    """

SETS_A_NUMBER = "index_put" if torch.__version__ < "2.16" else "index_fill"

# The call, its bad index, a good one at the edge of the range, and the size.
INDEXED = {
    "embedding": ("F.embedding(i, table)", 6, 5, 6),
    "embedding_bag": ("F.embedding_bag(i, table, i.new_zeros(1))", 6, 5, 6),
    "index_select": ("table.index_select(0, i)", 6, 5, 6),
    "index": ("table[i]", -7, -6, 6),
    "index, second dimension": ("table[:, i]", 4, -4, 4),
    "index, after a mask": ("table[torch.arange(6, device=device) < 4, i]", 4, 3, 4),
    "index, by a CPU tensor": ("table[i.cpu()]", 6, 5, 6),
    "index_put": ("counts.__setitem__(i, table[0])", 6, -1, 6),
    f"{SETS_A_NUMBER}, of a number": ("counts.__setitem__(i, 2.0)", 6, -1, 6),
    "index_put, accumulating": ("counts.index_put_((i,), table[:4], accumulate=True)", 6, 5, 6),
    "index_add": ("counts.index_add(0, i, table[:4])", 6, 5, 6),
    "index_copy": ("counts.index_copy_(0, i, table[:4])", 6, 5, 6),
    "index_fill": ("counts.index_fill(0, i, 1.0)", 6, -6, 6),
    "index_reduce": ("counts.index_reduce(0, i, table[:4], 'amax')", 6, 5, 6),
    "gather": ("table.gather(0, i[:, None].expand(4, 4))", -100, 0, 6),
    "gather, along columns": ("table.gather(1, i[None].expand(6, 4))", 4, 3, 4),
    "scatter": ("counts.scatter(0, i[None], 1.0)", 6, 5, 6),
    "scatter_add": ("counts.scatter_add_(0, i[None], table)", 9, 5, 6),
    "scatter_reduce": ("counts.scatter_reduce(0, i[None], table, 'sum')", -1, 5, 6),
    "take": ("table.take(i)", 24, -24, 24),
    "put": ("counts.put_(i, table[0])", 24, 23, 24),
    "nll_loss_forward": ("F.cross_entropy(table[:4], i)", 4, -100, 4),
    "nll_loss2d_forward": ("F.cross_entropy(randn(1, 3, 2, 2), i.view(1, 2, 2))", 255, 2, 3),
    "multi_margin_loss": ("F.multi_margin_loss(table[:4], i)", 4, 3, 4),
    "multilabel_margin_loss_forward": ("F.multilabel_margin_loss(table[:1], i[None])", 4, -1, 4),
    "one_hot": ("F.one_hot(i, 3)", 3, 2, 3),
    "max_unpool2d": ("F.max_unpool2d(randn(1, 1, 2, 2), i.view(1, 1, 2, 2), 2)", 16, 15, 16),
    "embedding, too large to copy whole": ("F.embedding(i.repeat(3000), table)", 6, 5, 6),
    "embedding, int32": ("F.embedding(i.int(), table)", 6, 5, 6),
}

VALUED = {
    "binary_cross_entropy": ("F.binary_cross_entropy(i / 2, torch.ones(4, device=device))", 3, 2, 1.5),
    "binary_cross_entropy, target": ("F.binary_cross_entropy(table[0].sigmoid(), i.float())", 255, 1, 255.0),
    "multinomial": ("torch.multinomial(i.float(), 1)", -2, 0, -2.0),
    "multinomial, empty row": ("torch.multinomial(torch.stack([i[1:3], i[:2]]).float(), 1)", 0, 1, 0.0),
    "bernoulli": ("torch.bernoulli(i.float())", 2, 1, 2.0),
    "masked_scatter": ("counts[0].masked_scatter(i > 0, table[0, :2])", 1, 0, 3),
}


@pytest.mark.parametrize("name", INDEXED)
def test_a_bad_index_is_named(watch, name):
    call, bad, good, size = INDEXED[name]
    if name.startswith("multilabel") and shutil.which("nvidia-smi"):
        pytest.skip("its CUDA kernel has no assert")
    if name == "one_hot" and not hasattr(torch.library, "get_kernel"):
        pytest.skip("this torch cannot hand out its kernel, so only the message of the exception is read")
    result = watch(PROGRAM.format(call=call, bad=bad, good=good))
    finding = result.only(kind="bad-index", step=4, module="Step")
    assert name.partition(",")[0] in finding["op"]
    assert (finding["evidence"]["value"], finding["evidence"]["size"]) == (bad, size)
    assert result.status != 0


@pytest.mark.parametrize("name", VALUED)
def test_a_bad_value_is_named(watch, name):
    call, bad, good, value = VALUED[name]
    finding = watch(PROGRAM.format(call=call, bad=bad, good=good)).only(
        kind="bad-value", op="aten." + name.partition(",")[0]
    )
    assert finding["evidence"]["value"] == value


def test_values_at_the_edge_of_their_range_are_quiet(watch):
    programs = [
        PROGRAM.format(call=call, bad=good, good=good) for call, _, good, _ in (*INDEXED.values(), *VALUED.values())
    ]
    watch("".join(programs)).assert_quiet()


def test_position_count_origin_and_the_cpu_are_reported(watch):
    result = watch("""
        table = nn.Embedding(10, 2).to(device)
        for step in range(6):
            ids = torch.randint(10, (3, 5))
            ids[1:, 3:] = 10 if step == 4 else 0
            table(ids.to(device)).sum().item()  # <-
        """)
    finding = result.only(kind="bad-index")
    evidence = finding["evidence"]
    assert (evidence["position"], evidence["count"], evidence["valid"]) == ([1, 3], 4, [0, 9])
    assert "ids[1:, 3:]" in finding["related"][0]["source"]
    assert evidence["cpu"]["type"] == "IndexError"


@pytest.mark.parametrize(
    ("call", "slip"),
    [
        ("F.cross_entropy(randn(3, 3), torch.tensor([1, 2, 3], device=device))", "off-by-one"),
        ("F.cross_entropy(randn(3, 3), torch.tensor([0, 255, 1], device=device))", "ignore-value"),
        ("F.embedding(torch.tensor([0, 9, 3], device=device), randn(9, 2))", "table-too-small"),
        ("F.embedding(torch.arange(12, device=device)[None], randn(9, 2))", "sequence-too-long"),
        ("F.embedding(torch.arange(10, device=device)[None], randn(9, 2))", "sequence-too-long"),
        ("F.embedding(torch.tensor([[0, 3, 1, 2]], device=device), randn(3, 2))", "table-too-small"),
        ("randn(4)[torch.tensor([0, 77], device=device)]", "size-mismatch"),
    ],
)
def test_the_likely_slip(runner, call, slip):
    assert runner.forked(f"{call}.sum().item()").only(kind="bad-index")["evidence"]["slip"] == slip


CAUGHT = """
    table = nn.Embedding(3, 2)
    for i in range(6):
        try:
            table(torch.tensor([i]))
        except IndexError:
            pass
    """


def test_an_error_that_the_program_catches_is_no_fault(watch):
    watch(CAUGHT).assert_quiet()


def test_nor_is_it_blamed_for_a_later_crash(watch):
    assert "bad-index" not in [finding["kind"] for finding in watch(CAUGHT + "[][0]").findings]


def test_the_one_that_was_not_caught_is_reported(watch):
    assert watch(CAUGHT + "table(torch.tensor([8]))  # <-").only(kind="bad-index")["evidence"]["value"] == 8


def test_a_nan_that_a_kernel_refuses_is_traced_to_its_origin(runner):
    runner.forked("""
        weights = randn(4).abs().neg().sqrt()  # <-
        torch.multinomial(weights, 1).item()
        """).only(kind="nonfinite", op="aten.sqrt")


def test_a_bad_index_in_a_dataloader_worker(runner):
    runner.forked("""
        class Lookup(torch.utils.data.Dataset):
            def __len__(self):
                return 8
            def __getitem__(self, i):
                return torch.ones(5)[torch.tensor([i, 0])]  # <-
        list(torch.utils.data.DataLoader(Lookup(), num_workers=1))
        """).only(kind="bad-index")


@pytest.mark.gpu
def test_the_evidence_outlives_an_abort(runner):
    result = runner.run("""
        import os, time
        table = nn.Embedding(10, 2).to(device)
        for step in range(9):
            table(torch.full((4,), step + 2, device=device))  # <-
        time.sleep(1)
        os.abort()
        """)
    assert (result.only(kind="bad-index")["evidence"]["value"], result.status) == (10, -6)


LOOKUP = "lookup = nn.Embedding(10, 2).to(device)"
# What a GPU does: the values reach the ring, and the error comes without them.
LOOKUP_ON_A_MOCK_GPU = """from types import SimpleNamespace
    from gpuwhy.format import slots
    from gpuwhy.probes.checks.indices import evidence, limits
    from gpuwhy.probes.core import context, operators
    (check,) = (one for one in context.current().owner.checks if one.name == "the index guards")
    check._sender.ring = SimpleNamespace(memory=None, calls=[(None, ())], remove_file=lambda: None)
    def lookup(ids):
        if ids.max() < 10:
            return ids.float()
        info, limit = operators.info_of(torch.ops.aten.embedding.default), limits.Limit("row", "indices", ids, 0, 9, 10)
        head = evidence.head_of(check._origins, context.current(), info, limit, ids)
        facts = slots.describe(head, evidence.summary_of(ids, limit).tolist())
        slots.first_violation = lambda memory: (0, facts)
        evidence.journal.write(evidence.events.DeviceFailed, message="CUDA error: device-side assert triggered")
        raise RuntimeError("CUDA error: device-side assert triggered")"""


@pytest.mark.parametrize(
    "lookup", [pytest.param(LOOKUP, marks=pytest.mark.gpu), LOOKUP_ON_A_MOCK_GPU], ids=["gpu", "mock"]
)
def test_a_caught_assert_is_traced_before_its_dataset_is_gone(runner, lookup):
    result = runner.forked(f"""
    {lookup}
    class Net(nn.Module):
        def forward(self, ids):
            return lookup(ids.to(device)).sum().item()
    def main():
        net, ids = Net(), torch.zeros(64, 3, dtype=torch.long)
        ids[50, 1] = 10
        for batch in torch.utils.data.DataLoader(list(ids), 4):
            net(batch)
    try:
        main()
    except RuntimeError:
        pass
    raise SystemExit(1)
    """)
    finding = result.only(kind="bad-index")
    assert finding["evidence"]["sample"] == 50 and "ids[50, 1] = 10" in finding["related"][0]["source"]


@pytest.mark.gpu
def test_guards_do_not_wait_for_the_gpu(runner):
    runner.forked(
        """
        table, scores = randn(10, 2), randn(5000, 10)
        def work():
            labels = torch.randint(10, (5000,), device=device)
            F.embedding(labels[:9], table), F.cross_entropy(scores, labels), scores[labels]
        work()
        torch.cuda.synchronize()
        torch.cuda._sleep(2_000_000_000)
        work()
        assert not torch.cuda.current_stream().query()
        """,
        deep_steps=0,
    ).assert_quiet()


@pytest.mark.parametrize("change", ["places.add_(1)", "table = table[:9]"])
def test_a_lookup_that_has_often_passed_is_checked_again_after_a_change(runner, change):
    source = f"""
        table, places = randn(10, 2), torch.arange(10, device=device)
        for step in range(9):
            if step == 6:
                {change}
            table[places].sum().item()  # <-
        """
    runner.forked(source, deep_steps=0).only(kind="bad-index")


def test_the_sample_that_is_too_long_is_named(runner):
    finding = runner.forked("""
    texts = [torch.randint(1, 9, (12 if index == 21 else 3 + index % 4,)) for index in range(32)]
    pad = lambda rows: nn.utils.rnn.pad_sequence(rows, batch_first=True)
    words, places = nn.Embedding(9, 4).to(device), nn.Embedding(8, 4).to(device)
    for ids in torch.utils.data.DataLoader(texts, 4, collate_fn=pad):
        (words(ids.to(device)) + places(torch.arange(ids.shape[1], device=device))).sum().item()  # <-
    """).only(kind="bad-index")
    assert finding["evidence"]["sample"] == 21


@pytest.mark.parametrize("dataset", ["[(row,) for row in ids]", "torch.utils.data.TensorDataset(ids)"])
def test_the_line_that_made_a_stored_sample_is_named(runner, dataset):
    finding = runner.forked(f"""
    ids = torch.randint(9, (40, 3))
    ids[33, 1] = 9
    words = nn.Embedding(9, 4).to(device)
    for (batch,) in torch.utils.data.DataLoader({dataset}, 4):
        words(batch.to(device)).sum().item()  # <-
    """).only(kind="bad-index")
    assert finding["evidence"]["sample"] == 33
    assert "ids[33, 1] = 9" in [place["source"].strip() for place in finding["related"]]
