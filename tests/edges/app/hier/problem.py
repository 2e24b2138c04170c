"""Least squares, on data of another amount and another optimum at each client."""

import numpy as np


def examples_of(client):
    return 10 + 7 * client


def first_model(size):
    return np.linspace(-1, 1, size, dtype=np.float32)


def train(weights, client):
    generator = np.random.default_rng(client)
    features = generator.normal(size=(examples_of(client), weights.size)) / weights.size**0.5
    targets = features @ generator.normal(client, size=weights.size)
    step = features.T @ (features @ weights - targets) / len(targets)
    return (weights - step).astype(np.float32)
