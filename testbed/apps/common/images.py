"""Labelled images, and each client's share of them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from logging import INFO
from typing import Literal, TypeVar

import numpy as np
import torch
from flwr.common import log
from numpy.typing import NDArray
from torch import Tensor

from testbed.apps.common.partitions import Indices, deal, kept_for_many
from testbed.apps.common.settings import ImageSettings

S = TypeVar("S", bound=ImageSettings)
Part = Literal["train", "test"]


@dataclass(frozen=True)
class Images:
    pixels: NDArray[np.uint8]
    """By image, row, column and channel."""
    labels: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.labels)

    def batch(self, chosen: Indices, device: torch.device) -> tuple[Tensor, Tensor]:
        """Inputs from 0 to 1, and labels. Channels stay last in memory, where CPUs are fastest."""
        inputs = torch.from_numpy(self.pixels[chosen]).to(device).permute(0, 3, 1, 2) / 255
        return inputs, torch.from_numpy(self.labels[chosen]).to(device, torch.long)


def prepare(load: Callable[[S, Part], Images], settings: S) -> Images:
    """The held-out images. The others are loaded too, so that no round waits for a download."""
    training, held_out = load(settings, "train"), load(settings, "test")
    log(INFO, "Data: %d images to train on, and %d held out", len(training), len(held_out))
    return held_out


@functools.lru_cache(maxsize=32)
def own_share(
    load: Callable[[S, Part], Images], settings: S, part: Part, client: int, clients: int, seed: int
) -> Images:
    """Only the share is kept, so many processes together hold the data once."""
    images, shares = _dealt(client, load, settings, part, clients, seed)
    return Images(images.pixels[shares[client]], images.labels[shares[client]])


@kept_for_many
def _dealt(
    load: Callable[[S, Part], Images], settings: S, part: Part, clients: int, seed: int
) -> tuple[Images, list[Indices]]:
    images = load(settings, part)
    alpha = settings.dirichlet_alpha if settings.partition == "dirichlet" else None
    return images, deal(images.labels, clients, seed, alpha)
