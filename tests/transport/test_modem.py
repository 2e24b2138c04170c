"""The port and the modem, on real sockets."""

import mmap
import socket
import subprocess
import sys
import time
from selectors import DefaultSelector

import numpy as np
import pytest

from testbed.core.delivery import Send
from testbed.core.errors import InputError
from testbed.core.events.transport import Arrived, SendEnded
from testbed.core.nodes import SERVER
from testbed.core.topology import Topology
from testbed.driver.real.udp_sockets import UdpSockets
from testbed.transport.base import Network
from testbed.transport.conformance.loopback import LoopbackNetwork
from testbed.transport.fountain import Fountain
from testbed.transport.station import Station
from tests.support import run_testbed


@pytest.fixture
def net():
    with LoopbackNetwork("fountain", clients=2) as net:
        yield net


def test_a_message_of_2_gib_is_refused_before_it_is_copied(net):
    untouched = mmap.mmap(-1, 2**31)
    with pytest.raises(InputError, match="2 GiB"):
        net.ports[SERVER].send(Send(1, [memoryview(untouched)], {0: []}))


def test_pieces_of_any_type_are_joined(net):
    pieces = [np.arange(6, dtype="<f4").reshape(2, 3).data, np.zeros((0, 3)).data, b"end"]
    net.ports[SERVER].send(Send(1, pieces, {0: [b"a", bytearray(b"b")]}))
    delivery = net.ports[0].receive(60)
    assert bytes(delivery.shared) == np.arange(6, dtype="<f4").tobytes() + b"end"
    assert bytes(delivery.own) == b"ab"


def test_one_number_may_go_out_in_several_sends(net):
    for client in (0, 1):
        net.ports[SERVER].send(Send(1, [bytes([client]) * 9000], {client: []}))
    for client in (0, 1):
        assert bytes(net.ports[client].receive(60).shared) == bytes([client]) * 9000


def test_an_app_that_does_not_read_stalls_nothing(net):
    for message in range(400):
        net.ports[SERVER].send(Send(message, [b"x"], {0: []}))
        assert net.controls[0].expect(Arrived).message == message
        assert net.controls[SERVER].expect(SendEnded).outcome == "delivered"
    assert [net.ports[0].receive(60).message for _ in range(400)] == list(range(400))


def test_cancelling_and_stopping_end_open_sends(net):
    net.stop(0)
    for message in (1, 2):
        net.ports[SERVER].send(Send(message, [b"x"], {0: []}))
    net.ports[SERVER].cancel(1)
    assert net.controls[SERVER].expect(SendEnded).message == 1
    ended, account = net.stop(SERVER)
    assert (ended.message, ended.outcome) == (2, "timeout")
    assert account.details["data_packets"] >= 1


def read_once(transport, count):
    """One turn of a client's driver. Returns the time before the datagrams were sent."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as server, DefaultSelector() as selector:
        server.bind(("127.0.0.1", 0))
        network = Network({SERVER: "127.0.0.1", 0: "127.0.0.2"}, "", server.getsockname()[1])
        driver, sent_at = UdpSockets(transport, network, selector), time.monotonic()
        for _ in range(count):
            server.sendto(b"late", ("127.0.0.2", network.port))
        ((key, _),) = selector.select(60)
        driver.note_selection()
        key.data(sent_at - 1)
        key.fileobj.close()
    return sent_at


def test_no_datagram_is_timed_before_it_came():
    """The modem may lose the CPU between waking and reading."""
    transport, times = Fountain(None, Station(0, Topology.star(1), 1500)), []
    transport.receive = lambda datagram, peer, now: times.append(now)
    assert read_once(transport, 1) <= times[0]


@pytest.mark.parametrize(("count", "reads_all"), [(3, True), (6, False)])
def test_a_transport_knows_whether_datagrams_still_wait(monkeypatch, count, reads_all):
    monkeypatch.setattr("testbed.driver.real.udp_sockets._AT_ONCE", 4)
    transport = Fountain(None, Station(0, Topology.star(1), 1500))
    sent_at = read_once(transport, count)
    assert (sent_at < transport.read_until < time.monotonic()) == reads_all


HUGE = """
import sys, zlib
import numpy as np
from testbed.core.delivery import Send
from testbed.transport.conformance.loopback import LoopbackNetwork

model = np.arange((520 << 20) // 8)
with LoopbackNetwork(sys.argv[1], clients=1) as net:
    net.ports[-1].send(Send(1, [model.data], {0: []}))
    assert zlib.crc32(net.ports[0].receive(280).shared) == zlib.crc32(model)
# Unlike ru_maxrss, this is not inherited from the process that runs the tests.
peak = open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]
print(int(peak) * 1024 / model.nbytes)
"""


@pytest.mark.parametrize("transport", ["tcp", "fountain"])
def test_520_mib_arrive_in_bounded_memory(transport):
    """Both ends are in the one process: the app's array, the sent copy and the received one."""
    done = subprocess.run([sys.executable, "-c", HUGE, transport], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) < 4


def test_tcp_rejoins_after_two_rounds_cut_off_and_records_its_settings(tmp_path):
    schedule = [{"at": "0s", "loss": 1}, {"at": "3s", "loss": 0}]
    run = run_testbed(
        tmp_path,
        app="payload",
        config={"bytes": 20_000},
        clients=1,
        rounds=8,
        round_timeout="1.5s",
        link={"schedule": schedule},
        transport={"name": "tcp", "congestion": "Reno"},
    )
    delivered = [int(row["updates_delivered"]) for row in run.rows("rounds")]
    assert delivered[0] == 0 and 1 in delivered
    assert '"congestion": "reno"' in (run.folder / "details.json").read_text()
