"""Real modems on real sockets, each in a thread of this process, on the loopback interface."""

import secrets
import socket
import threading
from collections import Counter
from typing import Any, Self

from testbed.core.channel import Channel
from testbed.core.events import Event
from testbed.core.events.run import Ready, Stop
from testbed.core.events.transport import ModemAccount
from testbed.core.topology import Topology
from testbed.driver.real.modem import ModemLoop
from testbed.driver.real.port import Port
from testbed.transport.base import Network
from testbed.transport.registry import TRANSPORTS
from testbed.transport.station import Station


class LoopbackNetwork:
    def __init__(self, transport: Any, clients: int) -> None:
        self._choice, self._topology = TRANSPORTS.choose(transport), Topology.star(clients)
        # Addresses of its own keep it apart from any other test that runs now.
        subnet = f"{1 + secrets.randbelow(254)}.{secrets.randbelow(256)}"
        addresses = {node: f"127.{subnet}.{node + 2}" for node in self._topology.nodes}
        self._holder = socket.create_server((f"127.{subnet}.254", 0))
        self.network = Network(addresses, f"239.{subnet}.1", self._holder.getsockname()[1])
        self.ports: dict[int, Port] = {}
        self.controls: dict[int, Channel] = {}
        self.transports: dict[int, Any] = {}
        self._threads: dict[int, threading.Thread] = {}
        self._starts: Counter[int] = Counter()

    def __enter__(self) -> Self:
        for node in self.network.addresses:
            self.start(node)
        return self

    def __exit__(self, *exception: object) -> None:
        for node in list(self.ports):
            self.stop(node)
        self._holder.close()

    def start(self, node: int) -> None:
        transport = self._choice.plugin(self._choice.options, Station(node, self._topology, 1500))
        app_end, modem_end = socket.socketpair()
        self.controls[node], control = Channel.pair()
        self.ports[node], self.transports[node] = Port(app_end.detach()), transport
        modem = ModemLoop(transport, self.network, modem_end.detach(), control, self._starts[node])
        self._starts[node] += 1
        self._threads[node] = threading.Thread(target=modem.run, args=({},), daemon=True)
        self._threads[node].start()
        self.controls[node].expect(Ready)

    def stop(self, node: int) -> list[Event]:
        """Returns the node's unread events, which end with its account."""
        control = self.controls.pop(node)
        control.send(Stop())
        events = [control.receive()]
        while not isinstance(events[-1], ModemAccount):
            events.append(control.receive())
        self._threads.pop(node).join()
        self.ports.pop(node).close()
        control.close()
        return events
