"""The one place where datagram transports meet sockets."""

import ctypes
import errno
import math
import mmap
import os
import socket
import struct
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from selectors import EVENT_READ, BaseSelector

import numpy as np

from testbed.core.mmsg import message_tables, row_addresses
from testbed.core.nodes import EVERYONE
from testbed.driver.real.tuning import BATCH_WAIT_A_CLIENT, TIMER_TICK
from testbed.transport.base import DatagramTransport, Network

KERNEL_OVERHEAD = 830
"""About the bytes that a datagram takes in a socket's buffer, besides its own."""
_AT_ONCE = 1024
_SOCKADDR_BYTES = 16
_SO_TIMESTAMPNS = 35
_STAMP_BYTES = 32  # A cmsghdr, then seconds and nanoseconds.
_recvmmsg = ctypes.CDLL(None, use_errno=True).recvmmsg
_recvmmsg.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_uint, ctypes.c_int, ctypes.c_void_p]
_BUFFER_BYTES = 8 << 20  # The kernel grants what net.core.rmem_max allows.
_UDP_SEGMENT = 103
_MAX_SEGMENTS = 64
_MAX_UDP_BYTES = 65507


def source_key(address: str, port: int) -> int:
    """How `BatchReader.read` names a sender: the start of its sockaddr_in, as one number."""
    start = struct.pack("=H", socket.AF_INET) + port.to_bytes(2) + socket.inet_aton(address)
    return int.from_bytes(start, sys.byteorder)


def oldest_stamp(udp: socket.socket) -> float:
    """When the first waiting datagram came, as `time.monotonic`. Infinity if it has no stamp."""
    _, notes, _, _ = udp.recvmsg(0, _STAMP_BYTES, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    for level, kind, stamp in notes:
        if (level, kind) == (socket.SOL_SOCKET, _SO_TIMESTAMPNS):
            seconds, nanoseconds = struct.unpack("qq", stamp)
            return float(seconds - time.time() + nanoseconds / 1e9) + time.monotonic()
    return math.inf


class BatchReader:
    """Reads many datagrams in one call, with their times, which the `socket` module cannot."""

    def __init__(self, udp: socket.socket, longest: int) -> None:
        udp.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        self._descriptor = udp.fileno()
        self.backlog = 0
        """The buffer space of what was read since the socket was last found empty."""
        self.empty_at = time.monotonic()
        """When that was."""
        self._room = mmap.mmap(-1, _AT_ONCE * longest, mmap.MAP_PRIVATE)
        self._starts = range(0, len(self._room), longest)
        self._names = np.zeros((_AT_ONCE, _SOCKADDR_BYTES // 8), np.uint64)
        self._stamps = np.zeros((_AT_ONCE, _STAMP_BYTES // 8), np.int64)
        messages, self._vectors = message_tables(_AT_ONCE, _SOCKADDR_BYTES)
        rows = np.frombuffer(self._room, np.uint8).reshape(_AT_ONCE, longest)
        self._vectors["start"], self._vectors["length"] = row_addresses(rows), longest
        messages["name"] = row_addresses(self._names)
        messages["control"], messages["control_bytes"] = row_addresses(self._stamps), _STAMP_BYTES
        self._messages, self._sizes = messages.ctypes.data, messages["size"]

    def read(self) -> Iterator[tuple[int, list[bytes], float]]:
        """Each source's waiting datagrams, and when the last of them came, as `time.monotonic`."""
        # In this order, a stall between the two dates datagrams late. Early would spoil a baseline.
        wall_clock, now = time.time(), time.monotonic()
        earliest, wall_clock_lead = self.empty_at, wall_clock - now
        count, room, starts = self._receive(), self._room, self._starts
        sources, sizes = self._names[:count, 0].tolist(), self._sizes[:count].tolist()
        self.backlog += sum(sizes) + count * KERNEL_OVERHEAD
        by_source = sorted(range(count), key=sources.__getitem__)
        for source, alike in groupby(by_source, sources.__getitem__):
            places = list(alike)
            datagrams = [room[(at := starts[place]) : at + sizes[place]] for place in places]
            # The stamp is on the wall clock, which may be set at any time.
            *_, seconds, nanoseconds = self._stamps[places[-1]].tolist()
            yield source, datagrams, max(seconds - wall_clock_lead + nanoseconds / 1e9, earliest)
        if count < _AT_ONCE:
            self.backlog, self.empty_at = 0, now

    def _receive(self) -> int:
        count = _recvmmsg(self._descriptor, self._messages, _AT_ONCE, socket.MSG_DONTWAIT, None)
        if count < 0 and (number := ctypes.get_errno()) != errno.EAGAIN:
            raise OSError(number, os.strerror(number))
        return max(int(count), 0)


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

    def pause(self, until: float) -> bool:
        """Lets a few datagrams gather, if some have just come and the transport can wait."""
        if not self._read_count:
            return False
        now = time.monotonic()
        gap = (now - self._paused_at) / self._read_count
        self._read_count, self._paused_at = 0, now
        pause = min(self._transport.read_pause, self._gathered * gap, until - now + TIMER_TICK)
        if pauses := pause > 0 and until > now:
            time.sleep(pause)
        return pauses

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
