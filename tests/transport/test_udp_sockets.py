"""Reading a real socket in bulk."""

import socket
import time
from contextlib import ExitStack

import pytest

from testbed.driver.real.udp_sockets import BatchReader, source_key


@pytest.fixture
def sockets():
    with ExitStack() as stack:
        made = [stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(3)]
        for udp in made:
            udp.bind(("127.0.0.1", 0))
        yield made


def test_datagrams_come_by_source_in_their_order(sockets):
    receiver, *senders = sockets
    reader, expected = BatchReader(receiver, longest=100), {}
    before = time.monotonic()
    for size in range(40):
        sender, datagram = senders[size % 2], bytes([size]) * size
        sender.sendto(datagram, receiver.getsockname())
        expected.setdefault(source_key(*sender.getsockname()), []).append(datagram)
    runs = list(reader.read())
    assert {source: datagrams for source, datagrams, _ in runs} == expected
    assert all(before - 0.1 < came < time.monotonic() + 0.1 for *_, came in runs)
    assert list(reader.read()) == []


def test_a_wall_clock_that_is_set_dates_nothing_before_the_last_read(sockets, monkeypatch):
    receiver, sender, _ = sockets
    before, reader = time.monotonic(), BatchReader(receiver, longest=100)
    sender.sendto(b"x", receiver.getsockname())
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + 5)
    ((_, _, came),) = reader.read()
    assert came >= before
