"""What a paced protocol supplies: the two ends of a flow, which is one part of one message."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from testbed.transport.base import NEVER
from testbed.transport.paced.controller import CongestionController
from testbed.transport.paced.wire import Part
from testbed.transport.spool import Spool


class Malformed(Exception):
    """The content of an intact datagram is nothing that the protocol would send."""


class Sender(ABC):
    """Decides what to send. Its lane decides when."""

    probes: ClassVar[bool] = True
    """Whether the lane should ask for `probe` when all is sent and the peer stays silent."""
    is_urgent = True  # If not, each probe waits for the answer to the one before.

    def __init__(self, message: int, part: Part, size: int, recipients: Iterable[int]) -> None:
        self.message, self.part, self.size = message, part, size
        self.waiting = set(recipients)  # The recipients that have not got it yet.

    @abstractmethod
    def owes(self, peer: int, controller: CongestionController, now: float) -> bool:
        """Whether there is something to send for this peer."""

    @abstractmethod
    def take(self, most: int, sequence: int, now: float) -> list[bytes]:
        """From 1 to `most` payloads for the peer last asked about, numbered from `sequence`."""

    @abstractmethod
    def hear(self, peer: int, done: bool, status: bytes, settled: int) -> bool:
        """Takes a report, and returns whether the peer has it all.

        Packets up to `settled` have arrived by that report, or never will.
        """

    def repeats(self, controller: CongestionController, now: float) -> int:
        """How many reports by the clock to ask for after the packets that leave now."""
        return controller.feedback.repeats

    def has_more(self) -> bool:
        """False if the packets that were last taken end what is owed for now."""
        return True

    def probe(self, peer: int, sequence: int) -> bytes:
        """A payload for a peer that stays silent. An empty one only asks for a report."""
        return b""

    def wake_at(self) -> float:
        """When `owes` may turn true with no report."""
        return NEVER


class Receiver(ABC):
    reports_by_clock: ClassVar[bool] = True
    """Whether it reports at the interval that the sender asks for, besides when `take` says so."""

    def __init__(self) -> None:
        self.body: Spool | None = None  # Set once it is complete. The transport then takes it away.

    @abstractmethod
    def take(self, payload: bytes) -> bytes | None:
        """Returns a status to report at once, if any. Raises Malformed."""

    def lacking(self) -> int:
        """It cannot be complete with fewer payloads, so those may be gathered for `take_all`."""
        return 0

    def take_all(self, payloads: list[bytes]) -> bool:
        """Takes them at less cost and with no report, or returns False to get them one by one."""
        return False

    def status(self) -> bytes:
        """What a report by the clock tells the sender."""
        return b""
