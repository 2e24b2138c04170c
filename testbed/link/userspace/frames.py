"""A frame as the packet socket gives and takes it: virtio header, Ethernet header, IP packet."""

from testbed.core.compiler import jitable
from testbed.link.model.state import Table

ETHERNET = 10
IP = ETHERNET + 14
_NEEDS_CHECKSUM = 1


@jitable
def is_igmp(frame: Table, start: int) -> bool:
    return bool(frame[start + IP + 9] == 2)


@jitable
def is_for_everyone(frame: Table, start: int) -> bool:
    return bool(frame[start + ETHERNET] & 1)


@jitable
def next_hop(frame: Table, start: int) -> int:
    """The inverse of `wiring.hardware_address_of`, for the frame's destination."""
    return int(frame[start + ETHERNET + 4]) * 256 + int(frame[start + ETHERNET + 5]) - 2


@jitable
def corrupt(frame: Table, size: int, bit: int) -> None:
    """Flips a bit of the IP packet. With its checksum left to offload, nobody would notice."""
    if frame[0] & _NEEDS_CHECKSUM:
        start = ETHERNET + int(frame[6]) + int(frame[7]) * 256
        field = start + int(frame[8]) + int(frame[9]) * 256
        total = 0
        for place in range(start, IP + size):
            total += int(frame[place]) * (1 if (place - start) & 1 else 256)
        checksum = 0xFFFF - total % 0xFFFF
        frame[field], frame[field + 1] = checksum >> 8, checksum & 0xFF
    frame[0] = 0
    frame[IP + (bit >> 3)] ^= 1 << (bit & 7)
