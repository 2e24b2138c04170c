"""A packet socket that shows when packets passed the air's devices, by the kernel's clock.

The kernel fills a ring and then stops, until the ring is handed back. So a window is a stretch of
time with no packet missing, and the reader decides how much work it takes on.
"""

import mmap
import socket
import struct
from collections.abc import Collection, Iterable

import numpy as np

Passage = tuple[int, float, int, bytes]
"""A device, a reading of `time.time()`, an IP packet's size, and the first bytes that mark it."""

_ETH_P_ALL = 3
_SOL_PACKET, _RX_RING, _VERSION, _TPACKET_V2 = 263, 5, 10, 1
_FRAMES, _BLOCK_BYTES = 2**16, 2**16
# The kernel's tpacket2_hdr and sockaddr_ll, and as much of the packet as fits behind them.
_FRAME = np.dtype(
    {
        "names": ["status", "size", "seconds", "nanoseconds", "device", "kind", "head"],
        "formats": ["u4", "u4", "u4", "u4", "i4", "u1", "V48"],
        "offsets": [0, 4, 16, 20, 36, 42, 80],
    }
)


class Tap:
    """Sees packets come in at `entrances`, and leave the disciplines of `exits`."""

    def __init__(self, entrances: Collection[int], exits: Collection[int]) -> None:
        self._entrances, self._exits = list(entrances), list(exits)
        size = _FRAMES * _FRAME.itemsize
        shape = struct.pack("4I", _BLOCK_BYTES, size // _BLOCK_BYTES, _FRAME.itemsize, _FRAMES)
        self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(_ETH_P_ALL))
        self._socket.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V2)
        self._socket.setsockopt(_SOL_PACKET, _RX_RING, shape)
        self._ring = np.frombuffer(mmap.mmap(self._socket.fileno(), size), _FRAME)

    def is_full(self) -> bool:
        return bool(self._ring["status"][-1])

    def window(self) -> Iterable[Passage]:
        """What the ring holds, in order of time."""
        ring = self._ring
        outgoing = ring["kind"] == socket.PACKET_OUTGOING
        watched = np.where(
            outgoing, np.isin(ring["device"], self._exits), np.isin(ring["device"], self._entrances)
        )
        frames = ring[watched & (ring["status"] != 0)]
        frames = frames[np.lexsort((frames["nanoseconds"], frames["seconds"]))]
        times = frames["seconds"] + frames["nanoseconds"] / 1e9
        columns = frames["device"], times, frames["size"], frames["head"]
        return zip(*(column.tolist() for column in columns), strict=True)

    def restart(self) -> None:
        """Hands back a full ring. The kernel waits at its first frame, so that goes last."""
        self._ring.view(np.uint8)[self._ring["status"].itemsize :] = 0
        self._ring["status"][0] = 0
