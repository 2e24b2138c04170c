"""ResNet-18 with ImageNet's weights and a new head. Its layers have the names of the checkpoint."""

from collections import OrderedDict

import torch
from huggingface_hub import hf_hub_download
from pydantic import PositiveInt
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from testbed.apps.cifar import data
from testbed.apps.cifar.resnet import convolution
from testbed.apps.cifar.settings import RunConfig
from testbed.apps.common.classifier import Classifier
from testbed.apps.common.images import Images, Part

WEIGHTS = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
_SIDE = 64  # At CIFAR's 32, the last stage would see one pixel and train a ninth of its kernels.


class Settings(RunConfig):
    test_images: PositiveInt


class LikeImageNet(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        mean = images.new_tensor([0.485, 0.456, 0.406])[:, None, None]
        deviation = images.new_tensor([0.229, 0.224, 0.225])[:, None, None]
        return functional.interpolate((images - mean) / deviation, _SIDE, mode="bilinear")


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = convolution(inputs, outputs, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = convolution(outputs, outputs), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x))


class MixedPrecision(nn.Sequential):
    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, torch.bfloat16):
            return super().forward(images).float()


def resnet18() -> nn.Module:
    layers = OrderedDict[str, nn.Module](
        scale=LikeImageNet(),
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(),
        pool=nn.MaxPool2d(3, 2, 1),
    )
    for stage, width in enumerate((64, 128, 256, 512), 1):
        layers[f"layer{stage}"] = nn.Sequential(
            Block(max(width // 2, 64), width), Block(width, width)
        )
    model = MixedPrecision(layers)
    model.load_state_dict({k: v for k, v in load_file(WEIGHTS).items() if not k.startswith("fc.")})
    model.add_module(
        "head", nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10))
    )
    return model


def load(settings: Settings, part: Part) -> Images:
    images, count = data.load(settings, part), settings.test_images if part == "test" else None
    return Images(images.pixels[:count], images.labels[:count])


def adamw(model: nn.Module, settings: Settings, rate: float) -> torch.optim.AdamW:
    """These weights learn slowly under SGD, which ends some ten points lower at its best rate."""
    betas = settings.momentum, 0.999
    return torch.optim.AdamW(
        model.parameters(), rate, betas, weight_decay=settings.weight_decay, fused=True
    )


classifier = Classifier(Settings, resnet18, load, data.augment, adamw)
server = classifier.server_app()
client = classifier.client_app()
