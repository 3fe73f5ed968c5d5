"""ResNet-18 on fixed data. The argument is cpu, cuda or tf32."""

import sys

import torch
import torchvision

device = "cpu" if sys.argv[1] == "cpu" else "cuda"
torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = sys.argv[1] == "tf32"
torch.manual_seed(0)
model = torchvision.models.resnet18(num_classes=10).to(device)
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
for images, labels in zip(torch.randn(6, 16, 3, 64, 64), torch.randint(10, (6, 16))):
    loss = torch.nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.6f}")
