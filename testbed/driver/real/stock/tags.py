"""Lets both ends of a stock message report it under the same number."""

import math
import time

import msgspec
from flwr.app import ArrayRecord, Message, RecordDict

from testbed.core.channel import Channel
from testbed.core.events.learning import MessageDecoded, MessageSent
from testbed.core.events.transport import Arrived, SendEnded
from testbed.core.nodes import Direction
from testbed.flower.messages import Envelope


class Tag(msgspec.Struct, frozen=True, array_like=True):
    """Travels as the message's group id, which the envelope holds meanwhile."""

    number: int
    client: int
    kind: str
    envelope: Envelope

    @classmethod
    def of(cls, message: Message) -> "Tag":
        return msgspec.json.decode(message.metadata.group_id, type=cls)

    def written(self) -> str:
        return msgspec.json.encode(self).decode()

    def report_sent(self, control: Channel, direction: Direction, content: RecordDict) -> None:
        size = sum(
            record.count_bytes() if isinstance(record, ArrayRecord) else len(record.deflate())
            for record in content.values()
        )
        at, round = time.monotonic(), self.envelope.round
        control.send(
            MessageSent(self.number, self.client, direction, at, round, self.kind, size, size, 0.0)
        )

    def report_arrived(self, control: Channel, direction: Direction) -> None:
        """Flower's CPU time is not known message by message."""
        transfer, at = (self.number, self.client, direction), time.monotonic()
        control.send(Arrived(*transfer, at, True, math.nan))
        control.send(SendEnded(*transfer, at, "delivered", math.nan))
        control.send(MessageDecoded(*transfer, 0.0))
