"""The process of an edge server or a relay. One thread hears its modem and the experiment."""

import select

from testbed.core.channel import Channel
from testbed.core.events.learning import AppOrder
from testbed.core.events.run import Ready, Stop
from testbed.core.nodes import SERVER
from testbed.driver.real.app import AppDriver
from testbed.driver.real.port import Port
from testbed.flower.edges.node import open_edge
from testbed.flower.messages import assume_identity

_LONGEST_POLL_SECONDS = 86400


def main(order: AppOrder, fds: list[int], control: Channel) -> None:
    assume_identity(SERVER)  # To its clients it is the server.
    port, driver = Port(fds[0]), AppDriver(control)
    edge, readable = open_edge(order, driver, port), select.poll()
    for source in (port, control):
        readable.register(source, select.POLLIN)
    control.send(Ready())
    while True:
        wait = min(max(edge.wake_at() - driver.now(), 0), _LONGEST_POLL_SECONDS)
        if control.fileno() in dict(readable.poll(wait * 1000)):
            if isinstance(event := control.receive(), Stop):
                return
            edge.handle(event)
            continue
        # All at once, so that no reply misses its deadline while another is decoded.
        while delivery := port.receive(0):
            edge.receive(delivery)
        edge.advance()
