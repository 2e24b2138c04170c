"""The clients' side: one request in, one reply out. One process can serve many clients in turn."""

import gc
from dataclasses import replace

from flwr.app import Message
from flwr.clientapp import ClientApp

from testbed.core.delivery import Delivery
from testbed.core.events.learning import AppOrder, MessageDecoded, NoTraining
from testbed.flower.driver import ClientDriver, TransportPort
from testbed.flower.loading import load
from testbed.flower.messages import assume_identity, context_of, kind_of, request_from
from testbed.flower.wire import parcel_to_request, reply_to_parcel, transmit
from testbed.flower.worker import Worker, error_reply
from testbed.message.client import ClientEndpoint
from testbed.message.endpoint import Packed
from testbed.message.parcel import Dropped
from testbed.message.settings import MessageSettings
from testbed.message.state import ClientState

_WORTH_COLLECTING_BYTES = 8_000_000


class Client:
    """All that one client is between two requests. Its seeds follow from its order."""

    def __init__(self, order: AppOrder) -> None:
        self.order, self.context, self.state = order, context_of(order), ClientState()
        self.refused: int | None = None
        """A refusal that may still be under way."""


class Responder:
    """Answers the requests of any of a run's clients."""

    def __init__(self, order: AppOrder, driver: ClientDriver) -> None:
        self._driver, self._node = driver, order.node
        assume_identity(order.node)
        self._settings = MessageSettings.model_validate(order.messages)
        self._endpoints: dict[int, ClientEndpoint] = {}
        self._endpoint = self._endpoint_of(order.node)
        self._uncollected_bytes = 0
        self._worker = Worker(order, driver, lambda: load(ClientApp, order.app_folder))
        if not self._worker.trains:
            driver.report(NoTraining())

    def answer(self, client: Client, delivery: Delivery, port: TransportPort) -> None:
        """Keep no reference to the delivery, or its memory stays in use while the app trains."""
        number, deadline = delivery.message, delivery.deadline
        driver, node = self._driver, client.order.node
        if client.refused is not None:  # The server has moved on, whether it has heard or not.
            port.cancel(client.refused)
            client.refused = None
        if node != self._node:
            self._node = node
            self._endpoint = self._endpoint_of(node)
            assume_identity(node)
        self._endpoint.state = client.state
        started, begun = driver.now(), driver.begin_work()
        try:
            parcel = self._endpoint.unpack(delivery)
        except Dropped as dropped:
            refusal, _ = self._endpoint.refuse(number, dropped)
            port.send(replace(refusal, ttl=client.order.round_timeout))
            client.refused = number
            return
        driver.report(MessageDecoded(number, node, "downlink", driver.now() - started))
        content, envelope = parcel_to_request(parcel)
        driver.end_work(begun, node, envelope.round, "coding")
        arrays = (array for record in parcel.records.values() for array in record.values())
        self._uncollected_bytes += sum(array.nbytes for array in arrays)
        del delivery, parcel  # The app has its own copy, and may need the memory.
        deadline -= envelope.offline_for
        if (ttl := deadline - driver.now()) <= 0:
            return
        request = request_from(content, envelope, node, ttl)
        kind = kind_of(request)
        if reply := self._worker.handle(client.order, client.context, request, envelope, deadline):
            begun = driver.begin_work()
            packed, seconds = self._pack(number, reply, request)
            driver.end_work(begun, node, envelope.round, "coding")
            transmit(driver, port, packed, node, envelope.round, kind, deadline, seconds)

    def _endpoint_of(self, client: int) -> ClientEndpoint:
        settings = self._settings.of_client(client)
        if id(settings) not in self._endpoints:
            self._endpoints[id(settings)] = ClientEndpoint(settings, self._driver.report)
        return self._endpoints[id(settings)]

    def _pack(self, number: int, reply: Message, request: Message) -> tuple[Packed, float]:
        """Also returns the seconds that the message layer took."""
        try:
            parcel, started = reply_to_parcel(reply), self._driver.now()
            return self._endpoint.pack(number, parcel), self._driver.now() - started
        except UnicodeEncodeError as error:  # A name or a value that Flower could not send either.
            return self._pack(number, error_reply(error, request), request)

    def collect_garbage(self) -> None:
        """`RecordDict.array_records` makes a cycle, so old models would linger in memory."""
        if self._uncollected_bytes > _WORTH_COLLECTING_BYTES:
            self._uncollected_bytes = 0
            gc.collect()
