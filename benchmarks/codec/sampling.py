"""The downlink when few clients are sampled: FedAvg on MNIST, through the message layer alone."""

import gzip
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.table import Result
from testbed.codec.base import Array, Arrays
from testbed.core.delivery import Delivery, Send
from testbed.core.nodes import SERVER
from testbed.message.client import ClientEndpoint
from testbed.message.parcel import Parcel
from testbed.message.server import ServerEndpoint
from testbed.message.settings import MessageSettings
from testbed.message.state import ClientState

ROUNDS, SAMPLED = 60, 10
MOST_SHARE = {100: 0.035, 1000: 0.09}
_STEPS, _BATCH, _RATE = 10, 32, np.float32(0.1)


class Images(NamedTuple):
    pixels: Array
    labels: Array


class Outcome(NamedTuple):
    accuracy: float
    downlink_share: float
    reference_models: float
    """The most that the server's references took, in times the model's size."""


def sampling(folder: Path) -> Iterator[Result]:
    train, test = mnist("train"), mnist("t10k")
    # Pretrained on the mirror images of digits that no client holds.
    others = Images(train.pixels[50_000:].reshape(-1, 28, 28)[:, :, ::-1], train.labels[50_000:])
    others = others._replace(pixels=others.pixels.reshape(-1, 784))
    own = Images(train.pixels[:50_000], train.labels[:50_000])
    random = first_model()
    pretrained = descend(random, others, np.random.default_rng(0), steps=3000)
    for start, model in ("random", random), ("pretrained", pretrained):
        for clients, most in MOST_SHARE.items():
            plain, coded = (federate(c, model, own, test, clients) for c in ("none", "nnc"))
            name, change = f"{start}, {clients} clients", 100 * (coded.accuracy - plain.accuracy)
            share = coded.downlink_share
            yield Result(f"{name}: downlink bytes", f"{share:.2%}", f"<= {most:.1%}", share <= most)
            measured = f"{change:+.2f} from {plain.accuracy:.2%}"
            yield Result(f"{name}: accuracy, points", measured, ">= -0.5", change >= -0.5)
            yield Result(f"{name}: references, in models", f"{coded.reference_models:.0f}")


def mnist(part: str) -> Images:
    def read(kind: str, offset: int) -> Array:
        file = Path(os.environ["TESTBED_DATA"], "mnist", f"{part}-{kind}-ubyte.gz")
        return np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=offset)

    return Images(read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8))


def first_model() -> dict[str, Array]:
    """A 784-64-10 perceptron."""
    rng = np.random.default_rng(0)
    shapes = {"w1": (784, 64), "b1": (64,), "w2": (64, 10), "b2": (10,)}
    return {
        name: (rng.uniform(-1, 1, shape) / (28 if "1" in name else 8)).astype(np.float32)
        for name, shape in shapes.items()
    }


def descend(
    model: Arrays, images: Images, rng: np.random.Generator, steps: int = _STEPS
) -> dict[str, Array]:
    for _ in range(steps):
        batch = rng.integers(len(images.labels), size=_BATCH)
        inputs = images.pixels[batch] / np.float32(255)
        hidden, scores = _forward(model, inputs)
        errors = np.exp(scores - scores.max(axis=1, keepdims=True))
        errors /= errors.sum(axis=1, keepdims=True)
        errors[np.arange(_BATCH), images.labels[batch]] -= 1
        back = errors @ model["w2"].T * (hidden > 0)
        sums = {
            "w1": inputs.T @ back,
            "b1": back.sum(0),
            "w2": hidden.T @ errors,
            "b2": errors.sum(0),
        }
        model = {name: model[name] - _RATE / _BATCH * sums[name] for name in model}
    return dict(model)


def federate(codec: object, model: Arrays, train: Images, test: Images, clients: int) -> Outcome:
    settings, rng = MessageSettings.model_validate({"codec": codec}), np.random.default_rng(0)
    server, endpoint = ServerEndpoint(settings, seed=0), ClientEndpoint(settings)
    states = [ClientState() for _ in range(clients)]
    raw = sent = held = 0
    for round_ in range(1, ROUNDS + 1):
        sampled = rng.permutation(clients)[:SAMPLED].tolist()
        parcels, replies = dict.fromkeys(sampled, Parcel(b"", {"model": model})), []
        for send, raw_bytes in server.pack(round_, round_, "train", parcels):
            for client in send.own_pieces:
                raw, sent = raw + raw_bytes[client], sent + send.size_for(client)
                endpoint.state = states[client]
                given = endpoint.unpack(_deliver(send, SERVER, client))
                share = Images(train.pixels[client::clients], train.labels[client::clients])
                trained = descend(
                    given.records["model"], share, np.random.default_rng([round_, client])
                )
                reply, _ = endpoint.pack(round_, Parcel(b"", {"model": trained}))
                came = server.unpack(_deliver(reply, client, SERVER))
                replies.append(came.records["model"])
        model = {name: np.mean([reply[name] for reply in replies], axis=0) for name in model}
        held = max(held, server.references.nbytes)
    right = _forward(model, test.pixels / np.float32(255))[1].argmax(axis=1) == test.labels
    return Outcome(float(right.mean()), sent / raw, held / sum(a.nbytes for a in model.values()))


def _forward(model: Arrays, inputs: Array) -> tuple[Array, Array]:
    hidden = np.maximum(inputs @ model["w1"] + model["b1"], 0)
    return hidden, hidden @ model["w2"] + model["b2"]


def _deliver(send: Send, sender: int, recipient: int) -> Delivery:
    return Delivery(send.message, sender, send.shared, send.own[recipient])
