"""Trains ResNet-50 with nothing but `import torch`.

An emulated CPU would take minutes to import torchvision, or the compiler that torch.optim imports. All random numbers
come from the GPU, because those of a CPU depend on its vector instructions.
"""

import torch
from torch import nn

import cases


def convolution(inputs, outputs, size, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False, device="cuda"),
                         nn.BatchNorm2d(outputs, device="cuda"))


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.body = nn.Sequential(convolution(inputs, width, 1), nn.ReLU(), convolution(width, width, 3, stride),
                                  nn.ReLU(), convolution(width, 4 * width, 1))
        self.shortcut = nn.Identity() if inputs == 4 * width else convolution(inputs, 4 * width, 1, stride)

    def forward(self, images):
        return torch.relu(self.body(images) + self.shortcut(images))


def resnet50():
    layers, inputs = [convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, blocks, stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for block in range(blocks):
            layers.append(Bottleneck(inputs, width, 1 if block else stride))
            inputs = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000, device="cuda"))


def losses():
    model, images, labels = resnet50(), cases.randn(16, 3, 224, 224), torch.randint(1000, (16,), device="cuda")
    weights, found = list(model.parameters()), []
    for _ in range(4):
        loss = nn.functional.cross_entropy(model(images), labels)
        gradients = torch.autograd.grad(loss, weights)
        with torch.no_grad():
            for weight, gradient in zip(weights, gradients):
                weight.sub_(gradient, alpha=0.002)
        found.append(loss.detach())
    assert found[-1] < found[0], f"the model learns nothing: {found}"
    return found


torch.backends.cudnn.deterministic = True
cases.add("guest_resnet50", losses, tolerance=0)
cases.main()
