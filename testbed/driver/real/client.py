"""A client's process: takes requests from its modem, one at a time."""

import select
from typing import cast

from testbed.core.channel import Channel
from testbed.core.delivery import Delivery
from testbed.core.events.learning import AppOrder
from testbed.core.events.run import Ready
from testbed.driver.real.app import AppDriver
from testbed.driver.real.port import Port
from testbed.flower.client import Client, Responder
from testbed.flower.loading import unload


def main(order: AppOrder, fds: list[int], control: Channel) -> None:
    port, client, responder = Port(fds[0]), Client(order), Responder(order, AppDriver(control))
    readable = select.poll()
    for source in (port, control):
        readable.register(source, select.POLLIN)
    control.send(Ready())
    while control.fileno() not in dict(readable.poll()):  # All that it will hear there is Stop.
        responder.answer(client, cast(Delivery, port.receive()), port)
        responder.collect_garbage()
    unload()
