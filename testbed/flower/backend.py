"""Carries the server's requests through the message layer and a transport, and their replies."""

from collections.abc import Mapping
from typing import Any

from flwr.app import RecordDict

from testbed.core.delivery import Delivery
from testbed.core.events.learning import AppOrder, MessageDecoded
from testbed.flower.driver import Driver, TransportPort
from testbed.flower.exchanges import Backend, Exchanges, Request
from testbed.flower.wire import parcel_to_reply, requests_to_parcels, transmit
from testbed.message.noise import NoisyChannels
from testbed.message.parcel import Dropped
from testbed.message.settings import MessageSettings
from testbed.message.variants import ServerEndpoints


class LinkBackend(Backend):
    def __init__(self, order: AppOrder, driver: Driver, port: TransportPort) -> None:
        settings = MessageSettings.model_validate(order.messages)
        self._endpoint = ServerEndpoints(settings, order.seed, driver.report, order.starts)
        self._node, self._driver, self._port = order.node, driver, port

    def send(self, requests: list[Request], contents: Mapping[int, RecordDict]) -> None:
        first, round = requests[0], requests[0].envelope.round
        parcels = requests_to_parcels({each.client: each.envelope for each in requests}, contents)
        started = self._driver.now()
        sends = self._endpoint.pack(first.number, round, first.kind, parcels)
        share = (self._driver.now() - started) / len(parcels)
        sizes: dict[int, int] = {}
        for each in sends:
            sizes |= {client: each[0].size_for(client) for client in each[1]}
            transmit(self._driver, self._port, each, None, round, first.kind, first.deadline, share)
        for request in requests:
            request.size = sizes[request.client]

    def receive(self, delivery: Delivery, exchanges: Exchanges) -> None:
        """The caller holds the driver's lock."""
        if not (request := exchanges.find(delivery.message, delivery.sender)):
            return
        request.measured = delivery.measured
        begun, started = self._driver.begin_work(), self._driver.now()
        try:
            parcel = self._endpoint.unpack(delivery)
        except Dropped as dropped:
            exchanges.dropped(request, str(dropped))
            return
        seconds = self._driver.now() - started
        self._driver.report(MessageDecoded(request.number, request.client, "uplink", seconds))
        reply = parcel_to_reply(parcel, request.stub)
        self._driver.end_work(begun, self._node, exchanges.rounds.number, "coding")
        exchanges.replied(request, reply)

    def abandon(self, request: Request) -> None:
        self._endpoint.abandon(request.number, request.client)

    def cancel(self, number: int) -> None:
        self._port.cancel(number)

    def forget(self, client: int) -> None:
        self._endpoint.forget(client)

    def recode(self, client: int, options: Mapping[str, Any]) -> None:
        self._endpoint.recode(client, options)

    @property
    def noise(self) -> NoisyChannels:
        return self._endpoint.noise

    def round_metrics(self, round: int) -> dict[str, float]:
        return self._endpoint.noise.close_round(round)
