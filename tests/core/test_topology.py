import msgspec

from testbed.core.nodes import SERVER
from testbed.core.topology import Topology

# Clients 0 and 1 are behind node 3, and client 2 is linked to the server.
TREE = Topology(3, (3, 3, SERVER, SERVER))


def test_each_node_but_the_server_has_one_link_each_way():
    assert len(TREE.links) == 8
    for number, link in enumerate(TREE.links):
        assert TREE.link_number(link.source, link.destination) == number
        assert link.node == (link.source if link.direction == "uplink" else link.destination)
    assert [list(TREE.peers(node)) for node in (SERVER, 0, 3)] == [[2, 3], [3], [SERVER, 0, 1]]


def test_routes_go_up_and_then_down():
    hops = {(SERVER, 1): 3, (3, 1): 1, (1, SERVER): 3, (0, 2): 3, (3, 2): SERVER, (SERVER, 2): 2}
    assert {ends: TREE.next_hop(*ends) for ends in hops} == hops


def test_it_travels_between_processes():
    star = Topology.star(2)
    assert star.links
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(star), type=Topology) == star
