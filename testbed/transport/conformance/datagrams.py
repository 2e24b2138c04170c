"""What a datagram transport must do on a bad link, in virtual time."""

import random
import tracemalloc
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from testbed.core.nodes import SERVER
from testbed.transport.conformance.sockets import SocketSuite, bytes_of
from testbed.transport.conformance.virtual import VirtualNetwork
from testbed.transport.registry import TRANSPORTS

_LINK = {"rate": "20Mbit", "delay": "10ms"}
_PATIENCE = 600.0


class Fuzzer:
    """Cuts datagrams short, flips their bits, replays old ones, and makes some up."""

    def __init__(self, chance: float, seed: int) -> None:
        self._chance, self._random = chance, random.Random(seed)

    def __call__(self, datagram: bytes, earlier: list[bytes]) -> Iterable[bytes]:
        draw = self._random
        if draw.random() >= self._chance:
            return [datagram]
        flipped = bytearray(datagram)
        flipped[draw.randrange(len(datagram))] ^= 1 << draw.randrange(8)
        damaged = [bytes(flipped), datagram[: draw.randrange(len(datagram))], draw.choice(earlier)]
        made_up = [b"", draw.randbytes(3), draw.randbytes(len(datagram))]
        return [draw.choice(damaged), draw.choice(made_up)]


class DatagramSuite(SocketSuite):
    bearable_loss: ClassVar[float] = 0.3
    """The loss, both ways, at which messages must still arrive."""

    def exchange(self, net: VirtualNetwork, message: int, size: int, clients: list[int]) -> None:
        """A request to the clients, and a reply from each."""
        shared = bytes_of(size, message)
        own = {client: bytes_of(size % 100 * client, client) for client in clients}
        net.send(SERVER, message, shared, own)
        assert net.settle(_PATIENCE)
        self.check(net, SERVER, message, shared, own)
        for client in clients:
            net.send(client, message, shared, {SERVER: own[client]})
        assert net.settle(_PATIENCE)
        for client in clients:
            self.check(net, client, message, shared, {SERVER: own[client]})

    def check(
        self, net: VirtualNetwork, node: int, message: int, shared: bytes, own: Mapping[int, bytes]
    ) -> None:
        for peer in own:
            _, got = net.arrivals[node, peer, message]
            assert (len(got.shared), bytes(got.own)) == (len(shared), own[peer])
            assert got.arrived is None or not net.nodes[node].reliable
            for start, stop in [(0, len(shared))] if got.arrived is None else got.arrived:
                assert bytes(got.shared[start:stop]) == shared[start:stop]

    @settings(
        max_examples=25,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(
        sizes=st.lists(st.integers(0, 30_000), min_size=1, max_size=3),
        link=st.fixed_dictionaries(
            {
                "loss": st.sampled_from([0, 0.1, 0.5, 0.9, 1]),
                "duplicate": st.sampled_from([0, 0.3]),
                "reorder": st.sampled_from([0, 0.3]),
                "jitter": st.sampled_from(["1ms", "8ms"]),
            }
        ),
        damage=st.sampled_from([0, 0.05, 0.4]),
        seed=st.integers(0, 1000),
    )
    def test_a_message_arrives_whole_or_stays_unconfirmed(
        self, sizes: list[int], link: dict[str, Any], damage: float, seed: int
    ) -> None:
        net = VirtualNetwork(
            self.transport, _LINK | link, 2, seed=seed, tamper=Fuzzer(damage, seed)
        )
        sends = [
            (node, message, bytes_of(size, message), dict.fromkeys(peers, bytes_of(size % 50)))
            for message, size in enumerate(sizes)
            for node, peers in ((SERVER, [0, 1]), (0, [SERVER]))
        ]
        for send in sends:
            net.send(*send)
        settled = net.settle(20)
        assert settled or link["loss"] + damage > 0.15
        assert net.confirmed <= net.arrivals.keys()
        for node, message, shared, own in sends:
            arrived = {peer: own[peer] for peer in own if (node, peer, message) in net.arrivals}
            self.check(net, node, message, shared, arrived)

    def test_sizes_around_one_packet(self) -> None:
        net = VirtualNetwork(self.transport, _LINK | {"loss": 0.1})
        for message, size in enumerate([0, 1, 2, *range(1400, 1476)]):
            self.exchange(net, message, size, [0])

    def test_the_smallest_and_the_largest_mtu(self) -> None:
        for mtu in (TRANSPORTS.choose(self.transport).plugin.min_mtu, 9000):
            net = VirtualNetwork(self.transport, _LINK | {"mtu": mtu, "loss": 0.05}, 2)
            self.exchange(net, 1, 200_000, [0, 1])

    def test_messages_get_through_loss_and_then_all_falls_silent(self) -> None:
        net = VirtualNetwork(self.transport, _LINK | {"loss": self.bearable_loss}, 3)
        self.exchange(net, 1, 40_000, [0, 2])
        net.run(_PATIENCE)
        assert net.is_idle()
        assert (SERVER, 1, 1) not in net.arrivals

    def test_many_messages_at_once(self) -> None:
        net = VirtualNetwork(self.transport, _LINK | {"loss": 0.05}, 2)
        for message in range(150):
            net.send(SERVER, message, bytes_of(2000, message), {0: b"", 1: b"own"})
        assert net.settle(_PATIENCE)
        for message in range(150):
            self.check(net, SERVER, message, bytes_of(2000, message), {0: b"", 1: b"own"})

    def test_a_slow_link_is_not_a_dead_peer(self) -> None:
        net = VirtualNetwork(self.transport, {"rate": "64kbit", "delay": "300ms"})
        self.exchange(net, 1, 300_000, [0])

    @pytest.mark.parametrize("outage", [10, 90])
    def test_a_client_that_was_cut_off_for_two_rounds_rejoins(self, outage: int) -> None:
        schedule = [{"at": "5s", "loss": 1}, {"at": f"{5 + outage}s", "loss": 0}]
        net = VirtualNetwork(self.transport, [_LINK | {"schedule": schedule}, _LINK], 2)
        self.exchange(net, 1, 50_000, [0, 1])
        net.run(5 - net.now)
        for message in (2, 3):
            net.send(SERVER, message, bytes_of(50_000), {0: b"", 1: b""})
            net.run(outage / 2)
            assert {key[1] for key in net.confirmed if key[::2] == (SERVER, message)} == {1}
            net.cancel(SERVER, message)
        self.exchange(net, 4, 50_000, [0, 1])
        assert net.now < 5 + outage + 3

    def test_a_transfer_outlives_an_outage(self) -> None:
        schedule = [{"at": "100ms", "loss": 1}, {"at": "10s", "loss": 0}]
        net = VirtualNetwork(self.transport, _LINK | {"schedule": schedule})
        self.exchange(net, 1, 500_000, [0])

    def test_a_peer_that_restarts_amid_a_transfer_is_served_again(self) -> None:
        net = VirtualNetwork(self.transport, _LINK, 2)
        self.exchange(net, 1, 50_000, [0, 1])
        net.send(SERVER, 2, bytes_of(500_000), {0: b"", 1: b""})
        net.send(0, 2, bytes_of(500_000), {SERVER: b""})
        net.run(0.1)
        net.restart(0)
        net.settle(5)
        assert net.confirmed <= net.arrivals.keys()
        net.cancel(SERVER, 2)
        self.exchange(net, 3, 50_000, [0, 1])

    @pytest.mark.parametrize("node", [SERVER, 0])
    @pytest.mark.parametrize("replay", [False, True])
    def test_a_restarted_nodes_message_1_is_no_repeat(self, node: int, replay: bool) -> None:
        draw, restarted = random.Random(0), False
        old: dict[int, list[bytes]] = {}  # What came each way before the restart.

        def tamper(datagram: bytes, earlier: list[bytes]) -> list[bytes]:
            if not (restarted and replay):
                return [datagram]
            return [draw.choice(old.setdefault(id(earlier), earlier[:-1])), datagram]

        net = VirtualNetwork(self.transport, _LINK, 2, tamper=tamper)
        self.exchange(net, 1, 50_000, [0, 1])
        restarted = True
        net.restart(node)
        net.arrivals.clear()
        peers = [0, 1] if node == SERVER else [SERVER]
        for sender, recipients in [(node, peers), *([(0, [SERVER])] if node == SERVER else [])]:
            shared, own = bytes_of(50_000, 7), dict.fromkeys(recipients, b"new")
            net.send(sender, 1, shared, own)
            assert net.settle(5)
            self.check(net, sender, 1, shared, own)

    def test_a_time_to_live_runs_through_transfers_and_outages(self) -> None:
        schedule = [{"at": "20s", "loss": 1}, {"at": "25s", "loss": 0}]
        net = VirtualNetwork(self.transport, _LINK | {"rate": "1Mbit", "schedule": schedule})
        for message, start, ttl in [(1, 0, 15), (2, 20.5, 30)]:
            net.run(start - net.now)
            net.send(SERVER, message, bytes_of(100_000), {0: b""}, ttl)
            assert net.settle(_PATIENCE)
            assert 0 < net.arrivals[SERVER, 0, message][1].deadline - (start + ttl) < 0.2

    def test_a_send_is_given_up_when_its_time_to_live_ends(self) -> None:
        net = VirtualNetwork(self.transport, _LINK | {"loss": 1})
        net.send(SERVER, 1, b"late", {0: b""}, ttl=3)
        assert net.settle(_PATIENCE) and not net.confirmed
        assert net.now == pytest.approx(3, abs=0.002)

    def test_a_first_datagram_does_not_allocate_the_whole_message(self) -> None:
        net = VirtualNetwork(self.transport, _LINK)
        net.send(SERVER, 1, memoryview(bytes(1 << 30)), {0: b""})
        tracemalloc.start()
        try:
            net.run(0.1)
            assert tracemalloc.get_traced_memory()[1] < 50 << 20
        finally:
            tracemalloc.stop()
        assert net.air.counters().downlink.packets > 0
