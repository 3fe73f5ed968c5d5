"""A transformer from timm under DataParallel. With fewer than four cards, the replicas share them."""

import timm
import torch

model = timm.create_model("swin_tiny_patch4_window7_224").cuda().eval()
model = torch.nn.DataParallel(model, device_ids=[number % torch.cuda.device_count() for number in range(4)])
images = torch.randn(32, 3, 224, 224, device="cuda")

with torch.no_grad():
    for _ in range(40):
        scores = model(images)
