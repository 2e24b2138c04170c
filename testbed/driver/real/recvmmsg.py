"""Reads many datagrams in one system call, with their times, which the `socket` module cannot."""

import ctypes
import errno
import math
import mmap
import os
import socket
import struct
import sys
import time
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from testbed.core.mmsg import message_tables, row_addresses

KERNEL_OVERHEAD = 830
"""About the bytes that a datagram takes in a socket's buffer, besides its own."""
_AT_ONCE = 1024
_SOCKADDR_BYTES = 16
_SO_TIMESTAMPNS = 35
_STAMP_BYTES = 32  # A cmsghdr, then seconds and nanoseconds.
_recvmmsg = ctypes.CDLL(None, use_errno=True).recvmmsg
_recvmmsg.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_uint, ctypes.c_int, ctypes.c_void_p]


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
