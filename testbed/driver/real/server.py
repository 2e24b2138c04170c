"""The server's process. One thread runs the app, one brings replies, one hears the experiment."""

import os
import select
import threading
from collections.abc import Callable

from testbed.core.channel import Channel, ChannelClosed
from testbed.core.events.learning import AppOrder
from testbed.core.events.run import Ready, Stop
from testbed.driver.real.app import AppDriver
from testbed.driver.real.port import Port
from testbed.flower.edges.backend import open_backend
from testbed.flower.server import Server


def main(order: AppOrder, fds: list[int], control: Channel) -> None:
    port, driver = Port(fds[0]), AppDriver(control)
    backend = open_backend(order, driver, port)
    server = Server(order, driver, backend)

    def listen() -> None:
        readable = select.poll()
        readable.register(port, select.POLLIN)
        while readable.poll():
            # All at once, so that no reply misses its deadline while another is decoded.
            with driver.lock:
                while delivery := port.receive(0):
                    backend.receive(delivery, server.exchanges)

    serve(server, listen, control)


def serve(server: Server, listen: Callable[[], None], control: Channel) -> None:
    def follow() -> None:
        while not isinstance(event := control.receive(), Stop) or server.completed:
            server.handle(event)

    def in_background(work: Callable[[], None]) -> None:
        """It returns only when the run is stopped."""
        try:
            work()
        except ChannelClosed:
            pass
        except BaseException as error:
            server.exchanges.fail(error)
            return
        server.break_off()
        os._exit(0)

    for work in (follow, listen):
        threading.Thread(target=in_background, args=[work], daemon=True).start()
    control.send(Ready())
    server.run()
