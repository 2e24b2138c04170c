"""The app's side of its modem. Bytes cross in shared memory, and are copied once."""

import select
import time

from testbed.core.delivery import MAX_MESSAGE_BYTES, Delivery, Estimate, Send
from testbed.core.errors import InputError
from testbed.driver.real.shared_memory import MemorySocket, SharedMemory
from testbed.transport.station import Ranges

# An app and its modem read one clock, so a deadline can pass between them.
SendHeader = tuple[int, float | None, list[int], list[int]]
"""The message, its deadline, its recipients, and where the shared part and each own part end."""
DeliveryHeader = tuple[int, int, Ranges | None, float, Estimate]
"""The message, its sender, the ranges that arrived, its deadline, and the path to the sender."""


class Port:
    """Any thread may send or cancel, and one may receive. Raises EOFError if the modem is gone."""

    def __init__(self, descriptor: int) -> None:
        self._modem = MemorySocket(descriptor, DeliveryHeader, blocking=True)
        # The descriptor is readable exactly when `receive` would not wait.
        self.fileno, self.close = self._modem.fileno, self._modem.close
        self._readable = select.poll()
        self._readable.register(descriptor, select.POLLIN)
        self._estimates: dict[int, Estimate] = {}

    def send(self, send: Send) -> None:
        """Returns once the bytes are copied."""
        deadline = None if send.ttl is None else time.monotonic() + send.ttl
        largest = max(map(send.size_for, send.own_pieces), default=0)
        if largest > MAX_MESSAGE_BYTES:
            raise InputError(
                f"A message of {largest:,} bytes is too large: the limit is just under 2 GiB. "
                "Send a smaller model, or choose a codec."
            )
        memory, ends = SharedMemory(), []
        for pieces in (send.shared_pieces, *send.own_pieces.values()):
            for piece in pieces:
                memory.write(len(memory), piece)
            ends.append(len(memory))
        self._modem.send((send.message, deadline, list(send.own_pieces), ends), memory, ends[-1])

    def cancel(self, message: int) -> None:
        self._modem.send(message, SharedMemory(), 0)

    def receive(self, timeout: float | None = None) -> Delivery | None:
        """The next message, or None if none comes within `timeout` seconds."""
        if not self._readable.poll(None if timeout is None else min(max(timeout, 0), 2e6) * 1000):
            return None
        (message, sender, arrived, deadline, estimate), body, _ = self._modem.receive()
        self._estimates[sender] = estimate
        return Delivery(message, sender, arrived=arrived, deadline=deadline).with_body(body)

    def estimate(self, peer: int) -> Estimate:
        """The path to a peer, as the transport knew it when that peer's last message came."""
        return self._estimates.get(peer, Estimate())


def read_send(header: SendHeader, body: memoryview, now: float) -> Send:
    """What `Port.send` was given, as its modem maps it."""
    message, deadline, recipients, ends = header
    own = {recipient: [body[ends[n] : ends[n + 1]]] for n, recipient in enumerate(recipients)}
    return Send(message, [body[: ends[0]]], own, None if deadline is None else deadline - now)
