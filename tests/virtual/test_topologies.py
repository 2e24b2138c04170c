"""Edges and routers on the virtual clock's networks."""

import random

import pytest

from testbed.core.delivery import Send
from testbed.core.events.transport import Arrived
from testbed.core.nodes import SERVER
from testbed.core.topology import Topology
from testbed.driver.virtual.network import open_network
from testbed.link.network import NetworkSpec
from testbed.link.settings import Cell, Link, resolve
from testbed.scenario.transports import ALL_TRANSPORTS
from tests.virtual.test_network import drain

MODEL = random.Random(0).randbytes(100_000)
EDGE, ROUTER = 5, 6
TREE = Topology(5, (SERVER, EDGE, EDGE, ROUTER, ROUTER, SERVER, SERVER), (ROUTER,))


def network(transport, topology=TREE, link=None, backhaul=None, cells=None, seed=1, others=None):
    own, behind = (resolve(Link.model_validate(one or {})) for one in (link, backhaul))
    links = [own] * topology.clients + [behind] * len(topology.edges)
    cells = {parent: Cell(rate=rate) for parent, rate in (cells or {}).items()}
    backhauls = {edge: ALL_TRANSPORTS.choose(name) for edge, name in (others or {}).items()}
    spec = NetworkSpec(topology, links, cells, seed)
    net = open_network(spec, ALL_TRANSPORTS.choose(transport), backhauls)
    net.start_clock()
    return net


def received(net, seconds=20):
    got = drain(net, net.now + seconds)
    assert all(delivery.shared == MODEL for *_, delivery in got)
    return sorted((delivery.sender, node) for _, node, delivery in got)


@pytest.mark.parametrize("transport", ["fountain", "broadcast", "arq", "quic"])
def test_each_hop_has_its_transport_and_a_router_has_none(transport):
    lossy = {"loss": 0.1, "delay": "5ms", "duplicate": 0.02, "corrupt": 0.02}
    net = network(transport, link=lossy, backhaul=lossy, others={EDGE: "fountain-stop"})
    net.send(SERVER, Send(1, [MODEL], {node: [] for node in (0, 3, 4, EDGE)}))
    net.send(EDGE, Send(1, [MODEL], {node: [] for node in (1, 2, SERVER)}))
    net.send(4, Send(1, [MODEL], {SERVER: []}))
    down = [(SERVER, node) for node in (0, 3, 4, EDGE)]
    assert received(net) == [*down, (4, SERVER), (EDGE, SERVER), (EDGE, 1), (EDGE, 2)]
    arrivals = [(e.client, e.direction) for e in net.events if isinstance(e, Arrived)]
    assert sorted(client for client, way in arrivals if way == "uplink") == [4, EDGE]
    copies = net.counters().client_downlinks[ROUTER].air_bytes * 0.88**2 / len(MODEL)
    assert round(copies - 0.3) == (1 if transport == "broadcast" else 2)


@pytest.mark.parametrize("transport", ["ideal", "fountain"])
def test_a_backhaul_is_in_no_cell_and_an_edge_has_its_own(transport):
    topology = Topology(3, (SERVER, 3, 3, SERVER))
    net = network(transport, topology, cells={SERVER: "800kbit", 3: "8Mbit"})
    net.send(SERVER, Send(1, [MODEL], {0: [], 3: []}))
    net.send(3, Send(1, [MODEL], {1: [], 2: []}))
    at = {node: at for at, node, _ in drain(net, 9)}
    assert at[3] < 0.05 and 0.2 <= max(at[1], at[2]) < 0.3 and 1 <= at[0] < 1.3


@pytest.mark.parametrize(
    ("transport", "node", "client"), [("ideal", 0, 0), ("fountain", 0, 0), ("fountain", ROUTER, 3)]
)
def test_nothing_reaches_or_leaves_a_node_until_its_restart(transport, node, client):
    net = network(transport, link={"rate": "1Mbit"})
    net.send(SERVER, Send(1, [MODEL], {client: []}))
    net.send(client, Send(2, [MODEL], {SERVER: []}))
    net.run_until(0.4)
    net.crash(node)
    assert received(net, 5) == []
    net.restart(node)
    assert received(net) == [(SERVER, client)] + [(client, SERVER)] * (node == ROUTER)


@pytest.mark.parametrize("upward", [False, True])
def test_fountain_crosses_two_lossy_hops_near_the_floor(upward):
    hop = {"rate": "20Mbit", "delay": "10ms", "loss": 0.3}
    net = network("fountain", Topology(1, (1, SERVER), (1,)), hop, hop)
    sender, recipient = (0, SERVER) if upward else (SERVER, 0)
    net.send(sender, Send(1, [MODEL * 20], {recipient: []}))
    ((at, _, delivery),) = drain(net, 20)
    floor = 8 * 20 * len(MODEL) * 1500 / 1472 / 0.7**2 / 20e6 + 0.02
    assert delivery.shared == MODEL * 20 and 0.95 * floor < at < 1.2 * floor
