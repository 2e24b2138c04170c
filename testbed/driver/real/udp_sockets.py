"""The one place where datagram transports meet sockets."""

import socket
import struct
import time
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import groupby
from selectors import EVENT_READ, BaseSelector

from testbed.core.nodes import EVERYONE
from testbed.driver.real.recvmmsg import KERNEL_OVERHEAD, BatchReader, source_key
from testbed.driver.real.tuning import BATCH_WAIT_A_CLIENT, TIMER_TICK
from testbed.transport.base import DatagramTransport, Network

_BUFFER_BYTES = 8 << 20  # The kernel grants what net.core.rmem_max allows.
_UDP_SEGMENT = 103
_MAX_SEGMENTS = 64
_MAX_UDP_BYTES = 65507


class UdpSockets:
    def __init__(self, transport: DatagramTransport, network: Network, selector: BaseSelector):
        self._transport = transport
        self._selector = selector
        station = transport.station
        transport.max_batch_wait = BATCH_WAIT_A_CLIENT * station.clients
        here = network.addresses[station.node]
        self._targets = {peer: (network.addresses[peer], network.port) for peer in station.peers}
        self._peers = {source_key(*target): peer for peer, target in self._targets.items()}
        self._targets[EVERYONE] = (network.group, network.port)
        self._read_count, self._paused_at = 0, 0.0
        self._socket = self._listen(here, network.port)
        self._granted = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
        self._gathered = self._granted / 4 / (station.max_datagram + KERNEL_OVERHEAD)
        if transport.multicast and station.parent is None:
            self._socket.setsockopt(socket.SOL_IP, socket.IP_MULTICAST_IF, socket.inet_aton(here))
        elif transport.multicast:
            membership = socket.inet_aton(network.group) + socket.inet_aton(here)
            listener = self._listen(network.group, network.port)
            listener.setsockopt(socket.SOL_IP, socket.IP_ADD_MEMBERSHIP, membership)

    def note_selection(self) -> None:
        """The selector has just returned, so what this turn does not read comes later."""
        self._transport.read_until = time.monotonic()

    def transmit(self, now: float) -> set[int]:
        """Sends what is due, and returns the destinations."""
        destinations = set()
        for destination, datagrams in self._transport.transmit(now):
            destinations.add(destination)
            for size, alike in groupby(datagrams, len):
                self._write(list(alike), size, self._targets[destination])
        return destinations

    def pause(self, until: float) -> None:
        """Lets a few datagrams gather, if some have just come and the transport can wait."""
        if not self._read_count:
            return
        now = time.monotonic()
        gap = (now - self._paused_at) / self._read_count
        self._read_count, self._paused_at = 0, now
        pause = min(self._transport.read_pause, self._gathered * gap, until - now + TIMER_TICK)
        if pause > 0 and until > now:
            time.sleep(pause)

    def _listen(self, address: str, port: int) -> socket.socket:
        udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        udp.bind((address, port))
        reader = BatchReader(udp, self._transport.station.max_datagram)
        self._selector.register(udp, EVENT_READ, partial(self._read, reader))
        return udp

    def _read(self, reader: BatchReader, _: float) -> Iterable[int]:
        senders = set()
        for source, datagrams, came in reader.read():
            # A wait for the CPU is no delay of the link's. It counts only when datagrams pile up,
            # since their senders must then slow down.
            now = time.monotonic()
            dated = now if reader.backlog > self._granted / 2 else min(came, now)
            self._read_count += len(datagrams)
            peer = self._peers.get(source)
            if peer is None:
                self._transport.station.drop("foreign", len(datagrams))
            else:
                senders.add(peer)
                self._transport.receive_all(datagrams, peer, now, dated)
        self._transport.read_until = min(self._transport.read_until, reader.empty_at)
        return senders

    def _write(self, datagrams: Sequence[bytes], size: int, target: tuple[str, int]) -> None:
        """The kernel cuts one write into datagrams of equal size, at a third of the cost."""
        step = min(_MAX_SEGMENTS, _MAX_UDP_BYTES // size) if size else 1
        cut = [(socket.SOL_UDP, _UDP_SEGMENT, struct.pack("H", size))]
        for start in range(0, len(datagrams), step):
            self._socket.sendmsg(datagrams[start : start + step], cut, 0, target)
