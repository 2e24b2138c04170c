"""The updates that are measured. Those that are trained here took no part in tuning the codec."""

import argparse
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import Tensor, nn
from torch.nn import functional

from testbed.apps.cifar import app as cifar
from testbed.apps.common.files import data_folder
from testbed.apps.digits import app as digits
from testbed.apps.v2x.llama import SHAPES, LlamaDecoder
from testbed.codec.base import Array, Floats
from testbed.scenario.app import find_app

Update = dict[str, Floats]
Batches = Iterator[tuple[Tensor, Tensor]]
PUBLIC = data_folder() / "updates"
_BATCH = 32


def public() -> dict[str, Update]:
    """The updates of the data folder, which the codec was tuned on. There may be none."""
    return {file.stem: load_file(file) for file in sorted(PUBLIC.glob("*.safetensors"))}


@functools.cache
def held_out() -> dict[str, Update]:
    torch.manual_seed(0)
    perceptron = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    runs = {
        "digits_cnn_sgd": _rounds(digits.cnn(), _sgd, _images("digits"), 3, steps=40),
        "digits_mlp_adam": _rounds(perceptron, _adam, _images("digits"), 3, steps=100),
        "cifar_resnet20_sgd": resnet_rounds(),
        "text_llama_adam": _rounds(_ByteLlama(), _adam, _text(), 2, steps=50),
    }
    # Statistics would hold most of the energy, and so make any error easy to reach.
    return {
        name: {
            key: array - models[-2][key]
            for key, array in models[-1].items()
            if "running" not in key and array.dtype == np.float32
        }
        for name, models in runs.items()
    }


@functools.cache
@torch.random.fork_rng()  # Or the other updates would depend on which part ran first.
def resnet_rounds() -> list[dict[str, Array]]:
    """ResNet-20 after each of some rounds, with its BatchNorm statistics."""
    torch.manual_seed(1)
    return _rounds(
        cifar.classifier.model(), _sgd, _images("cifar", {"image-size": 16}), 8, steps=20
    )


def _rounds(
    model: nn.Module,
    optimise: Callable[[nn.Module], torch.optim.Optimizer],
    batches: Batches,
    rounds: int,
    steps: int,
) -> list[dict[str, Array]]:
    torch.set_num_threads(1)  # Other counts sum in another order, and training drifts apart.
    models = []
    for _ in range(rounds):
        optimizer = optimise(model)
        for inputs, labels in itertools.islice(batches, steps):
            optimizer.zero_grad()
            functional.cross_entropy(model(inputs), labels).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 2)
            optimizer.step()
        models.append({name: value.numpy().copy() for name, value in model.state_dict().items()})
    return models


def _sgd(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)


def _adam(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.parameters(), 1e-3)


def _images(app: str, config: dict[str, int] | None = None) -> Batches:
    classifier = {"digits": digits, "cifar": cifar}[app].classifier
    images = classifier.load(
        classifier.settings.of(find_app(app).configured(config or {})), "train"
    )
    while True:
        yield images.batch(torch.randint(len(images), (_BATCH,)).numpy(), torch.device("cpu"))


def _text() -> Batches:
    """Bytes of a long module of Python's standard library, and the byte after each."""
    text = torch.tensor(list(Path(argparse.__file__).read_bytes()))
    while True:
        rows = text[torch.randint(len(text) - 65, (8, 1)) + torch.arange(65)]
        yield rows[:, :-1], rows[:, 1:]


class _ByteLlama(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width = SHAPES[0].width
        self.embed, self.decoder = nn.Embedding(256, width), LlamaDecoder(SHAPES[0])
        self.head = nn.Linear(width, 256, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.decoder(self.embed(tokens), tokens >= 0)).transpose(1, 2)
