"""`udp` loses what the link was asked to lose, and nothing to a queue. In virtual time."""

import pytest

from benchmarks.transports.simulated import Transfer, simulate
from testbed.core.nodes import SERVER

A_POINT = 0.01


def carry(net, message, size, clients, uplink):
    """Returns the share of the values that were lost, and the seconds that all of it took."""
    began, values = net.now, bytes(size)
    if uplink:
        for client in range(clients):
            net.send(client, message, values, {SERVER: b"description"})
    else:
        net.send(SERVER, message, values, dict.fromkeys(range(clients), b"description"))
    assert net.settle(600)
    net.run(0.5)
    mine = [found for key, found in net.arrivals.items() if key[2] == message]
    kept = [[(0, size)] if arrival.arrived is None else arrival.arrived for _, arrival in mine]
    arrived = sum(stop - start for ranges in kept for start, stop in ranges)
    return 1 - arrived / (size * clients), max(at for at, _ in mine) - began


def check(network, link, size, rate, most_time, clients=1, cell=None, uplink=True):
    """From the first message on. The last must also use the link well."""
    net = network("udp", link, clients, cell)
    for message in (1, 2, 3):
        before = getattr(net.air.counters(), "uplink" if uplink else "downlink")
        lost, seconds = carry(net, message, size, clients, uplink)
        after = getattr(net.air.counters(), "uplink" if uplink else "downlink")
        overflowed = (after.wire_bytes - after.air_bytes) - (before.wire_bytes - before.air_bytes)
        assert overflowed < A_POINT * size * clients
        assert link.get("loss") or lost < A_POINT
    crossings = 3  # The description may be lost, and then takes a further round trip.
    least = 8 * size * clients / rate + crossings * float(link["delay"][:-1])
    assert seconds < most_time * least


@pytest.mark.parametrize("loss", [0, 0.3])
@pytest.mark.parametrize("delay", [0.002, 0.03, 0.3])
@pytest.mark.parametrize("rate", [50e3, 200e3, 1e6, 10e6])
def test_no_rate_or_delay_adds_to_the_loss(network, rate, delay, loss):
    link = {"rate": f"{rate:.0f}bit", "delay": f"{delay}s", "loss": loss}
    check(network, link, 111_000, rate, most_time=1.5)


@pytest.mark.parametrize(
    ("rate", "queue"), [(1e6, "2 packets"), (10e6, "5 packets"), (100e6, "10ms"), (1e6, "1s")]
)
def test_no_queue_adds_to_the_loss(network, rate, queue):
    link = {"rate": f"{rate:.0f}bit", "delay": "0.03s", "loss": 0.1, "queue": queue}
    check(network, link, 400_000, rate, most_time=1.5)


@pytest.mark.parametrize("uplink", [True, False])
@pytest.mark.parametrize(("clients", "rate"), [(4, 1e6), (16, 2e6), (16, 20e6)])
def test_no_shared_cell_adds_to_the_loss(network, clients, rate, uplink):
    link, cell = {"rate": "10Mbit", "delay": "0.02s", "loss": 0.1}, {"rate": f"{rate:.0f}bit"}
    check(network, link, 60_000, rate, 2, clients, cell, uplink)


@pytest.mark.parametrize("clients", [10, 16])
def test_short_messages_do_not_come_to_overflow_a_full_cell(network, clients):
    net = network("udp", {"rate": "20Mbit", "delay": "5ms"}, clients, {"rate": "2Mbit"})
    lost = [carry(net, message, 8000, clients, uplink=True)[0] for message in range(1, 16)]
    assert sum(lost) / len(lost) < A_POINT


def test_short_messages_on_separate_links_speed_up_from_round_to_round(network):
    net = network("udp", {"rate": "2Mbit", "delay": "20ms"}, 10)
    seconds = [carry(net, message, 8000, 10, uplink=True)[1] for message in range(1, 11)]
    assert seconds[-1] < 2 * (8 * 8000 / 2e6 + 0.02)


def test_a_path_that_grows_longer_is_not_taken_for_a_queue(network):
    link = {"rate": "2Mbit", "delay": "0.03s", "schedule": [{"at": "0.5s", "delay": "100ms"}]}
    check(network, link, 300_000, 2e6, most_time=1.5)


def test_the_values_that_are_lost_are_the_share_that_was_asked_for(network):
    net = network("udp", {"rate": "200kbit", "delay": "30ms", "loss": 0.05})
    lost = [carry(net, message, 111_000, 1, uplink=True)[0] for message in range(1, 61)]
    assert sum(lost) / len(lost) == pytest.approx(0.05, abs=A_POINT)


def test_other_clients_uploads_are_not_taken_for_jitter():
    link = {"rate": "50Mbit", "delay": "20ms", "loss": 0.1}
    rounds = simulate(Transfer(50_000, link, 10, 40, {"rate": "5Mbit"}, "udp"), seed=1)
    assert sum(each.overflow for each in rounds) / len(rounds) < A_POINT
