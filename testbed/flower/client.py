"""A client's process: takes requests from its modem, one at a time, and answers them."""

import gc
import select
import time

from flwr.app import Message
from flwr.clientapp import ClientApp

from testbed.core.channel import Channel
from testbed.core.cpu import waited_for_cpu
from testbed.core.delivery import Send
from testbed.core.events.learning import AppOrder, MessageDecoded, NoTraining
from testbed.core.events.run import Ready
from testbed.driver.real.port import Port
from testbed.flower.contention import report_wait
from testbed.flower.identity import assume_identity
from testbed.flower.loading import load, unload
from testbed.flower.messages import kind_of
from testbed.flower.sending import Sender
from testbed.flower.wire import parcel_to_request, reply_to_parcel
from testbed.flower.worker import Worker, error_reply
from testbed.message.endpoints import ClientEndpoint
from testbed.message.parcel import Dropped, Outgoing
from testbed.message.settings import MessageSettings

_WORTH_COLLECTING_BYTES = 8_000_000


def main(order: AppOrder, fds: list[int], control: Channel) -> None:
    port = Port(fds[0])
    client = _Client(order, port, control)
    readable = select.poll()
    for source in (port, control):
        readable.register(source, select.POLLIN)
    control.send(Ready())
    while control.fileno() not in dict(readable.poll()):  # All that it will hear there is Stop.
        client.answer_next()
        client.collect_garbage()
    unload()


class _Client:
    def __init__(self, order: AppOrder, port: Port, control: Channel) -> None:
        self._node = order.node
        self._port = port
        self._control = control
        self._sender = Sender(order.node, port, control)
        self._endpoint = ClientEndpoint(MessageSettings.model_validate(order.messages))
        self._timeout = order.round_timeout
        self._refused: int | None = None
        self._uncollected_bytes = 0
        self._context = assume_identity(order)
        self._worker = Worker(order, control, lambda: load(ClientApp, order.app_folder))
        if not self._worker.trains:
            control.send(NoTraining())

    def answer_next(self) -> None:
        if not (delivery := self._port.receive(0)):
            return
        number = delivery.message
        if self._refused is not None:  # The server has moved on, whether it has heard or not.
            self._port.cancel(self._refused)
            self._refused = None
        started, waited = time.perf_counter(), waited_for_cpu()
        try:
            incoming = self._endpoint.unpack(delivery)
        except Dropped as dropped:
            refusal = self._endpoint.refuse(dropped).payload
            self._port.send(Send(number, refusal.shared, refusal.own, self._timeout))
            self._refused = number
            return
        seconds = time.perf_counter() - started
        self._control.send(MessageDecoded(number, self._node, "downlink", seconds))
        request, envelope = parcel_to_request(incoming.parcel, self._node)
        report_wait(self._control, self._node, envelope.round, "coding", waited)
        arrays = (array for record in incoming.parcel.records.values() for array in record.values())
        self._uncollected_bytes += sum(array.nbytes for array in arrays)
        del delivery, incoming  # The app has its own copy, and may need the memory.
        kind = kind_of(request)
        if time.monotonic() >= envelope.deadline:
            return
        if reply := self._worker.handle(request, envelope, self._context):
            waited = waited_for_cpu()
            outgoing, seconds = self._pack(number, reply, request)
            report_wait(self._control, self._node, envelope.round, "coding", waited)
            self._sender.send(outgoing, number, kind, envelope, seconds)

    def _pack(self, number: int, reply: Message, request: Message) -> tuple[Outgoing, float]:
        """Also returns the seconds that the message layer took."""
        try:
            parcel, started = reply_to_parcel(reply), time.perf_counter()
            return self._endpoint.pack(number, parcel), time.perf_counter() - started
        except UnicodeEncodeError as error:  # A name or a value that Flower could not send either.
            return self._pack(number, error_reply(error, request), request)

    def collect_garbage(self) -> None:
        """`RecordDict.array_records` makes a cycle, so old models would linger in memory."""
        if self._uncollected_bytes > _WORTH_COLLECTING_BYTES:
            self._uncollected_bytes = 0
            gc.collect()
