"""Carries the server's messages through the message layer and its modem."""

import select
from collections.abc import Mapping
from time import perf_counter

from flwr.app import RecordDict

from testbed.core.channel import Channel
from testbed.core.delivery import Delivery
from testbed.core.events.learning import MessageDecoded
from testbed.core.events.message import RecordsCounted
from testbed.core.nodes import SERVER
from testbed.driver.real.port import Port
from testbed.flower.carrier import Carrier, Inbox, Request
from testbed.flower.sending import Sender
from testbed.flower.wire import parcel_to_reply, requests_to_parcels
from testbed.message.endpoints import ServerEndpoint
from testbed.message.parcel import Dropped


class Radio(Carrier):
    def __init__(self, port: Port, endpoint: ServerEndpoint, control: Channel) -> None:
        self._port = port
        self._endpoint = endpoint
        self._control = control
        self._sender = Sender(SERVER, port, control)

    def send(self, requests: list[Request], contents: Mapping[int, RecordDict]) -> None:
        number, kind, envelope = requests[0].number, requests[0].kind, requests[0].envelope
        parcels = requests_to_parcels({each.client: each.envelope for each in requests}, contents)
        started = perf_counter()
        sends = self._endpoint.pack(number, envelope.round, kind, parcels)
        seconds = (perf_counter() - started) / len(parcels)  # Each client's share.
        for outgoing in sends:
            self._sender.send(outgoing, number, kind, envelope, seconds)

    def abandon(self, request: Request) -> None:
        self._endpoint.abandon(request.number, request.client)

    def cancel(self, number: int) -> None:
        self._port.cancel(number)

    def forget(self, client: int) -> None:
        self._endpoint.forget(client)

    def round_metrics(self, round: int) -> dict[str, float]:
        return self._endpoint.round_metrics(round)

    def listen(self, inbox: Inbox) -> None:
        readable = select.poll()
        readable.register(self._port, select.POLLIN)
        while readable.poll():
            # All at once, so that no reply misses its deadline while another is decoded.
            with inbox.changed:
                while delivery := self._port.receive(0):
                    if request := inbox.find(delivery.message, delivery.sender):
                        self._take(delivery, request, inbox)

    def _take(self, delivery: Delivery, request: Request, inbox: Inbox) -> None:
        started = perf_counter()
        try:
            incoming = self._endpoint.unpack(delivery)
        except Dropped as dropped:
            inbox.spoiled(request, str(dropped))
            return
        seconds = perf_counter() - started
        if incoming.counts:
            self._control.send(RecordsCounted("uplink", incoming.counts))
        self._control.send(MessageDecoded(request.number, request.client, "uplink", seconds))
        inbox.replied(request, parcel_to_reply(incoming.parcel, request.stub))
