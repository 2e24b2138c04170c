"""The packet socket that serves every port, and the memory that the pump shares with the kernel."""

import mmap
import select
import socket
import struct
from typing import Any, NamedTuple

import numpy as np

from testbed.core.mmsg import message_tables
from testbed.core.nodes import SERVER
from testbed.link.model.build import broadcast_numbers
from testbed.link.model.state import EVENT, NO_LINK, State, Table, record, table
from testbed.link.network import NetworkSpec
from testbed.link.userspace.frames import IP

BATCH = 64
NO_ROUTER = -1
_RING_BYTES = 2**25  # 400 ms at 500 Mbit/s, for when the pump is kept from the CPU.
_BLOCK_BYTES = 2**16
_FRAME_HEADROOM = 128

_ETH_P_IP = 0x0800
_SOL_PACKET = 263
_RX_RING, _STATISTICS, _VERSION, _VNET_HDR, _QDISC_BYPASS = 5, 6, 10, 15, 20
_MAP_NORESERVE = 0x4000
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
    ports: Table
    """By interface index: its node's uplink, and the number for that node's broadcasts."""
    downlinks: Table
    """By node: the port of its parent in the overlay, and the first and last link from there."""
    routers: Table
    """For each: its two links, its broadcast number, its parent's port, and if it is up."""
    router_of_link: Table
    """The row in `routers` of the node that a link leads to, or NO_ROUTER."""
    routed: Table
    """The events of the packets that have just reached a router."""
    address_of_link: Table
    packets: Table
    """The frame in each of the model's slots."""
    corrupted: Table
    """Room for damaged copies, since other clients may get the same frame intact."""
    messages: Table
    vectors: Table
    polled: Table
    """The descriptor that interrupts the pump, then the socket."""
    timespec: Table


def open_wire(
    ports: dict[int, int], network: NetworkSpec, state: State
) -> tuple[socket.socket, Wire]:
    frame_bytes = 1 << (network.mtu + _FRAME_HEADROOM - 1).bit_length()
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
        connection.fileno(), ring.reshape(-1, frame_bytes), ports, network, state
    )


def lay_out(
    descriptor: int, ring: Table, ports: dict[int, int], network: NetworkSpec, state: State
) -> Wire:
    topology = network.topology
    senders = np.full(max(ports.values()) + 1, NO_LINK, record(integers="uplink broadcast"))
    downlinks = table(record(integers="port link last_link"), len(topology.parents))
    broadcasts = broadcast_numbers(state, topology)
    for node in topology.nodes:
        senders["broadcast"][ports[node]] = broadcasts.get(node, NO_LINK)
        if node != SERVER:
            parent, above = topology.parents[node], topology.overlay.parents[node]
            senders["uplink"][ports[node]] = topology.link_number(node, parent)
            first = topology.link_number(above, topology.next_hop(above, node))
            downlinks[node] = ports[above], first, topology.link_number(parent, node)
    routers = table(record(integers="uplink downlink broadcast port up"), len(topology.routers))
    for row, node in enumerate(topology.routers):
        links = topology.link_number(node, SERVER), topology.link_number(SERVER, node)
        routers[row] = *links, broadcasts[node], ports[SERVER], True
    rows = {node: row for row, node in enumerate(topology.routers)}
    addresses = b"".join(
        _ADDRESS.pack(socket.AF_PACKET, _ETH_P_IP.to_bytes(2), ports.get(link.destination, 0))
        for link in topology.links
    )
    messages, vectors = message_tables(BATCH, _ADDRESS.size)
    polled = table(_POLL, 2)
    polled["descriptor"], polled["events"] = descriptor, select.POLLIN
    header: Any = {**_RING_HEADER, "itemsize": ring.shape[1]}
    return Wire(
        descriptor=descriptor,
        ring=ring,
        headers=np.frombuffer(ring, np.dtype(header)),
        ports=senders,
        downlinks=downlinks,
        routers=routers,
        router_of_link=np.array([rows.get(link.destination, NO_ROUTER) for link in topology.links]),
        routed=table(EVENT, BATCH),
        address_of_link=np.frombuffer(addresses, np.uint8).reshape(-1, _ADDRESS.size),
        packets=_frames(len(state.slots), network.mtu),
        corrupted=_frames(BATCH, network.mtu),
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
    return table(np.dtype(np.uint8), count * (IP + mtu), _MAP_NORESERVE).reshape(count, -1)
