"""Where a modem's time goes."""

import fcntl
import math
import socket
import struct
import sys
import termios
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from testbed.core.cpu import waited_for_cpu
from testbed.driver.real.udp_sockets import oldest_stamp

_IDLE_AFTER = 0.1  # Seconds without a packet, with nothing to send.
SHORTEST_STALL = 0.25
"""Seconds. A healthy machine may take a CPU away for less, and no account shows it."""
_READ_WAITS_EVERY = 0.05
_SINCE_LAST_DATA = struct.Struct("=52xI")  # tcpi_last_data_recv, in milliseconds.


class Usage:
    def __init__(self) -> None:
        self.active_seconds = 0.0
        self.cpu_seconds = 0.0
        self.stalled_seconds = 0.0
        self._unclaimed: defaultdict[int, float] = defaultdict(float)
        self._cpu = time.thread_time()
        self._wall = self._waited_read_at = time.monotonic()
        self._waited = self._waited_at_start = waited_for_cpu()

    def charge(self, peers: Collection[int], sending: bool, idle: float) -> None:
        """Splits the CPU time since the last call evenly between the peers that it went to.

        For `idle` seconds of that time, nothing was due.
        """
        cpu, wall = time.thread_time(), time.monotonic()
        used, passed = cpu - self._cpu, wall - self._wall
        self._cpu, self._wall = cpu, wall
        self.cpu_seconds += used
        self.active_seconds += passed if sending or passed < _IDLE_AFTER else used
        for peer in peers:
            self._unclaimed[peer] += used / len(peers)
        if wall > self._waited_read_at + _READ_WAITS_EVERY:
            waited = waited_for_cpu()
            stalled = passed - idle - used - (waited - self._waited)
            self._waited, self._waited_read_at = waited, wall
            if stalled > SHORTEST_STALL:
                self.stalled_seconds += stalled

    def claim(self, peer: int) -> float:
        """The CPU seconds spent on a peer since its last transfer ended."""
        return self._unclaimed.pop(peer, 0.0)

    def starved_seconds(self) -> float:
        return min(waited_for_cpu() - self._waited_at_start, self.active_seconds)


def unread_since(source: object) -> float:
    """A time since which a network socket has surely held unread data, or infinity."""
    if isinstance(source, socket.socket):
        with suppress(OSError):
            if source.type == socket.SOCK_DGRAM:
                return oldest_stamp(source)
            if _unread_bytes(source):
                info = source.getsockopt(socket.SOL_TCP, socket.TCP_INFO, _SINCE_LAST_DATA.size)
                return time.monotonic() - int(_SINCE_LAST_DATA.unpack(info)[0]) / 1000
    return math.inf


def _unread_bytes(stream: socket.socket) -> int:
    return int.from_bytes(fcntl.ioctl(stream, termios.FIONREAD, bytes(4)), sys.byteorder)
