"""The app's side of its modem. Bytes cross in shared memory, and are copied once."""

import select
from collections.abc import Sequence

import msgspec

from testbed.core.delivery import MAX_MESSAGE_BYTES, Delivery, Estimate, Payload
from testbed.core.errors import InputError
from testbed.transport.body import Send, split
from testbed.transport.mailbox import Letter, Mailbox
from testbed.transport.spool import Spool


class PortSend(msgspec.Struct, frozen=True, tag=True):
    """Its body holds the shared part and then each own part."""

    message: int
    shared_end: int
    own_ends: dict[int, int]
    deadline: float | None

    def read(self, view: memoryview) -> Send:
        start, own = self.shared_end, {}
        for recipient, end in self.own_ends.items():
            own[recipient], start = view[start:end], end
        return Send(self.message, view[: self.shared_end], own, self.deadline)


class PortCancel(msgspec.Struct, frozen=True, tag=True):
    message: int


class PortDelivery(msgspec.Struct, frozen=True, tag=True):
    message: int
    sender: int
    arrived: Sequence[tuple[int, int]] | None
    estimate: Estimate


class Port:
    """Any thread may send or cancel, and one may receive. Raises EOFError if the modem is gone."""

    def __init__(self, descriptor: int) -> None:
        self._mailbox = Mailbox[PortDelivery](descriptor, PortDelivery, blocking=True)
        self._readable = select.poll()
        self._readable.register(descriptor, select.POLLIN)
        self._estimates: dict[int, Estimate] = {}

    def fileno(self) -> int:
        """Readable exactly when `receive` would not wait."""
        return self._mailbox.fileno()

    def close(self) -> None:
        self._mailbox.close()

    def send(self, message: int, payload: Payload, deadline: float | None = None) -> None:
        """Returns once the bytes are copied. The deadline is on `time.monotonic()`."""
        largest = max(map(payload.size_for, payload.own), default=0)
        if largest > MAX_MESSAGE_BYTES:
            raise InputError(
                f"A message of {largest:,} bytes is too large: the limit is just under 2 GiB. "
                "Send a smaller model, or choose a codec."
            )
        spool, ends = Spool(), []
        for pieces in (payload.shared, *payload.own.values()):
            for piece in pieces:
                spool.append(piece)
            ends.append(len(spool))
        own_ends = dict(zip(payload.own, ends[1:], strict=True))
        self._mailbox.send(Letter.write(PortSend(message, ends[0], own_ends, deadline), spool))

    def cancel(self, message: int) -> None:
        self._mailbox.send(Letter.write(PortCancel(message), Spool()))

    def receive(self, timeout: float | None = None) -> Delivery | None:
        """The next message, or None if none comes within `timeout` seconds."""
        if not self._readable.poll(None if timeout is None else min(max(timeout, 0), 2e6) * 1000):
            return None
        event, body, _ = self._mailbox.receive()
        self._estimates[event.sender] = event.estimate
        shared, own = split(body)
        return Delivery(event.message, event.sender, shared, own, event.arrived)

    def estimate(self, peer: int) -> Estimate:
        """The path to a peer, as the transport knew it when that peer's last message came."""
        return self._estimates.get(peer, Estimate())
