"""How nodes are numbered, named and addressed. Clients count from 0."""

from ipaddress import IPv4Network
from typing import Literal

Direction = Literal["uplink", "downlink"]
DIRECTIONS: tuple[Direction, ...] = ("uplink", "downlink")

SERVER = -1
EVERYONE = -2
"""The destination of a packet that a node sends once to all its children."""
MAX_CLIENTS = 1000
MAX_VIRTUAL_CLIENTS = 30_000  # A packet names its node, or an edge after them, in 15 bits.
IP_UDP_BYTES = 28
"""The IPv4 and UDP headers of a datagram."""
INTERFACE = "radio0"
# Reserved for benchmarks (RFC 2544), so it never shadows a container's ordinary network.
SUBNET = IPv4Network("198.18.0.0/16")
BROADCAST_GROUP = "239.18.0.1"


def address_of(node: int) -> str:
    return str(SUBNET[node + 2])


def name_of(node: int) -> str:
    return "server" if node == SERVER else f"client-{node}"
