"""How fast a link this machine can hold."""

import os
import socket
import time
from contextlib import suppress
from pathlib import Path

from testbed.core.nodes import IP_UDP_BYTES, address_of
from testbed.link import wiring
from testbed.link.network import NetworkSpec
from testbed.link.userspace.emulator import Userspace

_CPU_SECONDS = 0.3
_PACKETS_A_TURN = 32


def measure() -> float:
    """Bits a second of full-size packets that one core can send, emulate and receive.

    Call it in a network namespace that is made for it. It goes by CPU time, so other work on the
    machine hardly changes the answer.
    """
    network = NetworkSpec.star({"rate": "1000Gbit"})
    with wiring.own_nodes(network.topology) as namespaces:
        emulator = Userspace(network, wiring.connect(network.topology, namespaces, network.mtu))
        ends = []
        for node, namespace in zip(network.topology.nodes, namespaces, strict=True):
            with wiring.visiting(namespace):
                wiring.configure_node(node, network.topology)
                ends.append(socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK))
    with ends[0] as sender, ends[1] as receiver, Path(os.devnull).open() as always_readable:
        receiver.bind((address_of(0), 0))
        sender.connect(receiver.getsockname())
        datagram, received = bytearray(network.mtu - IP_UDP_BYTES), 0
        began = time.thread_time()
        while (spent := time.thread_time() - began) < _CPU_SECONDS:
            for _ in range(_PACKETS_A_TURN):
                sender.send(datagram)
            emulator.run_until_readable(always_readable.fileno())
            with suppress(BlockingIOError):
                while receiver.recv_into(datagram):
                    received += 1
    return received * network.mtu * 8 / spent
