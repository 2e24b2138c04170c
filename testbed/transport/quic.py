"""QUIC from aioquic, with one lasting connection each way."""

import datetime
import logging
import ssl
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, Literal

import aioquic
from aioquic.buffer import Buffer as PacketBuffer
from aioquic.quic import events
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from aioquic.quic.packet import QuicPacketType, pull_quic_header
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from testbed.core.delivery import Body, Send
from testbed.core.errors import InputError
from testbed.core.settings import AnyCase, Settings
from testbed.transport.base import NEVER, Datagrams, DatagramTransport
from testbed.transport.framing import FrameReader, frame
from testbed.transport.station import Station

_ID_BYTES = 8
_STREAM = 0
_ADDRESS = ("peer", 0)  # The driver does the addressing.
_FOREVER = 1e7  # Seconds. An idle connection is never closed.
_MOST_BACKOFFS = 2
_FED_AHEAD = 4 << 20
_INLETS_A_PEER = 8
# Followed by a connection's id, this tells a peer that we have restarted and do not know it.
_UNKNOWN = b"\0"

logging.getLogger("quic").setLevel(logging.ERROR)


class Quic(DatagramTransport):
    """Encrypted as QUIC always is, but the peer's certificate is not checked."""

    min_mtu = 1280

    class Options(Settings):
        congestion: Annotated[Literal["cubic", "reno"], AnyCase] = "cubic"
        """The congestion control."""

    def __init__(self, options: Options, station: Station) -> None:
        super().__init__(options, station)
        _cap_backoff(QuicConnection(configuration=self._configuration(is_client=True)))  # A trial.
        self._unconfirmed: dict[int, dict[int, Body]] = defaultdict(dict)
        self._outlets: dict[int, _Connection] = {}
        self._inlets: dict[int, list[_Connection]] = defaultdict(list)
        self._wakes: dict[_Connection, float] = {}
        self._replies: list[Datagrams] = []

    def send(self, send: Send, now: float) -> None:
        for peer in send.own:
            framed = self._unconfirmed[peer][send.message] = frame(send, peer)
            if peer in self._outlets:
                self._outlets[peer].unfed += framed.pieces
                self._wakes[self._outlets[peer]] = now
            else:
                self._reconnect(peer, now)

    def cancel(self, message: int, now: float) -> None:
        for peer, unconfirmed in self._unconfirmed.items():
            if unconfirmed.pop(message, None):
                self._reconnect(peer, now)

    def wake_at(self) -> float:
        return min(self._wakes.values(), default=NEVER)

    def receive(self, datagram: bytes, peer: int, now: float) -> None:
        outlet = self._outlets.get(peer)
        if outlet and datagram == _UNKNOWN + outlet.peer_id:
            self._reconnect(peer, now)
        elif connection := self._find(datagram, peer):
            connection.quic.receive_datagram(datagram, _ADDRESS, now)
            self._take_events(connection, now)

    def transmit(self, now: float) -> Iterator[Datagrams]:
        replies, self._replies = self._replies, []
        yield from replies
        for connection in [connection for connection, at in self._wakes.items() if at <= now]:
            yield connection.peer, connection.transmit(now)
            self._take_events(connection, now)
            if connection in self._wakes:
                timer = connection.quic.get_timer()
                if timer is None or timer > now + _FOREVER / 2:
                    del self._wakes[connection]
                else:
                    self._wakes[connection] = max(timer, now + 1e-6)

    def _configuration(self, **role: Any) -> QuicConfiguration:
        return QuicConfiguration(
            alpn_protocols=["testbed"],
            congestion_control_algorithm=self.options.congestion,
            connection_id_length=_ID_BYTES,
            idle_timeout=_FOREVER,
            max_data=2**40,
            max_stream_data=2**40,
            max_datagram_size=self.station.max_datagram,
            verify_mode=ssl.CERT_NONE,
            **role,
        )

    def _reconnect(self, peer: int, now: float) -> None:
        """All that is not confirmed goes again from its start."""
        if peer in self._outlets:
            self._wakes.pop(self._outlets.pop(peer), None)
        if self._unconfirmed[peer]:
            quic = QuicConnection(configuration=self._configuration(is_client=True))
            quic.connect(_ADDRESS, now)
            outlet = self._outlets[peer] = _Connection(quic, peer, self.station)
            outlet.unfed = [p for framed in self._unconfirmed[peer].values() for p in framed.pieces]
            self._wakes[outlet] = now

    def _find(self, datagram: bytes, peer: int) -> "_Connection | None":
        try:
            header = pull_quic_header(PacketBuffer(data=datagram), host_cid_length=_ID_BYTES)
        except ValueError:
            self.station.drop("malformed")
            return None
        inlets = self._inlets[peer]
        for connection in filter(None, (self._outlets.get(peer), *inlets)):
            if header.destination_cid in connection.ids:
                return connection
        if header.packet_type != QuicPacketType.INITIAL:
            self.station.drop("stale")
            self._replies.append((peer, [_UNKNOWN + header.destination_cid]))
            return None
        if len(inlets) == _INLETS_A_PEER:
            self._close_inlet(min(inlets, key=lambda inlet: inlet.has_data))
        quic = QuicConnection(
            configuration=self._configuration(is_client=False, **_identity()),
            original_destination_connection_id=header.destination_cid,
        )
        inlets.append(_Connection(quic, peer, self.station))
        inlets[-1].ids.add(header.destination_cid)
        return inlets[-1]

    def _take_events(self, connection: "_Connection", now: float) -> None:
        peer, inlets = connection.peer, self._inlets[connection.peer]
        self._wakes[connection] = now
        while event := connection.quic.next_event():
            if isinstance(event, events.ConnectionIdIssued):
                connection.ids.add(event.connection_id)
            elif isinstance(event, events.StreamDataReceived):
                for message in connection.read(event.data):
                    self._unconfirmed[peer].pop(message, None)
                # Data on one connection means that the peer has left all that came before it.
                for older in inlets[: inlets.index(connection)] if connection in inlets else ():
                    self._close_inlet(older)
            elif isinstance(event, events.ConnectionTerminated):
                if connection in inlets:
                    self._close_inlet(connection)
                else:
                    self._reconnect(peer, now)
                return

    def _close_inlet(self, inlet: "_Connection") -> None:
        self._inlets[inlet.peer].remove(inlet)
        self._wakes.pop(inlet, None)


class _Connection:
    def __init__(self, quic: QuicConnection, peer: int, station: Station) -> None:
        self.quic, self.peer = quic, peer
        self.ids = {quic.host_cid}
        self.peer_id = bytes(_ID_BYTES)
        self.unfed: list[memoryview] = []
        self.has_data = False
        self._reader = FrameReader(station, peer)
        self._waiting_bytes = 0

    def read(self, data: bytes) -> list[int]:
        """Returns the messages that the peer has confirmed."""
        self.has_data = True
        receipts, confirmed = self._reader.feed(data)
        if receipts:
            self.quic.send_stream_data(_STREAM, receipts)
        return confirmed

    def transmit(self, now: float) -> list[bytes]:
        # aioquic copies what it is given, so it gets a message a little at a time.
        while self.unfed and self._waiting_bytes < _FED_AHEAD:
            piece = self.unfed.pop(0)
            if len(piece) > _FED_AHEAD:
                self.unfed.insert(0, piece[_FED_AHEAD:])
            self.quic.send_stream_data(_STREAM, bytes(piece[:_FED_AHEAD]))
            self._waiting_bytes += min(len(piece), _FED_AHEAD)
        timer = self.quic.get_timer()
        if timer is not None and timer <= now:
            self.quic.handle_timer(now)
        _cap_backoff(self.quic)
        datagrams = [datagram for datagram, _ in self.quic.datagrams_to_send(now)]
        self._waiting_bytes = max(self._waiting_bytes - sum(map(len, datagrams)), 0)
        if datagrams:
            last = PacketBuffer(data=datagrams[-1])
            self.peer_id = pull_quic_header(last, host_cid_length=_ID_BYTES).destination_cid
        return datagrams


def _cap_backoff(quic: QuicConnection) -> None:
    """Its time-outs double without end, and no option caps them as TCP's are capped."""
    try:
        quic._loss._pto_count = min(quic._loss._pto_count, _MOST_BACKOFFS)
    except AttributeError as error:
        raise InputError(
            f"transport: quic cannot limit the time-outs of aioquic {aioquic.__version__} "
            f"({error}). Use a release that is known to work: pip install aioquic==1.10.0"
        ) from None


@cache
def _identity() -> dict[str, Any]:
    key, name = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=testbed")
    start, end = datetime.datetime(2020, 1, 1), datetime.datetime(2120, 1, 1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, start, end)
    return {"private_key": key, "certificate": certificate.sign(key, None)}
