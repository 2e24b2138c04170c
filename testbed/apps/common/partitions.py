"""Deals labelled examples out to clients."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from testbed.apps.common.errors import AppInputError

Indices = NDArray[np.intp]
T = TypeVar("T")


def kept_for_many(load: Callable[..., T]) -> Callable[..., T]:
    """Adds a first argument, the client. A process keeps the result only if it plays several."""
    kept, served = functools.lru_cache(maxsize=4)(load), set[int]()

    def load_for(client: int, *arguments: Any) -> T:
        served.add(client)
        return (kept if len(served) > 1 else load)(*arguments)

    return load_for


def deal(
    labels: NDArray[np.uint8], clients: int, seed: int, alpha: float | None = None
) -> list[Indices]:
    """Each client's examples, never none: IID, or each class by Dirichlet(`alpha`) shares."""
    if clients > len(labels):
        raise AppInputError(f"clients: {len(labels)} examples are too few for {clients} clients.")
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(len(labels))
    if alpha is None:
        return np.array_split(shuffled, clients)

    owners = np.empty(len(labels), np.intp)
    for label in np.unique(labels):
        members = shuffled[labels[shuffled] == label]
        counts = rng.multinomial(len(members), rng.dirichlet(np.full(clients, alpha)))
        owners[members] = np.repeat(np.arange(clients), counts)
    for empty in np.setdiff1d(np.arange(clients), owners):
        richest = np.bincount(owners).argmax()
        owners[np.argmax(owners == richest)] = empty
    return [np.flatnonzero(owners == client) for client in range(clients)]
