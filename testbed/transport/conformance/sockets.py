"""What every transport must do behind a real modem, on real sockets."""

import random
import socket
import time
from collections.abc import Iterator
from typing import Any, ClassVar

import pytest

from testbed.core.delivery import Send
from testbed.core.events.transport import Arrived, SendEnded
from testbed.core.nodes import SERVER
from testbed.transport.base import NEVER
from testbed.transport.conformance.loopback import LoopbackNetwork

_PATIENCE = 120.0  # Only a broken transport takes this long.


def bytes_of(size: int, seed: int = 0) -> bytes:
    return random.Random(seed).randbytes(size)


def _exchange(net: LoopbackNetwork, message: int, size: int, clients: list[int]) -> None:
    """A request to the clients, and a reply from each."""
    shared = bytes_of(size, message)
    own = {client: bytes_of(size % 1000 * client, client) for client in clients}
    net.ports[SERVER].send(Send(message, [shared], {c: [own[c]] for c in clients}))
    for client in clients:
        request = net.ports[client].receive(_PATIENCE)
        assert request and (request.message, request.sender) == (message, SERVER)
        assert (bytes(request.shared), bytes(request.own)) == (shared, own[client])
        net.ports[client].send(Send(message, [own[client]], {SERVER: [shared]}))
    replies = {}
    for _ in clients:
        reply = net.ports[SERVER].receive(_PATIENCE)
        assert reply and reply.message == message
        replies[reply.sender] = bytes(reply.own), bytes(reply.shared)
    assert replies == {client: (shared, own[client]) for client in clients}


def _next_send_ended(net: LoopbackNetwork, node: int) -> SendEnded:
    while not isinstance(event := net.controls[node].receive(), SendEnded):
        pass
    return event


class SocketSuite:
    transport: ClassVar[Any]

    @pytest.fixture
    def net(self) -> Iterator[LoopbackNetwork]:
        with LoopbackNetwork(self.transport, clients=2) as net:
            yield net

    def test_messages_of_any_size_arrive_exactly(self, net: LoopbackNetwork) -> None:
        for message, size in enumerate([0, 1, 1500, 100_000]):
            _exchange(net, message, size, [0, 1])
        _exchange(net, 4, 5 << 20, [1])
        assert net.ports[0].receive(0) is None

    def test_both_ends_report_a_transfer(self, net: LoopbackNetwork) -> None:
        net.ports[SERVER].send(Send(7, [b"model"], {1: []}))
        arrived, ended = net.controls[1].expect(Arrived), _next_send_ended(net, SERVER)
        assert (arrived.message, arrived.client, arrived.direction) == (7, 1, "downlink")
        assert (ended.message, ended.client, ended.outcome) == (7, 1, "delivered")

    def test_a_deadline_ends_a_send_and_the_peer_can_come_back(self, net: LoopbackNetwork) -> None:
        _exchange(net, 1, 50_000, [0, 1])
        net.stop(0)
        net.ports[SERVER].send(Send(2, [bytes_of(50_000)], {0: []}, ttl=0.1))
        while (ended := _next_send_ended(net, SERVER)).message != 2:
            pass
        assert ended.outcome == "timeout"
        net.start(0)
        _exchange(net, 3, 50_000, [0, 1])

    def test_a_peer_that_restarts_unnoticed_gets_the_next_message(
        self, net: LoopbackNetwork
    ) -> None:
        _exchange(net, 1, 50_000, [0])
        _next_send_ended(net, SERVER)
        net.stop(0)
        net.start(0)
        _exchange(net, 2, 50_000, [0, 1])

    @pytest.mark.parametrize("node", [SERVER, 0])
    def test_a_restarted_node_may_number_its_messages_afresh(
        self, net: LoopbackNetwork, node: int
    ) -> None:
        peer = 0 if node == SERVER else SERVER
        for content in (b"before", b"after"):
            net.ports[node].send(Send(1, [content], {peer: []}))
            delivery = net.ports[peer].receive(_PATIENCE)
            assert delivery and (delivery.message, bytes(delivery.shared)) == (1, content)
            assert _next_send_ended(net, node).outcome == "delivered"
            net.stop(node)
            net.start(node)

    def test_a_stranger_is_ignored(self, net: LoopbackNetwork) -> None:
        target = (net.network.addresses[0], net.network.port)
        for kind in (socket.SOCK_DGRAM, socket.SOCK_STREAM):
            with socket.socket(socket.AF_INET, kind) as stranger:
                if stranger.connect_ex(target) == 0 and kind == socket.SOCK_DGRAM:
                    stranger.send(bytes_of(100))
        _exchange(net, 1, 1000, [0])
        assert net.transports[0].station.drops["foreign"] == 1

    def test_an_idle_modem_sleeps(self, net: LoopbackNetwork) -> None:
        _exchange(net, 1, 50_000, [0, 1])
        deadline = time.monotonic() + _PATIENCE
        while any(not _is_asleep(transport) for transport in net.transports.values()):
            assert time.monotonic() < deadline
            time.sleep(0.01)


def _is_asleep(transport: Any) -> bool:
    try:
        return bool(transport.wake_at() == NEVER)
    except RuntimeError:  # Its own thread changed a table while we looked.
        return False
