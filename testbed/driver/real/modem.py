"""The process behind the link: it runs one modem between its app and its sockets."""

import fcntl
import gc
import socket
import struct
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector

from testbed.core import linux
from testbed.core.channel import Channel
from testbed.core.events.run import Ready, Stop
from testbed.core.events.transport import ModemAccount, ModemOrder
from testbed.core.nodes import BROADCAST_GROUP, EVERYONE, INTERFACE, address_of
from testbed.driver.real.port import (
    DeliveryHeader,
    MemorySocket,
    SendHeader,
    SharedMemory,
    read_send,
)
from testbed.driver.real.udp_sockets import UdpSockets
from testbed.driver.real.usage import SHORTEST_STALL, Usage, unread_since
from testbed.link.wiring import configure_node, socket_drops
from testbed.transport.base import NEVER, DatagramTransport, Network, SocketTransport, Transport
from testbed.transport.modem import Modem, details_of
from testbed.transport.registry import TRANSPORTS
from testbed.transport.spool import SPOOL_MEMORY
from testbed.transport.station import Station, backhauls_of, by_backhaul

PORT = 7400
_SIOCGIFMTU = 0x8921
_LONGEST_WAIT = 86400.0
_WORKING_BYTES = 8 << 20  # A few copies of a block of packets.


def main(order: ModemOrder, fds: list[int], control: Channel) -> None:
    configure_node(order.node, order.topology)
    stations = backhauls_of(order.node, order.topology)
    first, *others = opened = [_open(order, backhaul) for backhaul in stations]
    held = {
        name: _try_sysctl(name, value)
        for transport, _ in opened
        for name, value in transport.sysctls(transport.options).items()
    }
    gc.freeze()  # A full collection of all that the host imported would stall the pacing.
    linux.keep_freed_memory(_WORKING_BYTES)
    loop = ModemLoop(*first, fds[0], control, order.connection)
    for transport, network in others:
        loop.add(transport, network)
    loop.run(held)


def _open(order: ModemOrder, backhaul: int | None) -> tuple[Transport, Network]:
    """Each backhaul has a port of its own."""
    written, port = order.transport, PORT
    if backhaul is not None:
        written = order.backhauls.get(backhaul, written)
        port += 1 + order.topology.edges.index(backhaul)
    choice = TRANSPORTS.choose(written)
    station = Station(order.node, order.topology, _interface_mtu(), backhaul)
    addresses = {node: address_of(node) for node in (order.node, *station.peers)}
    return choice.plugin(choice.options, station), Network(addresses, BROADCAST_GROUP, port)


def _try_sysctl(name: str, value: str) -> str:
    """Returns the value that holds. A container is given its values when it is made."""
    file = Path("/proc/sys", *name.split("."))
    with suppress(OSError):
        file.write_text(value)
    return " ".join(file.read_text().split())


def _interface_mtu() -> int:
    request = struct.Struct("16si20x")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        answer = fcntl.ioctl(probe, _SIOCGIFMTU, request.pack(INTERFACE.encode(), 0))
    return int(request.unpack(answer)[1])


class ModemLoop:
    """Gives a node's modems their clock, their sockets and their app."""

    def __init__(
        self,
        transport: Transport,
        network: Network,
        app: int,
        control: Channel,
        connection: int = 0,
    ) -> None:
        self._station, self._connection = transport.station, connection
        self._app = MemorySocket(app, SendHeader | int, blocking=False)
        self._control = control
        self._selector = DefaultSelector()
        self._selector.register(self._app, EVENT_READ)
        self._selector.register(control, EVENT_READ)
        self._modems: dict[int | None, Modem] = {}
        self._udp: list[UdpSockets] = []
        self._kernel: list[SocketTransport] = []
        self._for_app: deque[tuple[DeliveryHeader, SharedMemory, int]] = deque()
        self._app_is_gone = False
        self._usage = Usage()
        self._bytes_since_trim = 0
        self.add(transport, network)

    def add(self, transport: Transport, network: Network) -> None:
        """The transport of one more of the node's stations."""
        if isinstance(transport, DatagramTransport):
            self._udp.append(UdpSockets(transport, network, self._selector))
        elif isinstance(transport, SocketTransport):
            transport.open(network, self._selector)
            self._kernel.append(transport)
        modem = Modem(transport, self._connection, self._usage.claim)
        self._modems[transport.station.backhaul] = modem

    def run(self, sysctls: Mapping[str, str]) -> None:
        """Until the experiment says Stop."""
        SPOOL_MEMORY.set(SharedMemory)
        try:
            self._control.send(Ready())
            while self._turn():
                pass
            self._send_account(sysctls)
        finally:
            for key in list(self._selector.get_map().values()):
                key.fileobj.close()  # type: ignore[union-attr]
            self._selector.close()

    def _turn(self) -> bool:
        modems = self._modems.values()
        wake = min([modem.wake_at() for modem in modems])
        if wake == NEVER and self._bytes_since_trim > 2 * _WORKING_BYTES:
            self._bytes_since_trim = 0
            linux.give_back_freed_memory()
        if not self._for_app:
            any(udp.pause(wake) for udp in self._udp)  # One pause serves them all.
        sending, resting_since = any(modem.open_sends for modem in modems), time.monotonic()
        served: set[int] = set()
        stopping = False
        wait = None if wake == NEVER else min(wake - resting_since, _LONGEST_WAIT)
        selected = self._selector.select(wait)
        for udp in self._udp:
            udp.note_selection()
        woken_at = time.monotonic()
        due = min(wake, woken_at)
        may_have_stalled = woken_at - resting_since > SHORTEST_STALL
        if may_have_stalled:
            due = min(due, self._unread_since())
        for key, ready in selected:
            if key.fileobj is self._control:
                stopping = isinstance(self._control.receive(), Stop)
            elif key.fileobj is self._app:
                due = min(due, self._serve_app(ready))
            else:
                served.update(key.data(time.monotonic()))
        if may_have_stalled:  # A connection that was just accepted may hold old data.
            due = min(due, self._unread_since())
        now = time.monotonic()
        for modem in modems:
            modem.expire(now)
        for udp in self._udp:
            served |= udp.transmit(now)
        for transport in self._kernel:
            transport.advance(now)
        if EVERYONE in served or not served:
            waiting = [send.unconfirmed for modem in modems for send in modem.open_sends.values()]
            served = served.union(*waiting) - {EVERYONE}
        self._usage.charge(served, sending, idle=max(due - resting_since, 0))
        for modem in modems:
            self._report(modem, now)
        return not stopping

    def _unread_since(self) -> float:
        return min(
            [unread_since(key.fileobj) for key, _ in self._selector.select(0)], default=NEVER
        )

    def _serve_app(self, ready: int) -> float:
        """Never waits for the app. Returns when the order that it took was sent, or NEVER."""
        try:
            if ready & EVENT_READ:
                return self._take_order()
            self._hand_over()
        except BlockingIOError:
            self._selector.modify(self._app, EVENT_READ | (EVENT_WRITE if self._for_app else 0))
        except EOFError:  # The experiment hears of it from the host, and decides what follows.
            self._app_is_gone = True
            self._for_app.clear()
            self._selector.unregister(self._app)
            self._app.close()
        return NEVER

    def _take_order(self) -> float:
        header, body, sent_at = self._app.receive()
        now = time.monotonic()
        if isinstance(header, int):
            for modem in self._modems.values():
                modem.cancel(header, now)
        else:
            self._bytes_since_trim += len(body)
            send, station = read_send(header, body, now), self._station
            for backhaul, part in by_backhaul(send, station.node, station.topology).items():
                self._modems[backhaul].send(part, now)
        return sent_at

    def _hand_over(self) -> None:
        while self._for_app:
            self._app.send(*self._for_app[0])
            self._bytes_since_trim += self._for_app.popleft()[-1]
        self._selector.modify(self._app, EVENT_READ)

    def _report(self, modem: Modem, now: float) -> None:
        modem.poll(now)
        while modem.events:
            self._control.send(modem.events.popleft())
        while modem.deliveries:
            got, body = modem.deliveries.popleft()
            if not self._app_is_gone:
                assert isinstance(body.memory, SharedMemory)
                header = got.message, got.sender, got.arrived, got.deadline, got.measured
                self._for_app.append((header, body.memory, len(body)))
                self._serve_app(EVENT_WRITE)

    def _send_account(self, sysctls: Mapping[str, str]) -> None:
        now = time.monotonic()
        for modem in self._modems.values():
            for message in list(modem.open_sends):
                modem.cancel(message, now)
            self._report(modem, now)
        usage = self._usage
        self._control.send(
            ModemAccount(
                node=self._station.node,
                active_seconds=usage.active_seconds,
                cpu_seconds=usage.cpu_seconds,
                starved_seconds=usage.starved_seconds(),
                socket_drops=socket_drops(),
                details={**sysctls, **details_of(self._modems.values())},
                stalled_seconds=usage.stalled_seconds,
            )
        )
