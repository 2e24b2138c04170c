"""The modem's books and the virtual driver's network, with no sockets."""

import random
import subprocess
import sys

import pytest

from testbed.core.delivery import Send
from testbed.core.errors import RunError
from testbed.core.nodes import SERVER
from testbed.core.topology import Topology
from testbed.transport.base import NEVER, DatagramTransport
from testbed.transport.conformance.virtual import VirtualNetwork
from testbed.transport.modem import Modem
from testbed.transport.spool import Spool
from testbed.transport.station import Station


class ByHand(DatagramTransport):
    """Keeps the last send, for the test to carry."""

    cancel = receive = transmit = lambda *_: ()

    def send(self, send, now):
        self.last = send

    def wake_at(self):
        return NEVER


def modem(node, connection=0):
    return Modem(ByHand(None, Station(node, Topology.star(1), 1500)), connection)


def sent(sender, message, now=0.0, ttl=None):
    sender.send(Send(message, [b"shared"], {sender.station.peers[0]: [b"own"]}, ttl), now)
    return sender.transport.last


def carry(send, recipient, now=0.0):
    """What the recipient's app gets."""
    spool, body = Spool(), send.body(recipient.station.node)
    spool.append(body.read(0, len(body)))
    recipient.station.deliver(recipient.station.peers[0], send.message, spool)
    recipient.poll(now)
    if recipient.deliveries:
        delivery, spool = recipient.deliveries.popleft()
        return delivery.with_body(spool.view())


def test_a_message_of_an_earlier_connection_is_dropped():
    client, late = modem(0), sent(modem(SERVER), 2)
    assert carry(sent(modem(SERVER, 1), 1), client).message == 1
    assert carry(late, client) is None
    assert client.station.drops == {"stale": 1}


@pytest.mark.parametrize("connection", range(5))
def test_a_reply_from_before_a_restart_does_not_answer_the_new_request(connection):
    client, restarted = modem(0), modem(SERVER, connection + 1)
    carry(sent(modem(SERVER, connection), 1), client)
    old_reply = sent(client, 1)
    carry(sent(restarted, 1), client)
    new_reply = sent(client, 1)
    assert carry(old_reply, restarted) is None
    assert carry(new_reply, restarted).message == 1
    client.station.confirm(SERVER, old_reply.message)
    client.poll(0.0)
    assert 1 in client.open_sends


@pytest.mark.parametrize("lead", [-1e6, 0, 1e6])
def test_a_deadline_needs_no_shared_clock(lead):
    server, client = modem(SERVER), modem(0)
    first = carry(sent(server, 1, now=2e6, ttl=10), client, now=2e6 + 0.02 + lead)
    held_up = carry(sent(server, 2, now=2e6 + 1, ttl=10), client, now=2e6 + 8 + lead)
    assert (bytes(first.shared), bytes(first.own)) == (b"shared", b"own")
    assert first.deadline - lead - 2e6 == pytest.approx(10.02, abs=1e-3)
    assert held_up.deadline - lead - 2e6 == pytest.approx(11.02, abs=1e-3)
    assert carry(sent(server, 3), client).deadline == NEVER


def test_numbers_that_would_wrap_are_refused():
    with pytest.raises(RunError, match="16,777,216"):
        sent(modem(SERVER), 1 << 24)
    with pytest.raises(RunError, match="32 times"):
        modem(SERVER, 32)


@pytest.mark.parametrize("transport", ["fountain", "broadcast", "arq", "udp"])
def test_messages_arrive_when_datagrams_are_read_together(transport):
    model = random.Random(0).randbytes(300_000)
    net = VirtualNetwork(transport, {"rate": "50Mbit", "delay": "5ms"}, 2, batched=True)
    net.nodes[0].read_pause = 0.001  # `arq` asks for none.
    sizes, receive_all = [], net.nodes[0].receive_all
    net.nodes[0].receive_all = lambda many, *rest: (
        sizes.append(len(many)),
        receive_all(many, *rest),
    )
    net.send(SERVER, 1, model, {0: b"", 1: b""})
    assert net.settle(60)
    assert net.arrivals[SERVER, 0, 1][1].shared == model
    assert max(sizes) > 1


CROWD = """
import os, sys
del os.memfd_create
from testbed.core.delivery import Send
from testbed.driver.virtual.modems import ModemNetwork
from testbed.link.virtual import VirtualAir
from testbed.transport.fountain import Fountain

air = VirtualAir.of({"delay": "5ms", "loss": 0.1}, 10_000)
net = ModemNetwork(air, lambda station: Fountain(None, station))
net.send(-1, Send(1, [bytes(99_000), b"end"], {9_999: []}))
while not net.deliveries:
    net.step(net.next_event())
assert net.deliveries[0][1].shared == bytes(99_000) + b"end"
assert set(net.modems) == {-1, 9_999}
assert not [name for name in sys.modules if name.startswith("testbed.driver.real")]
"""


def test_only_nodes_that_are_used_start_and_they_need_no_shared_memory():
    done = subprocess.run([sys.executable, "-c", CROWD], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
