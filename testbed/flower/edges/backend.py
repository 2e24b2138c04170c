"""The server's end of its backhauls."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from flwr.app import RecordDict

from testbed.core.delivery import Delivery
from testbed.core.errors import InputError
from testbed.core.events.edges import BACKHAUL_MESSAGES
from testbed.core.events.learning import AppOrder, MessageDecoded
from testbed.core.seeds import derive_seed
from testbed.flower.backend import LinkBackend
from testbed.flower.driver import Driver, TransportPort
from testbed.flower.edges import bundles
from testbed.flower.edges.mean import refusal
from testbed.flower.edges.relay import RelayPort
from testbed.flower.exchanges import Exchanges, Request
from testbed.flower.private import secaggplus_constants
from testbed.flower.wire import transmit
from testbed.message.parcel import Dropped, Parcel
from testbed.message.server import ServerEndpoint
from testbed.message.settings import MessageSettings


def open_backend(order: AppOrder, driver: Driver, port: TransportPort) -> LinkBackend:
    return (EdgeBackend if order.edges else LinkBackend)(order, driver, port)


@dataclass(eq=False)
class _Bundle:
    """The requests that went to an edge in one message.

    The message layer lets a client work on one request at a time, and an edge may work on many
    bundles. So each open bundle has a stream of its own, which that layer takes for a client.
    """

    number: int
    edge: int
    stream: int
    open: dict[int, Request]


class EdgeBackend(LinkBackend):
    """Sends an edge's clients their requests in bundles, and all others as LinkBackend does."""

    def __init__(self, order: AppOrder, driver: Driver, port: TransportPort) -> None:
        self._edges, self._seed = order.edges, order.seed
        self._endpoints = {
            edge: self._new_endpoint(edge)
            for edge, each in order.edges.items()
            if each.messages is not None
        }
        behind = {c: edge for edge in order.edges for c in order.topology.clients_of(edge)}
        self._edge_of = {c: edge for c, edge in behind.items() if edge in self._endpoints}
        relay_of = {c: edge for c, edge in behind.items() if edge not in self._endpoints}
        self._backhaul, self._backhaul_numbers = port, count(BACKHAUL_MESSAGES + 1)
        self._relays = RelayPort(driver, port, relay_of, self._backhaul_numbers)
        self._bundles: dict[int, _Bundle] = {}
        self._bundle_of: dict[int, _Bundle] = {}
        self._streams: dict[int, set[int]] = {edge: set() for edge in self._endpoints}
        super().__init__(order, driver, self._relays)

    def send(self, requests: list[Request], contents: Mapping[int, RecordDict]) -> None:
        direct, alike = [], defaultdict(list)
        for request in requests:
            if (edge := self._edge_of.get(request.client)) is None:
                direct.append(request)
                continue
            content = contents[request.client]
            if secaggplus_constants.RECORD_KEY_CONFIGS in content:
                raise refusal(self._edges[edge].group, "secure aggregation masks the updates")
            alike[edge, request.envelope.message_type, _identity(content)].append(request)
        if direct:
            super().send(direct, contents)
        for (edge, *_), members in alike.items():
            self._send_bundle(edge, members, contents)

    def receive(self, delivery: Delivery, exchanges: Exchanges) -> None:
        if delivery.sender not in self._edges:
            super().receive(delivery, exchanges)
        elif delivery.sender not in self._endpoints:
            super().receive(self._relays.unwrap(delivery), exchanges)
        elif bundle := self._bundles.get(delivery.message):
            self._receive_bundle(bundle, delivery, exchanges)

    def abandon(self, request: Request) -> None:
        if request.client not in self._edge_of:
            super().abandon(request)
        elif bundle := self._bundle_of.pop(request.client, None):
            del bundle.open[request.client]
            if not bundle.open:
                self._close(bundle)
                self._endpoints[bundle.edge].abandon(bundle.number, bundle.stream)
                self._backhaul.cancel(bundle.number)

    def forget(self, client: int) -> None:
        """Takes an edge, too, once its clients' requests are given up."""
        if client in self._endpoints:
            self._endpoints[client] = self._new_endpoint(client)
        elif client not in self._edges and client not in self._edge_of:
            super().forget(client)

    def is_behind_an_edge(self, client: int) -> bool:
        return client in self._edge_of

    def recode(self, client: int, options: Mapping[str, Any]) -> None:
        if client not in self._edge_of:
            super().recode(client, options)
        elif options:
            cause = f"client {client} sends to an edge, which averages."
            raise InputError(f"codec: {cause} Write `aggregate: store` under `edge`.")

    def _new_endpoint(self, edge: int) -> ServerEndpoint:
        """With a seed of its own, or all edges' stochastic codecs would round alike."""
        settings = MessageSettings.model_validate(self._edges[edge].messages)
        return ServerEndpoint(settings, derive_seed(self._seed, "backhaul", edge))

    def _send_bundle(
        self, edge: int, requests: list[Request], contents: Mapping[int, RecordDict]
    ) -> None:
        first, driver = requests[0], self._driver
        stream = next(n for n in count() if n not in self._streams[edge])
        self._streams[edge].add(stream)
        number, members = next(self._backhaul_numbers), {each.client: each for each in requests}
        self._bundles[number] = bundle = _Bundle(number, edge, stream, members)
        self._bundle_of |= dict.fromkeys(members, bundle)
        envelopes = {each.client: each.envelope for each in requests}
        round, started = first.envelope.round, driver.now()
        parcel = bundles.bundle_requests(envelopes, contents, first.deadline - started)
        ((send, raw),) = self._endpoints[edge].pack(number, round, first.kind, {stream: parcel})
        label = bundles.prefix(stream)
        send = replace(send, own_pieces={edge: [label, *send.own_pieces[stream]]})
        packed, seconds = (send, {edge: raw[stream] + len(label)}), driver.now() - started
        transmit(driver, self._backhaul, packed, None, round, first.kind, first.deadline, seconds)

    def _receive_bundle(self, bundle: _Bundle, delivery: Delivery, exchanges: Exchanges) -> None:
        driver, requests = self._driver, bundle.open
        self._close(bundle)
        begun, started = driver.begin_work(), driver.now()
        try:
            parcel = self._endpoints[bundle.edge].unpack(replace(delivery, sender=bundle.stream))
        except Dropped as dropped:
            for request in requests.values():
                exchanges.dropped(request, f"on its edge's backhaul, {dropped}")
            return
        driver.report(MessageDecoded(bundle.number, bundle.edge, "uplink", driver.now() - started))
        driver.end_work(begun, self._node, exchanges.rounds.number, "coding")
        _settle(requests, parcel, exchanges)

    def _close(self, bundle: _Bundle) -> None:
        del self._bundles[bundle.number]
        self._streams[bundle.edge].remove(bundle.stream)
        for client in bundle.open:
            del self._bundle_of[client]


def _settle(requests: Mapping[int, Request], parcel: Parcel, exchanges: Exchanges) -> None:
    answers, missed = bundles.open_answers(parcel)
    for answer in answers:
        # A client that has died since is no longer awaited, though its update is in the mean.
        if awaited := [requests[client] for client in answer.clients if client in requests]:
            first, *others = awaited
            exchanges.replied(first, answer.reply(parcel, first.stub))
            for request in others:
                exchanges.merged(request, first)
    for miss in missed:
        if miss.client in requests:
            exchanges.dropped(requests[miss.client], miss.cause, miss.timed_out)


def _identity(content: RecordDict) -> tuple[object, ...]:
    """Equal for equal arrays, also where the app has made each message's anew."""
    return tuple(
        (name, tuple((key, array.data) for key, array in record.items()))
        for name, record in bundles.arrays_in(content).items()
    )
