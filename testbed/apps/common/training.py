"""The steps of training and scoring an image classifier."""

import math
from collections.abc import Iterator
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from testbed.apps.common.images import Images
from testbed.apps.common.partitions import Indices
from testbed.apps.common.settings import ImageSettings

SCORING_BATCH = 100
MAX_GRADIENT_NORM = 2.0
Model = TypeVar("Model", bound=nn.Module)


def shuffled_batches(count: int, batch_size: int, epochs: float) -> Iterator[Indices]:
    """Batches of nearly equal size, since a tiny last one would upset BatchNorm and the step."""
    per_epoch = math.ceil(count / batch_size)
    steps = math.ceil(per_epoch * epochs)
    for done in range(0, steps, per_epoch):
        yield from np.array_split(torch.randperm(count).numpy(), per_epoch)[: steps - done]


def placed(model: Model, device: torch.device) -> Model:
    """On the device, and laid out in memory as the batches are."""
    return model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def sgd(model: nn.Module, settings: ImageSettings, rate: float) -> torch.optim.SGD:
    return torch.optim.SGD(
        model.parameters(), rate, settings.momentum, weight_decay=settings.weight_decay
    )


def descend(optimizer: Optimizer, output: Tensor, gradients: Tensor | None = None) -> None:
    """One step down a loss, or along the `gradients` of an inner layer's output."""
    optimizer.zero_grad()
    output.backward(gradients)
    nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], MAX_GRADIENT_NORM)
    optimizer.step()


@torch.no_grad()
def score(model: nn.Module, images: Images, device: torch.device) -> dict[str, float]:
    model.eval()
    loss = correct = 0.0
    for chosen in np.array_split(np.arange(len(images)), math.ceil(len(images) / SCORING_BATCH)):
        inputs, labels = images.batch(chosen, device)
        logits = model(inputs)
        loss += functional.cross_entropy(logits, labels, reduction="sum").item()
        correct += (logits.argmax(1) == labels).sum().item()
    return {"accuracy": correct / len(images), "loss": loss / len(images)}
