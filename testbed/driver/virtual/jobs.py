"""What passes between the simulator and its workers. Only they read these pickles."""

import pickle
import signal
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from testbed.core.delivery import Buffer, Delivery, Send
from testbed.core.events import Event
from testbed.core.events.learning import AppOrder
from testbed.core.events.run import Failed

ENTRY = "testbed.driver.virtual.worker:start"
LOAD = b""
"""A job whose result has what the app's import has reported."""
UNLOAD = b"unload"
HUNG = signal.SIGPROF
"""Ends a worker whose ClientApp does not yield at its deadline."""


class WorkerFailed(Exception):
    """Ends the run, as a client's process would that raised outside its app."""

    def __init__(self, failure: Failed) -> None:
        self.failure = failure


class Orders(msgspec.Struct):
    """The orders of all clients, for each worker."""

    first: AppOrder
    differences: list[dict[str, Any]]

    @classmethod
    def of(cls, orders: list[AppOrder]) -> "Orders":
        names, first = AppOrder.__struct_fields__, orders[0]
        usual = msgspec.structs.astuple(first)
        differences = []
        for order in orders:
            fields = zip(names, msgspec.structs.astuple(order), usual, strict=True)
            differences.append({name: own for name, own, its in fields if own is not its})
        return cls(first, differences)

    def order(self, client: int) -> AppOrder:
        """Without `compute`, which the simulator applies."""
        types = AppOrder.__annotations__
        own = {
            name: msgspec.convert(value, types[name])
            for name, value in self.differences[client].items()
        }
        return msgspec.structs.replace(self.first, **own | {"compute": None})


@dataclass(slots=True)
class Job:
    """One request for one client. Its times count from when the client takes it up."""

    client: int
    kind: str
    delivery: Delivery
    start: float
    """When that is. While the request is on its way, when it was sent."""
    ahead: bool
    decoding: float | None
    """The seconds that `compute` gives it. None: all work takes its CPU time."""
    state: bytes = b""


@dataclass(slots=True)
class Result:
    events: list[Event] = field(default_factory=list)
    send: Send | None = None
    cancelled: list[int] = field(default_factory=list)
    state: bytes = b""
    seconds: float = 0.0
    offline_for: float = 0.0
    """How long before the request's deadline the client gave up."""
    overdue: bool = False
    """The ClientApp was interrupted at the deadline."""
    stuck: bool = False
    timely: bool = False
    """The call used the time of day or wrote a file, so it must wait for its request."""
    failure: Failed | None = None


def dumps(value: object) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def shippable(buffer: Buffer) -> Any:
    """Pickles as bytes, with no copy beforehand.

    Through an array, as CPython before 3.12.7 crashes on collecting a memoryview that is exported.
    """
    return pickle.PickleBuffer(np.frombuffer(buffer, np.uint8))  # type: ignore[arg-type]
