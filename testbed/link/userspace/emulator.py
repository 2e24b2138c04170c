"""The userspace emulator, from start to closing report."""

import time

from testbed.core.compiler import compile_for
from testbed.core.events.link import LinkCounters, LinkMeasured, RadioOrder
from testbed.link.model.build import build_state
from testbed.link.model.counters import read_counters
from testbed.link.model.orders import Orders
from testbed.link.network import NetworkSpec
from testbed.link.userspace.capture import Capture
from testbed.link.userspace.fidelity import measure
from testbed.link.userspace.priority import ask_for_prompt_wakes
from testbed.link.userspace.pump import pump
from testbed.link.userspace.timing import new_timing
from testbed.link.userspace.wire import open_wire, ring_drops


class Userspace:
    def __init__(self, network: NetworkSpec, ports: dict[int, int]) -> None:
        self._network = network
        self._started_at = time.monotonic()
        self._state = build_state(network, self._started_at)
        self._orders = Orders(network, self._state)
        self._socket, self._wire = open_wire(ports, network, self._state)
        self._timing = new_timing(network.topology.link_count)
        self._capture = (
            Capture(network.pcap_folder, network.topology) if network.pcap_folder else None
        )
        self._pump = compile_for(pump, self._state, self._wire, self._timing)
        ask_for_prompt_wakes()

    def start_clock(self, at: float) -> None:
        self._started_at = at
        self._orders.start_clock(at)

    def obey(self, order: RadioOrder) -> None:
        self._orders.obey(time.monotonic(), order)

    def set_router(self, node: int, up: bool) -> None:
        self._wire.routers["up"][self._network.topology.routers.index(node)] = up

    def run_until_readable(self, descriptor: int) -> None:
        self._wire.polled[0].descriptor = descriptor
        readable = False
        while not readable:
            readable = self._pump(self._state, self._wire, self._timing)
            if self._capture:
                self._capture.write(self._state, self._wire.packets)
        if self._capture:
            self._capture.flush()

    def counters(self) -> LinkCounters:
        return read_counters(self._state, self._network.topology)

    def finish(self) -> LinkMeasured:
        seconds = time.monotonic() - self._started_at
        return measure(self._network, self._state, self._timing, ring_drops(self._socket), seconds)
