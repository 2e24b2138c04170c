"""What a ServerApp may tell the testbed. Anywhere else, these calls do nothing."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol


class Listener(Protocol):
    def log(self, values: Mapping[str, object]) -> None: ...

    def scoring(self) -> AbstractContextManager[None]: ...


listener: Listener | None = None
"""Set in the server's process."""


def log(**metrics: object) -> None:
    """Records each value as `server.NAME` of the current round, and an ArrayRecord as the model."""
    if listener:
        listener.log(metrics)


def scoring() -> AbstractContextManager[None]:
    """Time in this block is left out of the results' `seconds`, as that in `evaluate_fn` is."""
    return listener.scoring() if listener else nullcontext()
