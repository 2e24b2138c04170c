"""Datagrams that are broken, stale or made up, amid a transfer."""

import struct
import tracemalloc
from collections import Counter
from random import Random

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from testbed.core.nodes import SERVER
from testbed.transport.conformance.sockets import bytes_of
from testbed.transport.conformance.virtual import VirtualNetwork
from testbed.transport.paced import wire

LINK = {"rate": "10Mbit", "delay": "5ms", "loss": 0.2}
MODEL = bytes_of(144_000 - 4)
PACED = ["fountain", "broadcast", "fountain-stop", "arq"]


def amid_a_transfer(transport):
    """With all the data packets that have reached a node so far."""
    seen = []
    net = VirtualNetwork(
        transport, LINK, tamper=lambda datagram, _: seen.append(datagram) or [datagram]
    )
    net.send(SERVER, 1, MODEL, {0: b""})
    assert net.settle(60)
    net.run(1)
    net.send(SERVER, 2, MODEL, {0: b""})
    net.run(0.03)
    return net, [datagram for datagram in seen if datagram[0] == wire.Part.WHOLE]


def finish(net):
    assert net.settle(60)
    assert bytes(net.arrivals[SERVER, 0, 2][1].shared) == MODEL


def unknown_block(datagram):
    start = wire.DATA.size
    return wire.seal(datagram[:start] + b"\x7f\x7f" + datagram[start + 2 : -wire.CRC_BYTES])


@pytest.mark.parametrize("transport", PACED)
@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda seen: b"", "corrupt"),
        (lambda seen: seen[-1][:3], "corrupt"),
        (lambda seen: seen[-1][:700], "corrupt"),
        (lambda seen: seen[-1][:99] + bytes([seen[-1][99] ^ 4]) + seen[-1][100:], "corrupt"),
        (lambda seen: wire.seal(seen[-1][:700]), "malformed"),
        (lambda seen: unknown_block(seen[-1]), "malformed"),
        (lambda seen: seen[0], "stale"),
    ],
)
def test_a_bad_datagram_is_dropped_and_counted(transport, spoil, reason):
    net, seen = amid_a_transfer(transport)
    drops = net.nodes[0].station.drops
    before = drops.copy()
    net.nodes[0].receive(spoil(seen), SERVER, net.now)
    assert drops - before == {reason: 1}
    finish(net)


@pytest.mark.parametrize("transport", PACED)
@pytest.mark.parametrize("seed", range(4))
def test_datagrams_that_are_read_together_are_checked_like_single_ones(transport, seed):
    random, spoiled = Random(seed), Counter()

    def tamper(datagram, _):
        if len(datagram) < 1000 or random.random() < 0.9:
            return [datagram]
        reason, bad = random.choice(
            [
                ("corrupt", datagram[:99] + bytes([datagram[99] ^ 1]) + datagram[100:]),
                ("corrupt", datagram[: wire.HEAD.size]),
                ("malformed", wire.seal(datagram[: wire.HEAD.size])),
                ("malformed", wire.seal(datagram[:700])),
                ("malformed", unknown_block(datagram)),
            ]
        )
        spoiled[reason] += 1
        return [datagram, bad]

    net = VirtualNetwork(transport, LINK, seed=seed, tamper=tamper)
    net.send(SERVER, 2, MODEL, {0: b""})
    while (SERVER, 0, 2) not in net.arrivals:
        net.stall(0, 0.02)
    finish(net)
    drops = net.nodes[0].station.drops
    assert drops["corrupt"] == spoiled["corrupt"]
    assert 0 < drops["malformed"] <= spoiled["malformed"]  # After the end, some are only stale.


@pytest.mark.parametrize("transport", PACED)
def test_a_size_in_a_header_allocates_nothing(transport):
    net, seen = amid_a_transfer(transport)
    fields = list(wire.DATA.unpack_from(seen[-1]))
    tracemalloc.start()
    for message in range(100, 400):
        fields[1], fields[5], fields[6] = wire.FAR_BEHIND, message, 2**31 - 1
        forged = wire.seal(wire.DATA.pack(*fields) + seen[-1][wire.DATA.size : -wire.CRC_BYTES])
        net.nodes[0].receive(forged, SERVER, net.now)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 << 20
    finish(net)


WORDS = st.sampled_from([0, 1, 2, 5, 8, 100, 1440, 2**31 - 1, 2**31, 2**32 - 1])


@pytest.mark.parametrize("transport", [*PACED, "udp"])
@settings(max_examples=40, phases=[Phase.generate])
@given(
    st.lists(
        st.tuples(
            st.sampled_from([0, 1, 2, 3, 0x20, 0x41, 0x80, 0xC1]),
            st.sampled_from([0, 1, 5]),
            st.lists(WORDS, max_size=10),
            st.binary(max_size=16),
        ),
        max_size=8,
    )
)
def test_an_intact_datagram_of_nonsense_crashes_nobody(transport, contents):
    net = VirtualNetwork(transport, LINK)
    net.send(SERVER, 2, MODEL[:20_000], {0: b""})
    net.run(0.015)
    for kind, padding, words, tail in contents:
        content = bytes([kind, *[0] * padding]) + struct.pack(f"<{len(words)}I", *words) + tail
        net.nodes[0].receive(wire.seal(content), SERVER, net.now)
        net.nodes[SERVER].receive(wire.seal(content), 0, net.now)
        net.run(0.002)
    net.cancel(SERVER, 2)
    net.run(11)
    net.send(SERVER, 1000, MODEL[:20_000], {0: b""})
    assert net.settle(120)
