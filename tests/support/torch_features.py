"""A program that uses many of torch's features."""

FEATURES = """
    import copy, io, pickle, traceback, warnings
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Softmax()).to(device)
    x = randn(3, 4)
    def show(name, value):
        print(name, value.float().sum().item().__round__(4) if isinstance(value, torch.Tensor) else value)
    for attempt in range(2):  # In the deep opening, and after it.
        torch.std(x[0, :1])
        float(model(x).sum())
        class Tagged(torch.Tensor):
            pass
        show("subclass", type(model(x.as_subclass(Tagged)) + 1))
        show("vmap", torch.vmap(torch.func.grad(lambda row: model[0](row).square().sum()))(x))
        show("jacobian", torch.autograd.functional.jacobian(model[0], x))
        if hasattr(torch.jit, "script"):  # torch 2.16 has no TorchScript.
            show("script", torch.jit.script(model[0])(x))
            show("trace", torch.jit.trace(model[0], x)(x))
        show("fx", torch.fx.symbolic_trace(model[0])(x))
        show("meta", nn.Linear(4, 2, device="meta")(x.to("meta")).shape)
        show("lazy", nn.LazyLinear(2, device=device)(x))
        show("sparse", (x.to_sparse() @ x.T))
        show("complex", torch.fft.fft(x).abs())
        show("pickle", pickle.loads(pickle.dumps(copy.deepcopy(model)))(x))
        show("nested", torch.nested.nested_tensor([x, x[:2]], layout=torch.jagged).relu().values())
        show("one_hot", F.one_hot(x.argmax(1)))
        with torch.inference_mode():
            show("inference", F.cross_entropy(model(x), x.argmax(1)))
        from torch.utils.flop_counter import FlopCounterMode
        with FlopCounterMode(display=False) as counter:
            model(x).sum().backward()
        show("flops", counter.get_total_flops())
        a, b = torch.ones(1) + 1, torch.zeros(1) + 1
        torch.utils.swap_tensors(a, b)
        sparse = nn.Embedding(5, 2, sparse=True).to(device)
        train(sparse, lambda step: sparse(x.argmax(1)).sum(), 2)
        try:
            model(x.T)
        except RuntimeError:
            traceback.print_exc()
        train(model, lambda step: model(x).square().mean(), 5)
    show("random", torch.rand(3))
    """
