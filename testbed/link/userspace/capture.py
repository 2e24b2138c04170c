"""A pcapng file for each node's link to its parent, with every packet that was offered to it."""

import struct
import time
from pathlib import Path

from testbed.core.nodes import DIRECTIONS
from testbed.core.topology import Topology
from testbed.link.model.state import CORRUPTED, LOST, OVERFLOWED, PASSED, State, Table
from testbed.link.userspace.frames import ETHERNET, IP

_SECTION, _INTERFACE, _PACKET = 0x0A0D0D0A, 1, 6
_COMMENT_OPTION, _NAME_OPTION = 1, 2
_LINKTYPE_ETHERNET = 1
_PACKET_HEADER = struct.Struct("<5I")  # Interface, microseconds (high, low), kept and true length.


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)


def _option(code: int, text: str) -> bytes:
    """The only option of a block, and the end of its options."""
    return struct.pack("<2H", code, len(text)) + _padded(text.encode()) + bytes(4)


def _block(kind: int, body: bytes) -> bytes:
    length = (len(body) + 12).to_bytes(4, "little")
    return b"".join((kind.to_bytes(4, "little"), length, body, length))


_REMARKS = {
    PASSED: b"",
    LOST: _option(_COMMENT_OPTION, "dropped"),
    OVERFLOWED: _option(_COMMENT_OPTION, "overflowed"),
    CORRUPTED: _option(_COMMENT_OPTION, "corrupted"),
}
_OPENING = _block(_SECTION, struct.pack("<I2Hq", 0x1A2B3C4D, 1, 0, -1)) + b"".join(
    _block(_INTERFACE, struct.pack("<2HI", _LINKTYPE_ETHERNET, 0, 0) + _option(_NAME_OPTION, name))
    for name in DIRECTIONS
)


class Capture:
    def __init__(self, folder: Path, topology: Topology) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._links = topology.links
        names = map(topology.name_of, range(len(topology.parents)))
        self._files = [(folder / f"{name}.pcap").open("wb") for name in names]
        self._wall_clock_lead = time.time() - time.monotonic()
        for file in self._files:
            file.write(_OPENING)

    def write(self, state: State, packets: Table) -> None:
        """Writes the packets that the model's journal names."""
        entries = state.journal[: state.totals["entries"][0]]
        slots = state.slots[entries["slot"]]
        stamps = ((slots["offered_at"] + self._wall_clock_lead) * 1e6).astype("i8")
        for (slot, number, outcome), size, stamp in zip(
            entries.tolist(), slots["size"].tolist(), stamps.tolist(), strict=True
        ):
            frame = packets[slot, ETHERNET : IP + size].tobytes()
            link = self._links[number]
            interface = DIRECTIONS.index(link.direction)
            header = _PACKET_HEADER.pack(interface, *divmod(stamp, 2**32), len(frame), len(frame))
            block = _block(_PACKET, header + _padded(frame) + _REMARKS[outcome])
            self._files[link.node].write(block)

    def flush(self) -> None:
        """After this the files end on a whole packet."""
        for file in self._files:
            file.flush()
