"""The targets for bytes and time, in virtual time on the link's own models."""

from random import Random
from statistics import median

import pytest

from benchmarks.transports.parts import stale_rate_overflow
from testbed.core.nodes import SERVER
from testbed.core.units import parse_rate, parse_seconds
from testbed.transport import raptor
from testbed.transport.conformance.virtual import VirtualNetwork

MB = 1_000_000
LINK = {"rate": "50Mbit", "delay": "10ms", "loss": 0.3}


def download(net, message, size, clients=(0,)):
    """Each client's seconds, and the bytes that the server sent."""
    start, before = net.now, net.air.counters().downlink.wire_bytes
    net.send(SERVER, message, bytes(size), dict.fromkeys(clients, b"header"))
    assert net.settle(300)
    net.run(0.5)
    seconds = [net.arrivals.pop((SERVER, client, message))[0] - start for client in clients]
    return seconds, net.air.counters().downlink.wire_bytes - before


def factors(network, size, rounds=3, transport="fountain", clients=1, **changes):
    """Bytes and time as multiples of their floors: medians from round 2 on."""
    link = LINK | changes
    net = network(transport, link, clients)
    later = [download(net, message, size, range(clients)) for message in range(rounds)][1:]
    floor_bytes = size / (1 - link["loss"])
    floor_seconds = 8 * floor_bytes / parse_rate(link["rate"]) + parse_seconds(link["delay"])
    return (
        median(sent for _, sent in later) / floor_bytes,
        median(max(seconds) for seconds, _ in later) / floor_seconds,
    )


@pytest.mark.parametrize("loss", [0, 0.3, 0.9])
def test_a_large_message_is_near_the_floor(network, loss):
    sent, time = factors(network, 4 * MB, loss=loss)
    assert sent <= 1.1 and time <= 1.2


@pytest.mark.parametrize("loss", [0, 0.1, 0.5, 0.9])
def test_a_small_message_is_near_the_floor(network, loss):
    sent, time = factors(network, 110_000, rounds=10, loss=loss)
    assert sent <= 1.35 and time <= 2


@pytest.mark.parametrize(
    ("size", "change"),
    [
        (4 * MB, {"burst": "20 packets", "rounds": 6}),
        (4 * MB, {"delay": "100ms"}),
        (4 * MB, {"queue": "20ms"}),
        (4 * MB, {"delay": "30ms", "jitter": "10ms"}),
        (MB // 2, {"rate": "1Mbit"}),
        (200_000, {"rate": "64kbit", "delay": "300ms"}),
    ],
    ids=str,
)
def test_a_hard_link_costs_little(network, size, change):
    sent, time = factors(network, size, **change)
    assert sent <= 1.2 and time <= 1.5


@pytest.mark.parametrize(
    "change",
    [
        {"queue": "5ms"},
        {"delay": "20ms", "jitter": "5ms", "reorder": 0.1},
        {"schedule": [{"at": "200ms", "delay": "80ms"}]},
    ],
    ids=str,
)
def test_a_misleading_delay_causes_neither_a_flood_nor_a_crawl(network, change):
    sent, time = factors(network, 4 * MB, **change)
    assert sent <= 1.35 and time <= 1.8


@pytest.mark.parametrize("rate", ["64kbit", "256kbit", "1Mbit"])
@pytest.mark.parametrize(("loss", "seed"), [(0, 0), (0.7, 1), (0.7, 2)])
def test_a_slow_link_is_learned_from_the_first_message(rate, loss, seed):
    """The opening burst overflows its queue, which must not pass for the link's own loss.

    Seed 2 loses all of the first greetings.
    """
    net = VirtualNetwork("fountain", LINK | {"rate": rate, "loss": loss}, seed=seed, batched=True)
    download(net, 1, 110_000)
    overflowed = net.air.counters().downlink.overflowed
    assert overflowed < (400 if seed == 2 else 80)
    assert net.nodes[SERVER].estimate(0).loss < loss + 0.15
    download(net, 2, 110_000)
    assert net.air.counters().downlink.overflowed - overflowed < 0.1 * 77 / (1 - loss)


@pytest.mark.parametrize("seed", range(3))
def test_jitter_does_not_talk_short_messages_down(seed):
    net = VirtualNetwork(
        "fountain", LINK | {"delay": "50ms", "jitter": "20ms"}, seed=seed, batched=True
    )
    seconds = [download(net, message, 110_000)[0][0] for message in range(6)]
    assert median(seconds[1:]) < 3 * (8 * 110_000 / 0.7 / 50e6 + 0.05)


def test_loss_that_rises_amid_jitter_is_not_taken_for_overflow(network):
    schedule = [{"at": "0s", "loss": 0}, {"at": "1500ms", "loss": 0.3}]
    change = {"rate": "12Mbit", "delay": "35ms", "jitter": "10ms", "schedule": schedule}
    assert factors(network, MB, rounds=5, **change)[1] <= 1.5


@pytest.mark.parametrize("size", [MB, 13 * MB])
def test_a_fast_long_path_is_known_from_the_second_message_on(network, size):
    net = network("fountain", {"rate": "500Mbit", "delay": "300ms"})
    seconds = [download(net, message, size)[0][0] for message in range(4)]
    assert max(seconds[1:]) < 1.4 * (8 * size / 500e6 + 0.3)
    assert net.air.counters().downlink.overflowed == 0


def test_a_rate_that_falls_tenfold_is_followed(network):
    net = network("fountain", LINK | {"schedule": [{"at": "10.46s", "rate": "5Mbit"}]})
    download(net, 1, 4 * MB)
    net.run(10 - net.now)
    (seconds,), sent = download(net, 2, 4 * MB)
    assert sent <= 1.2 * 4 * MB / 0.7 and seconds <= 1.5 * (0.46 + 4.54)


def test_an_outage_leaves_no_mark_on_the_estimate(network):
    schedule = [{"at": "5s", "loss": 1}, {"at": "25s", "loss": 0}]
    net = network("fountain", LINK | {"loss": 0, "schedule": schedule})
    download(net, 1, MB)
    net.run(5)
    download(net, 2, 4000)
    estimate = net.nodes[SERVER].estimate(0)
    assert estimate.loss < 0.01 and estimate.rate == pytest.approx(50e6, rel=0.1)


def test_the_estimate_is_the_link(network):
    net = network("fountain", LINK | {"rate": "8Mbit"})
    download(net, 1, 2 * MB)
    estimate = net.nodes[SERVER].estimate(0)
    assert estimate.rate == pytest.approx(8e6, rel=0.1)
    assert estimate.loss == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize(
    ("stagger", "queue", "most_overflow"),
    [(0, "100ms", 0.05), (0.5, "100ms", 0.05), (0, "20ms", 0.1)],
)
def test_sixteen_clients_share_a_cell(network, stagger, queue, most_overflow):
    net = network("fountain", LINK, 16, {"rate": "50Mbit", "queue": queue})
    download(net, 1, 100, range(16))
    start = net.now
    for client in range(16):
        net.send(client, 1, bytes(MB), {SERVER: b""})
        net.run(stagger / 16)
    assert net.settle(60)
    uplink = net.air.counters().uplink
    assert net.now - start <= 1.2 * 16 * 8 * MB / 0.7 / 50e6
    assert uplink.overflowed < most_overflow * uplink.packets


@pytest.mark.parametrize("seed", range(2))
def test_stale_rates_do_not_flood_a_cell(seed):
    assert stale_rate_overflow(seed) < 0.1


def test_a_crowd_does_not_flood_a_cell(network):
    net = network("fountain", LINK, 128, {"rate": "50Mbit"})
    seconds, sent = download(net, 1, 110_000, range(128))
    floor = 128 * 110_000 / 0.7
    assert sent <= 1.4 * floor and max(seconds) <= 1.6 * 8 * floor / 50e6


@pytest.mark.parametrize("loss", [0, 0.3, 0.8])
def test_a_broadcast_to_sixteen_costs_little_more_than_one_client(network, loss):
    sent, time = factors(network, MB, transport="broadcast", clients=16, loss=loss)
    assert sent <= 16 * 1.04 / 13 and time <= 1.4


@pytest.mark.parametrize(
    "trouble",
    [
        {"loss": 0.9},
        {"rate": "2Mbit"},
        {"schedule": [{"at": "30ms", "loss": 1}, {"at": "3s", "loss": 0}]},
    ],
    ids=str,
)
@pytest.mark.parametrize(("network", "place"), [(0, 0), (1, 3)], indirect=["network"])
def test_one_client_in_trouble_holds_up_no_broadcast(network, trouble, place):
    links = [LINK | (trouble if client == place else {}) for client in range(4)]
    seconds, _ = download(network("broadcast", links), 1, 2 * MB, range(4))
    del seconds[place]
    assert max(seconds) <= 1.5 * 8 * 2 * MB / 0.7 / 50e6


def test_a_broadcast_spends_few_packets_on_what_differs_between_clients(network):
    net = network("broadcast", LINK, 16)
    download(net, 1, MB, range(16))
    packets, sent = net.air.counters().downlink.packets, 0
    for message in range(2, 6):
        sent += download(net, message, MB, range(16))[1]
    small_ones = net.air.counters().downlink.packets - packets - sent / 1500
    assert small_ones / 4 < 2.5 * 16


@pytest.mark.parametrize("symbols", [384, 385, 960, 961])
@pytest.mark.parametrize("spare", [0, 1439])
def test_a_broadcast_arrives_whole_however_its_last_block_is_cut(symbols, spare):
    net, shared = VirtualNetwork("broadcast", LINK, 3), Random(0).randbytes(symbols * 1440 - spare)
    net.send(SERVER, 1, shared, dict.fromkeys(range(3), b"own"))
    assert net.settle(10)
    for client in range(3):
        _, got = net.arrivals[SERVER, client, 1]
        assert (got.shared, got.own) == (shared, b"own")


def test_most_of_a_broadcast_is_decoded_before_its_last_packets(network, monkeypatch):
    net, decoded, decode = network("broadcast", LINK, 16), [], raptor.Decoder._decode
    download(net, 1, MB, range(16))

    def note(decoder, layout, block, symbols):
        decoded.append((net.now, len(symbols)))
        decode(decoder, layout, block, symbols)

    monkeypatch.setattr(raptor.Decoder, "_decode", note)
    download(net, 2, MB, range(16))
    end = decoded[-1][0]
    assert sum(count for at, count in decoded if at > end - 0.03) < 0.5 * 16 * MB / 1440


def test_a_broadcast_that_waits_for_a_dead_client_holds_up_no_later_one(network):
    net = network("broadcast", [LINK, LINK, LINK | {"loss": 1}])
    net.send(SERVER, 1, bytes(MB), dict.fromkeys(range(3), b""))
    net.run(2)
    net.send(SERVER, 2, bytes(MB), dict.fromkeys(range(2), b""))
    net.run(0.5)
    assert {(SERVER, 0, 2), (SERVER, 1, 2)} <= net.confirmed


def test_arq_sends_each_packet_until_it_and_its_acknowledgement_arrive(network):
    sent, _ = factors(network, MB, transport="arq", loss=0.5)
    assert sent == pytest.approx(1.04 / (1 - 0.5), rel=0.06)


def test_fountain_stop_sends_whole_bursts_and_waits_between_them():
    transport = {"name": "fountain-stop", "burst": 40, "timeout": "1s"}
    net = VirtualNetwork(transport, LINK)
    net.send(SERVER, 1, bytes(100 * 1440 - 100), {0: b"header"})
    assert net.settle(300)
    bursts, rest = divmod(net.nodes[SERVER].details()["data_packets"] - 100, 40)
    assert rest == 0 and bursts == int(net.now) > 0
    assert net.air.counters().downlink.overflowed == 0


def test_short_messages_find_a_rate_that_has_come_back(network):
    schedule = [{"at": "0s", "rate": "64kbit"}, {"at": "60s", "rate": "50Mbit"}]
    net = network("fountain", LINK | {"schedule": schedule})
    download(net, 0, 100_000)
    net.run(60 - net.now)
    seconds = [download(net, message, 8000)[0][0] for message in range(1, 16)]
    assert median(seconds[-5:]) < 0.04


def test_a_sender_that_waits_for_its_turn_asks_for_no_flood_of_reports(network):
    net = network("fountain", {"rate": "100Mbit"})
    download(net, 0, MB)
    before = net.air.counters().uplink.packets
    net.send(SERVER, 1, bytes(MB), {0: b""})
    turns = 0
    while (SERVER, 0, 1) not in net.confirmed:
        net.stall(SERVER, 0.2)
        turns += 1
    assert net.air.counters().uplink.packets - before < 5 * turns


def test_a_starved_receiver_does_not_talk_the_rate_down(network):
    """As on an overloaded host, it reads only now and then."""
    net, lateness = network("fountain", {"rate": "100Mbit"}), Random(0)
    download(net, 0, 25_000)
    for message in range(1, 150):
        net.send(SERVER, message, bytes(25_000), {0: b""})
        while (SERVER, 0, message) not in net.confirmed:
            net.stall(0, lateness.uniform(0, 0.15))
            net.run(0.001)
    assert download(net, 150, 25_000)[0][0] < 0.1


def test_what_a_busy_receiver_has_not_read_is_not_taken_for_lost():
    net = VirtualNetwork("fountain", LINK)
    download(net, 1, MB)
    before, receiver = net.air.counters().downlink.wire_bytes, net.nodes[0]
    net.send(SERVER, 2, bytes(MB), {0: b""})
    net.run(0.2)
    unread, receiver.read_until = [], net.now
    receiver.receive_all = lambda *batch: unread.append(batch)
    net.stall(0, 0.04)  # It then reports, before it reads.
    del receiver.receive_all, receiver.read_until
    net.stall(0, 0.06)
    receiver.receive_all(*unread[0][:2], net.now, net.now)
    assert net.settle(5)
    assert net.air.counters().downlink.wire_bytes - before < 1.1 * MB / 0.7


def test_a_late_answer_on_a_clean_link_costs_no_coding(monkeypatch):
    monkeypatch.delattr(raptor, "_Repairs")
    net = VirtualNetwork("fountain", {"rate": "100Mbit"})
    download(net, 0, MB)
    net.send(SERVER, 1, bytes(MB), {0: b""})
    net.run(0.078)
    net.stall(0, 0.2)
    assert net.settle(1) and net.nodes[SERVER].details()["greetings"] > 4


def test_each_recipients_block_is_encoded_once_however_many_there_are(monkeypatch):
    encoded = []
    make = raptor._Repairs
    monkeypatch.setattr(raptor, "_CACHE_BYTES", 1)
    monkeypatch.setattr(raptor, "_Repairs", lambda *block: encoded.append(1) or make(*block))
    download(VirtualNetwork("fountain", LINK | {"loss": 0.7}, 8), 1, 100_000, range(8))
    assert len(encoded) == 8


def test_uploads_into_a_far_cell_start_from_their_last_share(network):
    net = network("fountain", LINK | {"delay": "100ms"}, 16, {"rate": "50Mbit"})
    for message in (1, 2):
        download(net, message, 200, range(16))
        for client in range(16):
            net.send(client, message, bytes(MB), {SERVER: b""})
        assert net.settle(60)
    uplink = net.air.counters().uplink
    assert uplink.overflowed < 0.02 * uplink.packets


def test_a_first_broadcast_at_heavy_loss_leaves_no_client_behind(network):
    net = network("broadcast", LINK | {"loss": 0.8}, 16)
    seconds, _ = download(net, 1, MB, range(16))
    assert max(seconds) < 4 * 8 * MB / 0.2 / 50e6
