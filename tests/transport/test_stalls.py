"""A modem in a process of its own, which is stopped, or whose app is."""

import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest

from testbed.core.channel import Channel
from testbed.core.delivery import Send
from testbed.core.events.run import Ready, Stop
from testbed.core.events.transport import Arrived, ModemAccount, SendEnded
from testbed.core.nodes import SERVER
from testbed.driver.real.port import Port
from testbed.transport.conformance.loopback import LoopbackNetwork
from tests.support import wait_for

CLIENT = """
import sys
from testbed.core.channel import Channel
from testbed.transport.base import Network
from testbed.driver.real.modem import ModemLoop
from testbed.transport.registry import TRANSPORTS
from testbed.transport.station import Station
from testbed.core.topology import Topology

name, server, client, port, app, control = sys.argv[1:]
choice, network = TRANSPORTS.choose(name), Network({-1: server, 0: client}, "", int(port))
transport = choice.plugin(choice.options, Station(0, Topology.star(1), 1500))
ModemLoop(transport, network, int(app), Channel.from_fd(int(control))).run({})
"""
STOP = 1.0
HELLO = ([b"hello"], {0: []})
REPLY = ([b"reply"], {SERVER: []})


@contextmanager
def client_process(transport):
    with LoopbackNetwork(transport, clients=1) as net:
        net.stop(0)
        (app, modem_end), (control, far) = socket.socketpair(), Channel.pair()
        fds = [modem_end.fileno(), far.fileno()]
        where = [*net.network.addresses.values(), net.network.port, *fds]
        command = [sys.executable, "-c", CLIENT, transport, *map(str, where)]
        with subprocess.Popen(command, pass_fds=fds) as process:
            modem_end.close()
            far.close()
            port = Port(app.detach())
            try:
                control.expect(Ready)
                yield SimpleNamespace(net=net, port=port, control=control, process=process)
            finally:
                process.kill()
                port.close()
                control.close()


@contextmanager
def stopped(client):
    client.process.send_signal(signal.SIGSTOP)
    wait_for(lambda: psutil.Process(client.process.pid).status() == psutil.STATUS_STOPPED)
    yield
    time.sleep(STOP)
    client.process.send_signal(signal.SIGCONT)


def account_of(client):
    client.control.send(Stop())
    while not isinstance(event := client.control.receive(), ModemAccount):
        pass
    return event


@pytest.mark.parametrize("transport", ["fountain", "tcp"])
@pytest.mark.parametrize("work", ["packets", "a message", "sending"])
def test_a_modem_that_is_stopped_with_work_due_says_for_how_long(transport, work):
    with client_process(transport) as client:
        if work == "sending":
            client.net.stop(SERVER)
            client.port.send(Send(1, *REPLY))
        began = time.monotonic()
        with stopped(client):
            if work == "packets":
                client.net.ports[SERVER].send(Send(1, *HELLO))
            elif work == "a message":
                client.port.send(Send(1, *REPLY))
        if work == "sending":
            client.net.start(SERVER)
        client.control.expect(Arrived if work == "packets" else SendEnded)
        assert STOP / 2 < account_of(client).stalled_seconds < time.monotonic() - began


@pytest.mark.parametrize("transport", ["fountain", "tcp"])
def test_neither_rest_nor_a_stop_with_nothing_to_do_is_a_stall(transport):
    with client_process(transport) as client:
        for message in (1, 2):
            time.sleep(0.4)
            client.net.ports[SERVER].send(Send(message, *HELLO))
            assert client.port.receive(60).message == message
            time.sleep(0.4)
            client.port.send(Send(message, *REPLY))
            assert client.net.ports[SERVER].receive(60).message == message
        time.sleep(0.4)
        with stopped(client):
            pass
        time.sleep(0.2)
        assert account_of(client).stalled_seconds == 0


KILLED_APP = """
import os, socket, sys
from testbed.core.delivery import Send
from testbed.driver.real.port import Port

def die_after_it(write):
    return lambda *arguments: (write(*arguments), os._exit(0))

for name in ("send", "sendall", "sendmsg"):
    setattr(socket.socket, name, die_after_it(getattr(socket.socket, name)))
Port(int(sys.argv[1])).send(Send(1, [b"last words"], {-1: []}))
"""


def test_an_app_that_dies_after_its_first_write_leaves_its_modem_free():
    """As in a run, another process keeps the app's end open, so the modem sees no end of file."""
    with LoopbackNetwork("fountain", clients=1) as net:
        end = net.ports[0].fileno()
        subprocess.run([sys.executable, "-c", KILLED_APP, str(end)], pass_fds=[end], check=True)
        assert bytes(net.ports[SERVER].receive(60).shared) == b"last words"
        assert isinstance(net.stop(0)[-1], ModemAccount)


def test_a_long_list_of_holes_for_an_app_that_does_not_read_leaves_the_modem_free():
    holes = [(at, at + 8) for at in range(0, 3_200_000, 16)]  # More than a socket's buffer holds.
    with LoopbackNetwork("udp", clients=1) as net:
        station = net.transports[0].station
        deliver = station.deliver
        station.deliver = lambda sender, message, body, _: deliver(sender, message, body, holes)
        for message in (1, 2):
            net.ports[SERVER].send(Send(message, *HELLO))
            assert net.controls[0].expect(Arrived).message == message
        assert list(net.ports[0].receive(60).arrived) == holes
        assert isinstance(net.stop(0)[-1], ModemAccount)
