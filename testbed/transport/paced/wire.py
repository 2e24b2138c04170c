"""The datagrams: data, a report about it, and a delay probe. Each ends in a CRC-32.

Data with no payload is a probe, which only asks for a report.
"""

import math
import struct
from collections.abc import Iterable, Iterator
from enum import IntEnum
from operator import itemgetter
from typing import NamedTuple, Self

from zlib_ng.zlib_ng import crc32


class Part(IntEnum):
    """Which bytes of a message a flow carries."""

    WHOLE = 0
    SHARED = 1
    REST = 2


# The first byte is a Part and these flags.
PART_BITS = 0x03
TO_EVERYONE = 0x40
IS_REPORT = 0x80
DELAY_PROBE_KIND = 0x20

# kind, messages back to the oldest open one, report interval, report repeats, leader,
# message, size, sequence number, stamp
DATA = struct.Struct("<BBBBhIIII")
HEAD = struct.Struct("<BBBBhII")
"""The start of DATA, which packets that follow each other mostly share."""
_NUMBERED = struct.Struct(f"<{HEAD.size}sII")
_NUMBERING = struct.Struct(f"<{HEAD.size}xII")
_CRC = struct.Struct("<I")
CRC_BYTES = _CRC.size
DATA_OVERHEAD = DATA.size + CRC_BYTES
FAR_BEHIND = 255
UNKNOWN = WAIT = -1
MAX_SHARE = 2**15 - 1
WRAP = 2**32 - 1

DELAY_PROBE = struct.Struct("<BI")  # kind, stamp

_REPORT = struct.Struct("<B??hiIIIIIIIIIIIIi")
REPORT_OVERHEAD = _REPORT.size + CRC_BYTES
_CRC_RESIDUE = 0x2144DF1C

INTERVALS = [min(0.001 * 2 ** (step / 4), 4.0) for step in range(128)]
"""The seconds between reports that each value of the header's field asks for."""
AT_ONCE = 0  # This one also asks for the first of them with no wait.
ASK_FIRST = 0x80  # A flag in that field: many clients will reply, so each must be admitted.

head_of = itemgetter(slice(HEAD.size))
payload_of = itemgetter(slice(DATA.size, -CRC_BYTES))


class Report(NamedTuple):
    """All that a receiver knows. Counts are totals, so any one report makes up for lost ones."""

    kind: int
    done: bool
    has_base_delay: bool  # If not, even the fastest packet so far may have met a full queue.
    share: int  # Slots a second for a start in a full cell, 0 for no limit, or WAIT.
    head_delay: int  # Microseconds that the probe ahead of the flow waited, or UNKNOWN.
    message: int
    serial: int
    stamp: int
    newest: int  # The highest sequence number that came.
    held: int  # Microseconds since it came.
    silent: int
    """Those of them in which surely nothing came. A busy receiver has not read what came later."""
    arrivals: int
    gaps: int  # Runs of missing sequence numbers.
    delay: int  # Microseconds by which the newest packet was slower than the fastest ever.
    shortest: int  # The least such delay since the last report.
    longest: int
    disorder: int  # Microseconds by which packets have been overtaken.
    jitter: int  # Microseconds by which the sender's own reports varied on their way, or UNKNOWN.

    def pack(self, status: bytes) -> bytes:
        return seal(_REPORT.pack(*self) + status)

    @classmethod
    def unpack(cls, datagram: bytes) -> tuple[Self, bytes]:
        """The report, and the protocol's own status that follows it."""
        return cls(*_REPORT.unpack_from(datagram)), datagram[_REPORT.size : -CRC_BYTES]


def seal(content: bytes) -> bytes:
    """UDP's own checksum is too weak: one wrong symbol silently spoils a whole block."""
    return content + _CRC.pack(crc32(content))


def delay_probe(now: float) -> bytes:
    return seal(DELAY_PROBE.pack(DELAY_PROBE_KIND, stamp_of(now)))


def wrap(head: bytes, first: int, stamp: int, payloads: Iterable[bytes]) -> list[bytes]:
    """Data packets with rising sequence numbers."""
    pack, pack_crc = _NUMBERED.pack, _CRC.pack
    return [
        (content := pack(head, sequence & WRAP, stamp) + payload) + pack_crc(crc32(content))
        for sequence, payload in enumerate(payloads, first)
    ]


def interval_code(seconds: float) -> int:
    return min(round(4 * math.log2(max(seconds / INTERVALS[0], 1))), len(INTERVALS) - 1)


def is_sealed(datagram: bytes) -> bool:
    return crc32(datagram) == _CRC_RESIDUE and len(datagram) > CRC_BYTES


def are_sealed_data(datagrams: list[bytes]) -> bool:
    sealed = set(map(crc32, datagrams)) == {_CRC_RESIDUE}
    return sealed and min(map(len, datagrams)) > DATA_OVERHEAD


def numbering_of(data: Iterable[bytes]) -> Iterator[tuple[int, int]]:
    """The sequence number and the stamp of each."""
    return map(_NUMBERING.unpack_from, data)


def stamp_of(now: float) -> int:
    return int(now * 1e6) & WRAP


def ahead(later: int, earlier: int) -> int:
    """The signed difference of two numbers that wrap."""
    return ((later - earlier + 2**31) & WRAP) - 2**31
