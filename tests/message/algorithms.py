"""Federated algorithms on a quadratic problem with a known optimum, driven through a Cell."""

import numpy as np

from tests.message.exchange import normal

SHAPE, CLIENTS = (64, 64), 4
OPTIMUM = normal(1, *SHAPE)
_OFFSETS = np.stack([normal(10 + client, *SHAPE, scale=0.05) for client in range(CLIENTS // 2)])
TARGETS = [*(OPTIMUM + _OFFSETS), *(OPTIMUM - _OFFSETS)]
"""Client k minimises |w - TARGETS[k]|^2. Their mean and their median are the optimum."""
STARTS = {
    "zeros": np.zeros(SHAPE, np.float32),
    "random": normal(2, *SHAPE),
    "pretrained": OPTIMUM + normal(3, *SHAPE, scale=0.3),
}
RATE = np.float32(0.1)


class Weights:
    def __init__(self, start):
        self.records = {"w": STARTS[start]}

    def train(self, client, given, state):
        return {"w": given["w"] - RATE * (given["w"] - TARGETS[client])}

    def aggregate(self, mean):
        self.records = self.records | mean


class Differences(Weights):
    def train(self, client, given, state):
        return {"w": -RATE * (given["w"] - TARGETS[client])}

    def aggregate(self, mean):
        self.records = {"w": self.records["w"] + mean["w"]}


class Gradients(Weights):
    def train(self, client, given, state):
        return {"gradient": given["w"] - TARGETS[client]}

    def aggregate(self, mean):
        self.records = {"w": self.records["w"] - RATE * mean["gradient"]}


class Signs(Weights):
    """signSGD, on the mean of the signs and with a step that falls."""

    step = np.float32(0.05)

    def train(self, client, given, state):
        return {"signs": np.sign(given["w"] - TARGETS[client])}

    def aggregate(self, mean):
        self.records = {"w": self.records["w"] - self.step * mean["signs"]}
        self.step = max(self.step * np.float32(0.99), np.float32(0.01))


class Scaffold(Weights):
    """Karimireddy et al., with option II for the control variates."""

    def __init__(self, start):
        self.records = {"w": STARTS[start], "c": STARTS["zeros"]}

    def train(self, client, given, state):
        w, own = given["w"], state.get("c", 0)
        for _ in range(2):
            w = w - RATE / 2 * (w - TARGETS[client] + given["c"] - own)
        state["c"] = own - given["c"] + (given["w"] - w) / RATE
        return {"w": w, "c": state["c"]}

    def aggregate(self, mean):
        self.records = mean


class Momentum(Weights):
    """The optimiser's state is averaged with the model."""

    def __init__(self, start):
        self.records = {"w": STARTS[start], "momentum": STARTS["zeros"]}

    def train(self, client, given, state):
        momentum = given["momentum"] / 2 + (given["w"] - TARGETS[client])
        return {"w": given["w"] - RATE / 2 * momentum, "momentum": momentum}


class Teacher(Weights):
    """A frozen copy of the first model travels beside it, and comes first."""

    def __init__(self, start):
        self.records = {"teacher": STARTS[start], "w": STARTS[start]}


ALGORITHMS = {
    kind.__name__.lower(): kind
    for kind in (Weights, Differences, Gradients, Signs, Scaffold, Momentum, Teacher)
}


def federate(cell, algorithm, rounds, faults=False, rename=str, order=list):
    """The mean squared distance from the optimum at the end.

    With `faults`, three of the four clients are sampled, a tenth of the replies are lost, and a
    client restarts twice. The records travel under the names and in the order given.
    """
    rng, states = np.random.default_rng(0), [{} for _ in range(CLIENTS)]

    def wrap(records):
        return {rename(name): {"0": records[name]} for name in order(records)}

    def unwrap(records):
        names = ("w", "c", "gradient", "signs", "momentum", "teacher")
        return {name: records[rename(name)]["0"] for name in names if rename(name) in records}

    for cell.round in range(1, rounds + 1):
        if faults and cell.round in (rounds // 8, rounds // 3):
            cell.restart(1)
            states[1] = {}
        sampled = sorted(rng.permutation(CLIENTS)[: CLIENTS - faults].tolist())
        requests, replies = cell.send(wrap(algorithm.records), sampled), []
        for client in sampled:
            reply = cell.answer(
                client,
                requests[client],
                lambda given, k=client: wrap(algorithm.train(k, unwrap(given), states[k])),
            )
            if faults and rng.random() < 0.1:
                cell.server.abandon(reply.message, client)
            else:
                replies.append(unwrap(cell.server.unpack(reply).records))
        if replies:
            mean = {name: np.mean([each[name] for each in replies], axis=0) for name in replies[0]}
            algorithm.aggregate(mean)
    return float(np.mean(np.square(algorithm.records["w"] - OPTIMUM)))
