"""The process behind the link: it runs one transport between its app and its sockets."""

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
from typing import Literal

from testbed.core import linux
from testbed.core.channel import Channel
from testbed.core.events.run import Ready, Stop
from testbed.core.events.transport import Arrived, ModemAccount, ModemOrder, SendEnded
from testbed.core.nodes import BROADCAST_GROUP, INTERFACE, SERVER, Direction, address_of
from testbed.link.wiring import configure_node, socket_drops
from testbed.transport.base import (
    EVERYONE,
    NEVER,
    DatagramTransport,
    Network,
    SocketTransport,
    Transport,
)
from testbed.transport.driver import DatagramDriver
from testbed.transport.mailbox import Letter, Mailbox
from testbed.transport.port import PortCancel, PortDelivery, PortSend
from testbed.transport.registry import TRANSPORTS
from testbed.transport.station import Station
from testbed.transport.usage import SHORTEST_STALL, Usage, unread_since

PORT = 7400
_SIOCGIFMTU = 0x8921
_LONGEST_WAIT = 86400.0
_WORKING_BYTES = 8 << 20  # A few copies of a block of packets.


def main(order: ModemOrder, fds: list[int], control: Channel) -> None:
    configure_node(order.node, order.clients)
    choice = TRANSPORTS.choose(order.transport)
    station = Station(order.node, order.clients, _interface_mtu())
    addresses = {node: address_of(node) for node in (order.node, *station.peers)}
    network = Network(addresses, BROADCAST_GROUP, PORT)
    transport = choice.plugin(choice.options, station)
    held = {
        name: _try_sysctl(name, value) for name, value in transport.sysctls(choice.options).items()
    }
    gc.freeze()  # A full collection of all that the host imported would stall the pacing.
    linux.keep_freed_memory(_WORKING_BYTES)
    Modem(transport, network, fds[0], control).run(held)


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


class Modem:
    """Keeps the deadlines and the books, so that a transport only has to move bytes."""

    def __init__(self, transport: Transport, network: Network, app: int, control: Channel) -> None:
        self._transport = transport
        self._station = transport.station
        self._app = Mailbox[PortSend | PortCancel](app, PortSend | PortCancel, blocking=False)
        self._control = control
        self._selector = DefaultSelector()
        self._selector.register(self._app, EVENT_READ)
        self._selector.register(control, EVENT_READ)
        self._driver: DatagramDriver | None = None
        if isinstance(transport, DatagramTransport):
            self._driver = DatagramDriver(transport, network, self._selector)
        elif isinstance(transport, SocketTransport):
            transport.open(network, self._selector)
        self._unconfirmed: dict[int, set[int]] = {}
        self._deadlines: dict[int, float] = {}
        self._for_app: deque[Letter] = deque()
        self._app_is_gone = False
        self._usage = Usage()
        self._bytes_since_trim = 0

    def run(self, sysctls: Mapping[str, str]) -> None:
        """Until the experiment says Stop."""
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
        wake = min([self._transport.wake_at(), *self._deadlines.values()])
        if wake == NEVER and self._bytes_since_trim > 2 * _WORKING_BYTES:
            self._bytes_since_trim = 0
            linux.give_back_freed_memory()
        if self._driver and not self._for_app:
            self._driver.pause(wake)
        sending, resting_since = bool(self._unconfirmed), time.monotonic()
        served: set[int] = set()
        stopping = False
        wait = None if wake == NEVER else min(wake - resting_since, _LONGEST_WAIT)
        selected = self._selector.select(wait)
        if self._driver:
            self._driver.note_selection()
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
        for message in [message for message, at in self._deadlines.items() if at <= now]:
            self._cancel(message, now)
        if self._driver:
            served |= self._driver.transmit(now)
        elif isinstance(self._transport, SocketTransport):
            self._transport.advance(now)
        if EVERYONE in served or not served:
            served = served.union(*self._unconfirmed.values()) - {EVERYONE}
        self._usage.charge(served, sending, idle=max(due - resting_since, 0))
        self._report(now)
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
        order, body, sent_at = self._app.receive()
        if isinstance(order, PortCancel):
            self._cancel(order.message, time.monotonic())
        else:
            send = order.read(body)
            self._bytes_since_trim += len(body)
            if send.own:
                self._unconfirmed.setdefault(send.message, set()).update(send.own)
                if send.deadline is not None:
                    self._deadlines[send.message] = send.deadline
                self._transport.send(send, time.monotonic())
        return sent_at

    def _hand_over(self) -> None:
        while self._for_app:
            self._app.send(self._for_app[0])
            self._bytes_since_trim += self._for_app.popleft().body_end
        self._selector.modify(self._app, EVENT_READ)

    def _report(self, now: float) -> None:
        while self._station.arrivals:
            arrival = self._station.arrivals.popleft()
            client, direction = self._name(arrival.sender, self._station.node)
            whole, cpu = arrival.arrived is None, self._usage.claim(arrival.sender)
            self._control.send(Arrived(arrival.message, client, direction, now, whole, cpu))
            if not self._app_is_gone:
                estimate = self._transport.estimate(arrival.sender)
                delivery = PortDelivery(arrival.message, arrival.sender, arrival.arrived, estimate)
                self._for_app.append(Letter.write(delivery, arrival.body))
                self._serve_app(EVENT_WRITE)
        while self._station.confirmations:
            self._end(*self._station.confirmations.popleft(), "delivered", now)

    def _cancel(self, message: int, now: float) -> None:
        self._report(now)
        if message in self._unconfirmed:
            self._transport.cancel(message, now)
            for recipient in sorted(self._unconfirmed[message]):
                self._end(recipient, message, "timeout", now)

    def _end(
        self, recipient: int, message: int, outcome: Literal["delivered", "timeout"], now: float
    ) -> None:
        waiting = self._unconfirmed.get(message, set())
        if recipient not in waiting:
            return
        waiting.remove(recipient)
        if not waiting:
            del self._unconfirmed[message]
            self._deadlines.pop(message, None)
        client, direction = self._name(self._station.node, recipient)
        cpu = self._usage.claim(recipient)
        self._control.send(SendEnded(message, client, direction, now, outcome, cpu))

    @staticmethod
    def _name(sender: int, recipient: int) -> tuple[int, Direction]:
        return (recipient, "downlink") if sender == SERVER else (sender, "uplink")

    def _send_account(self, sysctls: Mapping[str, str]) -> None:
        for message in list(self._unconfirmed):
            self._cancel(message, time.monotonic())
        drops = {f"dropped_{reason}": count for reason, count in self._station.drops.items()}
        usage = self._usage
        self._control.send(
            ModemAccount(
                node=self._station.node,
                active_seconds=usage.active_seconds,
                cpu_seconds=usage.cpu_seconds,
                starved_seconds=usage.starved_seconds(),
                socket_drops=socket_drops(),
                details={**drops, **sysctls, **self._transport.details()},
                stalled_seconds=usage.stalled_seconds,
            )
        )
