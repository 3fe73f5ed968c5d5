"""A loop that reads single values, under torch.profiler. It saves the trace, with stacks if asked: FILE [stacks]"""

import sys

import torch

model = torch.nn.Linear(1024, 1024).cuda()
rows = torch.randn(512, 1024, device="cuda")
schedule = torch.profiler.schedule(wait=2, warmup=2, active=4, repeat=1)
with torch.profiler.profile(schedule=schedule, with_stack="stacks" in sys.argv) as profiler:
    for _ in range(8):
        scores = model(rows).flatten()
        total = sum(scores[position].item() for position in range(60))  # host-sync
        profiler.step()
profiler.export_chrome_trace(sys.argv[1])
