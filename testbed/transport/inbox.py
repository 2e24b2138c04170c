"""Reads many datagrams in one system call, which the `socket` module cannot."""

import ctypes
import mmap
import socket
import struct
import sys

import numpy as np

_DATAGRAMS_AT_ONCE = 256
_SOCKADDR_BYTES = 16
# The kernel's mmsghdr on 64-bit Linux.
_MESSAGE = np.dtype(
    {
        "names": ["name", "name_bytes", "vector", "vectors", "received"],
        "formats": ["u8", "u4", "u8", "u8", "u4"],
        "offsets": [0, 8, 16, 24, 56],
        "itemsize": 64,
    }
)
_recvmmsg = ctypes.CDLL(None).recvmmsg
_recvmmsg.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_uint, ctypes.c_int, ctypes.c_void_p]


def source_key(address: str, port: int) -> int:
    """How `Inbox.read` names a sender: the start of its sockaddr_in, as one number."""
    start = struct.pack("=H", socket.AF_INET) + port.to_bytes(2) + socket.inet_aton(address)
    return int.from_bytes(start, sys.byteorder)


def _rows_of(table: np.ndarray) -> range:
    """The address of each."""
    return range(table.ctypes.data, table.ctypes.data + table.nbytes, table.strides[0])


class Inbox:
    def __init__(self, longest: int) -> None:
        self._room = mmap.mmap(-1, _DATAGRAMS_AT_ONCE * longest, mmap.MAP_PRIVATE)
        self._starts = range(0, len(self._room), longest)
        self._names = np.zeros((_DATAGRAMS_AT_ONCE, _SOCKADDR_BYTES // 8), np.uint64)
        room = np.frombuffer(self._room, np.uint8).ctypes.data
        self._vectors = np.array([(room + start, longest) for start in self._starts], np.uint64)
        messages = np.zeros(_DATAGRAMS_AT_ONCE, _MESSAGE)
        messages["name"], messages["vector"] = _rows_of(self._names), _rows_of(self._vectors)
        messages["name_bytes"], messages["vectors"] = _SOCKADDR_BYTES, 1
        self._messages, self._sizes = messages.ctypes.data, messages["received"]

    def read(self, udp: socket.socket) -> tuple[list[int], list[bytes]]:
        """The senders and the datagrams that are waiting, if any."""
        got = _recvmmsg(udp.fileno(), self._messages, _DATAGRAMS_AT_ONCE, socket.MSG_DONTWAIT, None)
        count, room = max(got, 0), self._room
        places = zip(self._starts, self._sizes[:count].tolist(), strict=False)
        return self._names[:count, 0].tolist(), [room[at : at + size] for at, size in places]
