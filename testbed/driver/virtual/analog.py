"""Over the air, an update's arrays are no packets. So they go around the simulated network."""

from dataclasses import replace

from msgspec.structs import replace as with_fields

from testbed.core.delivery import Buffer, Delivery, Send
from testbed.core.events import Event
from testbed.core.events.learning import MessageSent
from testbed.driver.virtual.simulation import Node


class AnalogUplink:
    """Stands before the server, and gives each reply its arrays back."""

    def __init__(self, server: Node) -> None:
        self._server = server
        self._held: dict[int, tuple[int, Buffer]] = {}
        """By client, its latest update and that message's number."""

    def take(self, client: int, send: Send, events: list[Event]) -> tuple[Send, list[Event]]:
        """What is left of an update for the link, and its events with that size."""
        self._held[client] = send.message, send.shared
        size = len(send.shared)
        return replace(send, shared_pieces=()), [
            with_fields(event, payload_bytes=event.payload_bytes - size)
            if isinstance(event, MessageSent)
            else event
            for event in events
        ]

    def deliver(self, node: int, delivery: Delivery) -> None:
        message, arrays = self._held.get(delivery.sender, (None, b""))
        if message == delivery.message:
            del self._held[delivery.sender]
            delivery = replace(delivery, shared=arrays)
        self._server.deliver(node, delivery)
