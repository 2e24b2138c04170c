"""What `digits` computes, as a plain PyTorch loop on one core: CLIENTS SAMPLED ROUNDS."""

import random
import sys

import torch
from torch.nn import functional

from testbed.apps.common.images import Images
from testbed.apps.common.partitions import deal
from testbed.apps.common.training import descend, placed, score, sgd, shuffled_batches
from testbed.apps.digits import mnist
from testbed.apps.digits.app import cnn
from testbed.apps.digits.settings import RunConfig
from testbed.scenario.app import find_app


def main(clients: int, sampled: int, rounds: int) -> None:
    torch.set_num_threads(1)
    settings, device = RunConfig.of(find_app("digits").configured({})), torch.device("cpu")
    images, held_out = mnist.load(settings, "train"), mnist.load(settings, "test")
    parts = deal(images.labels, clients, 0, None)
    shares = [Images(images.pixels[part], images.labels[part]) for part in parts]
    model, local = placed(cnn(), device), placed(cnn(), device)
    score(model, held_out, device)
    for _ in range(rounds):
        mean = {key: torch.zeros_like(value) for key, value in model.state_dict().items()}
        for share in random.sample(shares, sampled):
            local.load_state_dict(model.state_dict())
            optimizer = sgd(local, settings, settings.learning_rate)
            for chosen in shuffled_batches(len(share), settings.batch_size, settings.local_epochs):
                inputs, labels = share.batch(chosen, device)
                descend(optimizer, functional.cross_entropy(local(inputs), labels))
            for key, value in local.state_dict().items():
                mean[key] += value / sampled
        model.load_state_dict(mean)
        scores = score(model, held_out, device)
    print(scores)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
