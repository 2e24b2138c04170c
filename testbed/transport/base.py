"""What a transport plugin implements. Every `now` is in seconds on the node's own clock."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from selectors import BaseSelector
from typing import Any, ClassVar

from testbed.core.delivery import Estimate, Send
from testbed.core.nodes import EVERYONE as EVERYONE  # For plugins.
from testbed.core.plugins import Plugin
from testbed.transport.station import Station

NEVER = math.inf

Datagrams = tuple[int, Sequence[bytes]]
"""A destination, and what to send there."""
Handler = Callable[[float], Iterable[int]]
"""Called with the time when its socket is ready. Returns the peers that it worked for."""


@dataclass(frozen=True)
class Network:
    """Where the nodes listen."""

    addresses: Mapping[int, str]
    group: str
    port: int


class Transport(Plugin, ABC):
    """Carries bodies between the server and its clients. Derive from one of the two below."""

    reliable: ClassVar[bool] = True
    """False if the shared part may arrive with holes."""
    min_mtu: ClassVar[int] = 256

    def __init__(self, options: Any, station: Station) -> None:
        self.options = options
        self.station = station

    @classmethod
    def sysctls(cls, options: Any) -> Mapping[str, str]:
        """Kernel settings that it wants in each node's network namespace."""
        return {}

    @abstractmethod
    def send(self, send: Send, now: float) -> None:
        """Starts to send, and goes on until each recipient has confirmed or `cancel` is called."""

    @abstractmethod
    def cancel(self, message: int, now: float) -> None:
        """Gives up a message for all its recipients."""

    @abstractmethod
    def wake_at(self) -> float:
        """When there is next something to do unprompted, or NEVER."""

    def estimate(self, peer: int) -> Estimate:
        """What has been measured of the path to a peer."""
        return Estimate()

    def details(self) -> dict[str, int | float | str]:
        """Counters, and settings that really held, for the run's `details.json`."""
        return {}


class DatagramTransport(Transport):
    """A protocol over UDP, as a state machine that does no I/O and reads no clock."""

    multicast: ClassVar[bool] = False
    """True if it sends to EVERYONE."""
    read_pause = 0.0
    """Seconds that the next datagrams may wait. Reading several at a time saves much CPU."""
    max_batch_wait = 0.0
    """Seconds by which a turn may come late on a busy host. The driver sets it."""
    read_until = NEVER
    """Datagrams that came after this may still wait in the socket."""

    @abstractmethod
    def receive(self, datagram: bytes, peer: int, now: float) -> None:
        """Takes a datagram, which may hold anything."""

    def receive_all(
        self, datagrams: list[bytes], peer: int, now: float, came: float
    ) -> bool | None:
        """Takes datagrams that were read together, the last of which reached the node at `came`.

        Returns True if it has only set them aside, so that the driver may skip `transmit`.
        """
        for datagram in datagrams:
            self.receive(datagram, peer, now)
        return False

    @abstractmethod
    def transmit(self, now: float) -> Iterable[Datagrams]:
        """What is due. Called after any other call, and at `wake_at`."""


class SocketTransport(Transport):
    """A protocol that the kernel runs, on non-blocking sockets of its own."""

    @abstractmethod
    def open(self, network: Network, selector: BaseSelector) -> None:
        """Starts to listen. Each socket is registered with a Handler as its data."""

    @abstractmethod
    def advance(self, now: float) -> None:
        """Does what is due. Called after any other call, and at `wake_at`."""
