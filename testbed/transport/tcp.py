"""The kernel's TCP, tuned for a lossy link, with one lasting connection each way."""

import socket
import struct
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from selectors import EVENT_READ, EVENT_WRITE, BaseSelector
from typing import Annotated, Literal

from pydantic import Field, field_validator

from testbed.core.delivery import Body, Estimate, Send
from testbed.core.errors import InputError
from testbed.core.settings import AnyCase, Settings
from testbed.transport import congestion
from testbed.transport.base import NEVER, Network, SocketTransport
from testbed.transport.framing import FrameReader, frame
from testbed.transport.station import Station

# A lost SYN would cost a second or more, so further attempts race the first.
_ATTEMPT_EVERY = 0.1
_ATTEMPTS_AT_ONCE = 10
_SECOND_ATTEMPT_LASTS = 5.0
_READ_BYTES = 1 << 20
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_TCP_INFO = struct.Struct("=136xI20xQ")  # tcpi_segs_out and tcpi_delivery_rate.
_RETRANSMISSIONS = struct.Struct("=100xI")
_ROUND_TRIP = struct.Struct("=68xII")  # tcpi_rtt and tcpi_rttvar, in microseconds.
_BYTES_RESENT = struct.Struct("=208xQ")  # tcpi_bytes_retrans.
_TCP_RTO_MAX_MS = 44
_LEAST_CAP_MS, _MOST_CAP_MS = 1000, 120_000  # The kernel's own bounds.
_REVIEW_EVERY = 0.2

# Each is used where the kernel has it, and details.json says which were.
_TUNING = {
    "thin_linear_timeouts": (16, 1),
    "rto_min_us": (45, 10_001),
    "delack_max_us": (46, 10_001),
}
_SYSCTLS = {
    "net.ipv4.tcp_slow_start_after_idle": "0",
    "net.ipv4.tcp_no_metrics_save": "1",
    "net.ipv4.tcp_comp_sack_nr": "0",
    "net.ipv4.tcp_invalid_ratelimit": "0",
    "net.ipv4.tcp_retries2": "255",
    "net.ipv4.tcp_rmem": "4096 4194304 134217728",
    "net.ipv4.tcp_wmem": "4096 4194304 134217728",
}


class Tcp(SocketTransport):
    """The kernel's TCP. It reconnects after a time-out or a break."""

    class Options(Settings):
        congestion: Annotated[Literal["bbr", "cubic", "reno"], AnyCase] | None = Field(
            default=None, validate_default=True
        )
        """The congestion control; by default the first of these that the kernel offers."""
        tuned: bool = True
        """Shortens the kernel's retransmission timers and widens its buffers."""

        @field_validator("congestion")
        @classmethod
        def _settle(cls, asked: str | None) -> str:
            """The algorithm decides the result, so the resolved scenario has to name it."""
            usable = congestion.usable()
            if not usable or (asked and asked not in usable):
                raise ValueError(congestion.refusal(asked or congestion.ALGORITHMS[0]))
            return asked or usable[0]

    def __init__(self, options: Options, station: Station) -> None:
        super().__init__(options, station)
        self._held: dict[str, int | float | str] = {}
        self._outlets: dict[int, _Outlet] = {}
        self._inlets: dict[int, list[socket.socket]] = {peer: [] for peer in station.peers}
        self._buffer = memoryview(bytearray(_READ_BYTES))
        self._review_at = NEVER

    @classmethod
    def sysctls(cls, options: Options) -> Mapping[str, str]:
        return _SYSCTLS if options.tuned else {}

    def open(self, network: Network, selector: BaseSelector) -> None:
        self.network, self.selector = network, selector
        self._peers = {network.addresses[peer]: peer for peer in self.station.peers}
        self._listener = self.new_socket(network.port)
        self._listener.listen(socket.SOMAXCONN)
        selector.register(self._listener, EVENT_READ, self._accept)

    def send(self, send: Send, now: float) -> None:
        for peer in send.own:
            if peer not in self._outlets:
                self._outlets[peer] = _Outlet(self, peer)
            self._outlets[peer].add(send.message, frame(send, peer))
        self._review_at = min(self._review_at, now + _REVIEW_EVERY)

    def cancel(self, message: int, now: float) -> None:
        for outlet in self._outlets.values():
            outlet.cancel(message)

    def wake_at(self) -> float:
        return min([self._review_at, *[outlet.connect_at for outlet in self._outlets.values()]])

    def advance(self, now: float) -> None:
        for outlet in self._outlets.values():
            if outlet.connect_at <= now:
                outlet.connect(now)
        if self._review_at <= now:
            busy = [outlet for outlet in self._outlets.values() if outlet.is_busy]
            for outlet in busy:
                outlet.review()
            self._review_at = now + _REVIEW_EVERY if busy else NEVER

    def estimate(self, peer: int) -> Estimate:
        return self._outlets[peer].estimate() if peer in self._outlets else Estimate()

    def details(self) -> dict[str, int | float | str]:
        outlets = self._outlets.values()
        return self._held | {
            "connections": sum(outlet.connections for outlet in outlets),
            "resent_bytes": sum(outlet.resent_bytes for outlet in outlets),
        }

    def new_socket(self, port: int = 0) -> socket.socket:
        tcp = socket.socket(socket.AF_INET, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        tcp.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        tcp.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        tcp.setsockopt(socket.SOL_TCP, socket.TCP_NODELAY, 1)
        self._set_congestion(tcp)
        for name, (option, value) in _TUNING.items() if self.options.tuned else ():
            with suppress(OSError):
                tcp.setsockopt(socket.SOL_TCP, option, value)
                self._held[name] = value
        tcp.bind((self.network.addresses[self.station.node], port))
        return tcp

    def discard(self, connection: socket.socket) -> None:
        self.selector.unregister(connection)
        connection.close()

    def cap_timer(self, connection: socket.socket) -> None:
        """Stops the retransmission timer from backing off, but never cuts it short.

        The cap follows the measured round trip, and is at least RFC 6298's first time-out.
        """
        if not self.options.tuned:
            return
        info = connection.getsockopt(socket.SOL_TCP, socket.TCP_INFO, _ROUND_TRIP.size)
        round_trip, deviation = _ROUND_TRIP.unpack(info)
        needed = max(2 * round_trip, round_trip + 4 * deviation) // 1000
        cap = min(max(needed, _LEAST_CAP_MS), _MOST_CAP_MS) if round_trip else _MOST_CAP_MS
        with suppress(OSError):
            connection.setsockopt(socket.SOL_TCP, _TCP_RTO_MAX_MS, cap)
            self._held["rto_max_ms"] = cap

    def _set_congestion(self, tcp: socket.socket) -> None:
        algorithm = self.options.congestion
        try:
            congestion.select(tcp, algorithm)
        except OSError:
            tcp.close()
            raise InputError(f"transport.congestion: {congestion.refusal(algorithm)}") from None
        self._held["congestion"] = algorithm

    def _accept(self, now: float) -> Iterable[int]:
        try:
            connection, (address, _) = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return ()
        peer = self._peers.get(address)
        if peer is None:
            self.station.drop("foreign")
            connection.close()
            return ()
        connection.setblocking(False)
        self._inlets[peer].append(connection)
        read = partial(self._read, connection, peer, FrameReader(self.station, peer))
        self.selector.register(connection, EVENT_READ, read)
        return (peer,)

    def _read(
        self, connection: socket.socket, peer: int, reader: FrameReader, now: float
    ) -> Iterable[int]:
        inlets = self._inlets[peer]
        if connection not in inlets:
            return ()
        try:
            size = connection.recv_into(self._buffer)
            receipts, _ = reader.feed(self._buffer[:size])
            if receipts:
                self.cap_timer(connection)
                connection.sendall(receipts)
            connection.setsockopt(socket.SOL_TCP, socket.TCP_QUICKACK, 1)
        except (ConnectionError, TimeoutError, BlockingIOError):
            size = 0
        if reader.is_in_mid_message:  # A timer that rings late shows that the modem was stopped.
            self._review_at = min(self._review_at, now + _REVIEW_EVERY)
        # Data on one connection means that the peer has left all that came before it.
        for ended in inlets[: inlets.index(connection)] if size else [connection]:
            inlets.remove(ended)
            self.discard(ended)
        return (peer,)


class _Outlet:
    """Sends to one peer. After a break, all that is not confirmed goes again from its start."""

    def __init__(self, tcp: Tcp, peer: int) -> None:
        self._tcp, self._peer = tcp, peer
        self._unconfirmed: dict[int, Body] = {}
        self._unwritten: deque[memoryview] = deque()
        self._attempts: dict[socket.socket, float] = {}  # With the time when each began.
        self._connection: socket.socket | None = None
        self.connect_at = NEVER
        self.connections = self._resent_before = 0

    @property
    def is_busy(self) -> bool:
        return bool(self._unconfirmed)

    @property
    def resent_bytes(self) -> int:
        if not self._connection:
            return self._resent_before
        info = self._connection.getsockopt(socket.SOL_TCP, socket.TCP_INFO, _BYTES_RESENT.size)
        return self._resent_before + int(_BYTES_RESENT.unpack(info)[0])

    def review(self) -> None:
        """The round trip grows and shrinks with the queue, while the kernel sends on its own."""
        if self._connection:
            self._tcp.cap_timer(self._connection)

    def add(self, message: int, framed: Body) -> None:
        self._unconfirmed[message] = framed
        if self._connection:
            self._unwritten.extend(framed.pieces)
            self._serve(self._connection, 0)
        elif self.connect_at == NEVER:
            self.connect_at = 0

    def cancel(self, message: int) -> None:
        """A stream cannot skip bytes, and after a time-out its timers have backed off."""
        if self._unconfirmed.pop(message, None):
            self._hang_up()

    def connect(self, now: float) -> None:
        if len(self._attempts) == _ATTEMPTS_AT_ONCE:
            # The oldest stays, for a link whose round trip is longer than all the others wait.
            # Its timer backs off in an outage, so the next one stays for some seconds too.
            _, second, third, *_ = self._attempts
            leaving = second if now > self._attempts[second] + _SECOND_ATTEMPT_LASTS else third
            self._tcp.discard(leaving)
            del self._attempts[leaving]
        attempt, network = self._tcp.new_socket(), self._tcp.network
        attempt.connect_ex((network.addresses[self._peer], network.port))
        self._tcp.selector.register(attempt, EVENT_WRITE, partial(self._serve, attempt))
        self._attempts[attempt] = now
        self.connect_at = now + _ATTEMPT_EVERY

    def estimate(self) -> Estimate:
        if not self._connection:
            return Estimate()
        info = self._connection.getsockopt(socket.SOL_TCP, socket.TCP_INFO, _TCP_INFO.size)
        segments, bytes_a_second = _TCP_INFO.unpack(info)
        (resent,) = _RETRANSMISSIONS.unpack_from(info)
        return Estimate(8.0 * bytes_a_second or None, resent / segments)

    def _serve(self, connection: socket.socket, now: float) -> Iterable[int]:
        if connection in self._attempts:
            del self._attempts[connection]
            if connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                self._tcp.discard(connection)
            else:
                self._adopt(connection)
        if connection is self._connection:
            try:
                self._write(connection)
                self._read_receipts(connection)
            except (ConnectionError, TimeoutError):
                self._hang_up()
        return (self._peer,)

    def _adopt(self, connection: socket.socket) -> None:
        self._hang_up()
        self._connection, self.connect_at = connection, NEVER
        self.connections += 1
        self._tcp.cap_timer(connection)
        self._reader = FrameReader(self._tcp.station, self._peer)
        for framed in self._unconfirmed.values():
            self._unwritten.extend(framed.pieces)

    def _write(self, connection: socket.socket) -> None:
        with suppress(BlockingIOError):
            while self._unwritten:
                more = socket.MSG_MORE if len(self._unwritten) > 1 else 0
                self._unwritten[0] = self._unwritten[0][connection.send(self._unwritten[0], more) :]
                if not self._unwritten[0]:
                    self._unwritten.popleft()
        events = EVENT_READ | (EVENT_WRITE if self._unwritten else 0)
        self._tcp.selector.modify(connection, events, partial(self._serve, connection))

    def _read_receipts(self, connection: socket.socket) -> None:
        with suppress(BlockingIOError):
            receipts = connection.recv(4096)
            if not receipts:
                raise ConnectionResetError
            for message in self._reader.feed(receipts)[1]:
                self._unconfirmed.pop(message, None)

    def _hang_up(self) -> None:
        self._resent_before = self.resent_bytes
        for connection in filter(None, (self._connection, *self._attempts)):
            self._tcp.discard(connection)
        self._connection = None
        self._attempts.clear()
        self._unwritten.clear()
        self.connect_at = 0 if self._unconfirmed else NEVER
