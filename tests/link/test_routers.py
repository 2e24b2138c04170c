"""Routers on real sockets."""

import shutil

from benchmarks.links import tools
from benchmarks.links.rig import rig
from testbed.core.events.link import SetRouter
from testbed.core.nodes import BROADCAST_GROUP, SERVER
from testbed.core.topology import Topology
from testbed.link.netem.abilities import unsupported
from testbed.link.network import NetworkSpec
from tests.support import require

ROUTER = 3
TREE = Topology(3, (SERVER, ROUTER, ROUTER, SERVER), (ROUTER,))


def test_packets_cross_both_hops_while_the_router_is_up():
    require(shutil.which("ping"), "ping is not installed")
    links = [{}, {"delay": "5ms", "uplink": {"loss": 0.3}}, {}, {"delay": "20ms", "loss": 0.3}]
    with rig(links, topology=TREE) as air:
        replies = tools.ping(air, 1, 100, 0.002)
        up, down = (counts := air.counters()).client_uplinks, counts.client_downlinks
        assert min(seconds for _, seconds in replies) >= 0.05
        assert up[ROUTER].packets == 100 - up[1].dropped and up[ROUTER].dropped > 10
        assert down[1].packets == down[ROUTER].packets - down[ROUTER].dropped >= len(replies) > 10

        air.run(
            SERVER,
            "bash",
            "-c",
            f"for n in {{1..30}}; do echo >/dev/udp/{BROADCAST_GROUP}/9; done; sleep 0.1",
        )
        after = air.counters().client_downlinks
        assert after[0].packets == after[ROUTER].packets - down[ROUTER].packets == 30
        assert after[2].packets == 30 - (after[ROUTER].dropped - down[ROUTER].dropped)

        air.control.send(SetRouter(ROUTER, up=False))
        offered = air.counters().client_uplinks[ROUTER].packets
        air.run(2, "bash", "-c", "echo >/dev/udp/198.18.0.1/9; sleep 0.05")
        up = air.counters().client_uplinks
        assert (up[2].packets, up[ROUTER].packets) == (1, offered)


def test_netem_refuses_edges():
    links = NetworkSpec.star({}, 4).links
    assert "edge servers" in unsupported(NetworkSpec(TREE, links))
