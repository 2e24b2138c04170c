"""The packet socket that serves every port, and the memory that the pump shares with the kernel."""

import mmap
import select
import socket
import struct
from typing import Any, NamedTuple

import numpy as np

from testbed.core.mmsg import message_tables
from testbed.link.model.state import UP, Table, table
from testbed.link.userspace.frames import IP

BATCH = 64
FROM_SERVER, STRAY = -2, -3  # In place of a lane.
_RING_BYTES = 2**25  # 400 ms at 500 Mbit/s, for when the pump is kept from the CPU.
_BLOCK_BYTES = 2**16
_FRAME_HEADROOM = 128

_ETH_P_IP = 0x0800
_SOL_PACKET = 263
_RX_RING, _STATISTICS, _VERSION, _VNET_HDR, _QDISC_BYPASS = 5, 6, 10, 15, 20
_TPACKET_V2 = 1  # Version 3 holds packets back for up to a millisecond.

# The kernel's tpacket2_hdr with the start of its sockaddr_ll, and its pollfd.
_RING_HEADER = {
    "names": ["length", "captured", "mac", "seconds", "nanoseconds", "port"],
    "formats": ["u4", "u4", "u2", "u4", "u4", "i4"],
    "offsets": [4, 8, 12, 16, 20, 36],
}
_POLL = np.dtype((np.record, [("descriptor", "i4"), ("events", "i2"), ("ready", "i2")]))
_ADDRESS = struct.Struct("=H2si12x")


class Wire(NamedTuple):
    descriptor: int
    ring: Table
    """A row of bytes for each frame that the kernel can hand over."""
    headers: Table
    """The same rows, as their headers."""
    lane_of_port: Table
    address_of_lane: Table
    packets: Table
    """The frame in each of the model's slots."""
    corrupted: Table
    """Room for damaged copies, since other clients may get the same frame intact."""
    messages: Table
    vectors: Table
    polled: Table
    """The descriptor that interrupts the pump, then the socket."""
    timespec: Table


def open_wire(ports: list[int], mtu: int, slots: int) -> tuple[socket.socket, Wire]:
    frame_bytes = 1 << (mtu + _FRAME_HEADROOM - 1).bit_length()
    ring_shape = (
        _BLOCK_BYTES,
        _RING_BYTES // _BLOCK_BYTES,
        frame_bytes,
        _RING_BYTES // frame_bytes,
    )
    # Unbound, it takes the incoming IPv4 of every port.
    connection = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(_ETH_P_IP))
    connection.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V2)
    connection.setsockopt(_SOL_PACKET, _VNET_HDR, 1)  # Keeps checksum offload.
    connection.setsockopt(_SOL_PACKET, _QDISC_BYPASS, 1)
    connection.setsockopt(_SOL_PACKET, _RX_RING, struct.pack("4I", *ring_shape))
    ring = np.frombuffer(mmap.mmap(connection.fileno(), _RING_BYTES), np.uint8)
    return connection, lay_out(
        connection.fileno(), ring.reshape(-1, frame_bytes), ports, mtu, slots
    )


def lay_out(descriptor: int, ring: Table, ports: list[int], mtu: int, slots: int) -> Wire:
    server, *clients = ports
    lane_of_port = np.full(max(ports) + 1, STRAY)
    lane_of_port[clients] = 2 * np.arange(len(clients)) + UP
    lane_of_port[server] = FROM_SERVER
    addresses = b"".join(
        _ADDRESS.pack(socket.AF_PACKET, _ETH_P_IP.to_bytes(2), port)
        for client in clients
        for port in (server, client)
    )
    messages, vectors = message_tables(BATCH, _ADDRESS.size)
    polled = table(_POLL, 2)
    polled["descriptor"], polled["events"] = descriptor, select.POLLIN
    header: Any = {**_RING_HEADER, "itemsize": ring.shape[1]}
    return Wire(
        descriptor=descriptor,
        ring=ring,
        headers=np.frombuffer(ring, np.dtype(header)),
        lane_of_port=lane_of_port,
        address_of_lane=np.frombuffer(addresses, np.uint8).reshape(-1, _ADDRESS.size),
        packets=_frames(slots, mtu),
        corrupted=_frames(BATCH, mtu),
        messages=messages,
        vectors=vectors,
        polled=polled,
        timespec=np.zeros(2, np.int64),
    )


def ring_drops(connection: socket.socket) -> int:
    """Frames that found the ring full since the last call."""
    _, drops = struct.unpack("2I", connection.getsockopt(_SOL_PACKET, _STATISTICS, 8))
    return int(drops)


def _frames(count: int, mtu: int) -> Table:
    return table(np.dtype(np.uint8), count * (IP + mtu)).reshape(count, -1)
