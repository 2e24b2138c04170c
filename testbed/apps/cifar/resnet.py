"""ResNet-20 (He et al., 2016), with the paper's shortcuts that have no parameters."""

from collections import OrderedDict

from torch import Tensor, nn
from torch.nn import functional


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.added_channels = outputs - inputs
        self.conv1 = convolution(inputs, outputs, stride=2 if self.added_channels else 1)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = convolution(outputs, outputs)
        self.bn2 = nn.BatchNorm2d(outputs)
        # A block that starts near the identity learns in far fewer steps.
        nn.init.constant_(self.bn2.weight, 0.2)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        if self.added_channels:
            x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.added_channels))
        return y.add_(x).relu_()


def resnet20() -> nn.Sequential:
    def stage(inputs: int, width: int) -> nn.Module:
        return nn.Sequential(
            BasicBlock(inputs, width), BasicBlock(width, width), BasicBlock(width, width)
        )

    return nn.Sequential(
        OrderedDict(
            stem=nn.Sequential(convolution(3, 16), nn.BatchNorm2d(16), nn.ReLU(inplace=True)),
            stage1=stage(16, 16),
            stage2=stage(16, 32),
            stage3=stage(32, 64),
            head=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)),
        )
    )
