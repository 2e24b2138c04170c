"""The `udp` transport on the link's own models, in virtual time."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from testbed.core.nodes import SERVER
from testbed.transport.conformance.virtual import VirtualNetwork

LINK = {"rate": "50Mbit", "delay": "10ms"}


def carry(network, message, size, own=b"what the arrays are"):
    """The share of the shared part that arrives, all of it in its place."""
    shared = random.Random(message).randbytes(size)
    network.send(SERVER, message, shared, {0: own})
    assert network.settle(600)
    _, arrival = network.arrivals[SERVER, 0, message]
    got, got_own = arrival.shared, arrival.own
    ranges = [(0, size)] if arrival.arrived is None else arrival.arrived
    assert (len(got), got_own) == (size, own)
    assert all(got[start:stop] == shared[start:stop] for start, stop in ranges)
    assert all(start % 8 == 0 for start, _ in ranges)
    return sum(stop - start for start, stop in ranges) / max(size, 1)


@settings(max_examples=30)
@given(
    st.sampled_from([0, 1, 1439, 1440, 1441, 50_000]),
    st.sampled_from([0, 30, 5000]),
    st.sampled_from([0, 0.3, 0.9]),
    st.integers(0, 1000),
)
def test_the_own_part_always_arrives_and_the_link_falls_silent(size, own_size, loss, seed):
    network = VirtualNetwork("udp", LINK | {"loss": loss}, seed=seed)
    share = carry(network, 1, size, bytes(own_size))
    assert loss or not size or share == 1
    network.run(30)
    assert network.is_idle()


@pytest.mark.parametrize("loss", [0, 0.3, 0.8])
@pytest.mark.parametrize("rate", ["1Mbit", "50Mbit"])
def test_each_packet_is_sent_once_and_only_the_link_loses_any(loss, rate):
    network = VirtualNetwork("udp", LINK | {"loss": loss, "rate": rate})
    shares = [carry(network, message, 1_440_000) for message in (1, 2, 3)]
    assert sum(shares) / 3 == pytest.approx(1 - loss, abs=0.03 if loss else 0.005)
    assert 3000 < network.nodes[SERVER].details()["data_packets"] < 3150


def test_packets_that_are_overtaken_or_doubled_are_not_holes():
    network = VirtualNetwork("udp", LINK | {"jitter": "8ms", "reorder": True, "duplicate": 0.1})
    assert [carry(network, message, 100_000) for message in range(1, 6)] == [1] * 5
