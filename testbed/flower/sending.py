"""Hands a packed message to the modem, and tells the experiment of it."""

import time

from testbed.core.channel import Channel
from testbed.core.delivery import Send
from testbed.core.events.learning import MessageSent
from testbed.core.events.message import RecordsCounted
from testbed.core.nodes import SERVER, Direction
from testbed.driver.real.port import Port
from testbed.flower.messages import Envelope
from testbed.message.parcel import Outgoing


class Sender:
    def __init__(self, node: int, port: Port, control: Channel) -> None:
        self._node = node
        self._port = port
        self._control = control

    def send(
        self,
        outgoing: Outgoing,
        number: int,
        kind: str,
        envelope: Envelope,
        codec_seconds: float,
    ) -> None:
        at = time.monotonic()
        payload = outgoing.payload
        self._port.send(Send(number, payload.shared, payload.own, envelope.deadline - at))
        direction: Direction = "downlink" if self._node == SERVER else "uplink"
        if outgoing.counts:
            self._control.send(RecordsCounted(direction, outgoing.counts))
        for recipient in outgoing.payload.own:
            self._control.send(
                MessageSent(
                    message=number,
                    client=self._node if recipient == SERVER else recipient,
                    direction=direction,
                    at=at,
                    round=envelope.round,
                    kind=kind,
                    raw_bytes=outgoing.raw_bytes[recipient],
                    payload_bytes=outgoing.payload.size_for(recipient),
                    codec_seconds=codec_seconds,
                )
            )
