"""What a cell carries: rates, schedulers, HARQ and RLC, shares, multicast and outages."""

import math
import random

import numpy as np
import pytest

from testbed.core.delivery import Send
from testbed.core.events.link import ClientsAsked, LinkMeasured, RadioAssigned
from testbed.core.nodes import EVERYONE, SERVER
from testbed.link.virtual import VirtualAir
from tests.radio.cells import (
    STEADY,
    TEXTBOOK,
    arrivals,
    best_of,
    cell,
    drain,
    full_buffer_rates,
    packets_through,
    shannon,
    survey,
    textbook_snr,
    upload,
)

NEAR = STEADY | {"distance": "50m", "los": True}
EDGE = {"model": "uma", "distance": "900m", "los": False, "shadowing": False, "speed": "60km/h"}
FADING = TEXTBOOK | {"distance": "500m", "fading": "rayleigh", "speed": "120km/h"}


def at_distances(*metres, **keys):
    return [TEXTBOOK | {"distance": f"{each}m"} | keys for each in metres]


def rows_of(network):
    return next(event for event in network.finish() if isinstance(event, LinkMeasured)).rows


@pytest.mark.parametrize("size", [3500, 10**6, 10**9])
def test_textbook_upload_time_and_energy(size):
    network = cell(at_distances(100, 300, 500, 900, power="10dBm"))
    network.run_until(0.123456)
    upload(network, range(4), size)
    times = arrivals(network)
    expected = [8 * size / shannon(metres, 5e6, 10) for metres in (100, 300, 500, 900)]
    assert [times[client] - 0.123456 for client in range(4)] == pytest.approx(expected, rel=1e-6)
    joules = network.counters().air_time.radiated_joules
    assert joules == pytest.approx([0.01 * seconds for seconds in expected], rel=1e-6)


def test_textbook_packets_leave_at_shannons_rate():
    air, received = packets_through(TEXTBOOK | {"distance": "400m", "overhead": "20%"}, 500)
    each = 8 * 1200 / shannon(400, 20e6) / 0.8
    assert [packet.at for packet in received] == pytest.approx(each * np.arange(1, 501))
    assert air.counters().air_time.uplink_seconds == pytest.approx([500 * each])


@pytest.mark.parametrize("metres", [200, 500, 1200])
def test_rayleighs_ergodic_capacity(metres):
    radio, expected = FADING | {"distance": f"{metres}m"}, best_of(1, textbook_snr(metres, 20e6))
    network = cell(radio)
    upload(network, [0], 10**9)
    assert 8e9 / arrivals(network)[0] / 20e6 == pytest.approx(expected, rel=0.02)
    assert survey(radio).at(0).uplink_rate / 20e6 == pytest.approx([expected], rel=0.02)


@pytest.mark.parametrize("clients", [2, 8, 32])
def test_proportional_fairs_gain(clients):
    fair, turns = (
        full_buffer_rates(FADING | {"scheduler": scheduler}, clients, 40)
        for scheduler in ("proportional-fair", "round-robin")
    )
    snr = textbook_snr(500, 20e6)
    gain = best_of(clients, snr) / best_of(1, snr)
    assert fair.sum() / turns.sum() == pytest.approx(gain, rel=0.05)
    assert fair.min() > 0.9 * fair.max()


@pytest.mark.parametrize("scheduler", ["proportional-fair", "round-robin"])
@pytest.mark.parametrize("clients", [2, 80])
def test_a_cell_shares_air_time_and_not_bits(scheduler, clients):
    metres = [100, 800] * (clients // 2)
    rates = full_buffer_rates(at_distances(*metres, scheduler=scheduler), clients, 20)
    assert rates == pytest.approx([shannon(m, 20e6) / clients for m in metres], rel=0.06)


def test_a_newcomer_does_not_starve_the_others():
    network = cell(NEAR, 2)
    upload(network, [0], 10**7)
    network.run_until(0.6)
    before = network.counters().client_uplinks[0].wire_bytes
    upload(network, [1], 10**7)
    network.run_until(0.8)
    assert network.counters().client_uplinks[0].wire_bytes - before > 0.3 * before / 3


@pytest.mark.parametrize(
    ("keys", "part"), [({}, 1), ({"tdd": "7:2"}, 0.7), ({"tdd": "DSUUU"}, 0.2)]
)
def test_the_nr_peak_rate_and_its_tdd_split(keys, part):
    _, received = packets_through(NEAR | keys, 4000, SERVER, 0)
    peak = 51 * 144 * 8 * 948 / 1024 * 2000 * 1200 / 1208
    assert 4000 * 9600 / received[-1].at == pytest.approx(part * peak, rel=0.02)


@pytest.mark.parametrize("target", [0.1, 0.02])
def test_link_adaptation_meets_its_target(target):
    network = cell({"distance": "300m", "los": False, "shadowing": False, "bler_target": target})
    upload(network, [0], 10**8)
    arrivals(network)
    assert rows_of(network)[0]["block_error_rate"] == pytest.approx(target, rel=0.15)


def test_power_control_spares_a_near_client():
    network = cell([NEAR, STEADY | {"distance": "600m", "los": False}])
    upload(network, [0, 1], 10**6)
    arrivals(network)
    spent = network.counters().air_time
    near, far = np.divide(spent.radiated_joules, spent.uplink_seconds)
    loss = survey(NEAR).at(0).path_loss_db[0] - 8
    assert near < 51 * 10 ** ((-120 + loss) / 10) < 0.01 and far == pytest.approx(0.2, rel=0.01)


def test_am_delays_what_um_loses():
    (_, acknowledged), (air, lossy) = (
        packets_through(EDGE | {"rlc": m}, 300) for m in ("am", "um")
    )
    assert [packet.packet for packet in acknowledged] == list(range(300))
    assert sorted(packet.at for packet in acknowledged) == [p.at for p in acknowledged]
    assert air.counters().uplink.dropped == 300 - len(lossy) > 0
    _, bare = packets_through(EDGE | {"rlc": "um", "harq_retransmissions": 0}, 300)
    assert len(bare) < len(lossy)


@pytest.mark.parametrize("radio", ["uma", {"scheduler": "fdma", "tdd": "DDDSU"}, "umi"])
def test_ideal_takes_as_long_as_packets(radio):
    air = VirtualAir.of({"queue": "100MB"}, 4, radio=radio)
    air.obey(0.0, ClientsAsked([0, 1, 2, 3], []))
    for client in [0, 1, 2, 3] * 3000:
        air.send(0.0, client, SERVER, None, 1492)
    by_packets = {packet.source: packet.at for packet in drain(air)}
    network = cell(radio, 4)
    upload(network, range(4), 3000 * 1500)
    assert arrivals(network) == pytest.approx(by_packets, rel=0.05)


def test_the_cost_of_ideal_does_not_grow_with_a_message():
    blocks = []
    for size in (10**8, 4 * 10**9):
        network = cell({"distance": "100m", "los": True}, 2)
        upload(network, [0, 1], size)
        assert len(arrivals(network)) == 2
        blocks.append(sum(row["blocks"] for row in rows_of(network)))
    assert blocks[1] < 1.3 * blocks[0] < 40_000


def test_a_short_message_need_not_wait_for_a_long_step():
    network = cell(NEAR, 2)
    upload(network, [0], 4 * 10**9)
    network.run_until(10.01)
    upload(network, [1], 1000)
    assert arrivals(network, 20)[1] < 10.04


@pytest.mark.parametrize("transport", ["ideal", "fountain"])
def test_how_time_is_cut_changes_nothing(transport):
    results, generator = [], random.Random(1)
    for slices in (lambda: math.inf, lambda: generator.uniform(0, 0.02)):
        network = cell("uma", 3, transport)
        upload(network, range(3), 100_000)
        results.append(arrivals(network, 5, slices))
    assert results[0] == results[1] and len(results[0]) == 3


def test_link_loss_and_delay_apply_behind_the_radio():
    network = cell(at_distances(300), link={"loss": "50%", "delay": "1s"})
    upload(network, [0], 10**6)
    assert arrivals(network)[0] == pytest.approx(1 + 16e6 / shannon(300, 20e6))


def test_fdma_keeps_a_share_until_the_next_exchange_takes_what_is_free():
    network = cell(at_distances(200, 200, 200, 200), asked=False)
    network.control(ClientsAsked([0, 1], []))
    upload(network, [0], 10**6)
    upload(network, [1], 10**8)
    each = 8e6 / shannon(200, 10e6)
    assert arrivals(network, 1)[0] == pytest.approx(each)
    network.control(ClientsAsked([2, 3], [1]))
    upload(network, [2, 3], 10**6)
    quarter = 1 + 8e6 / shannon(200, 5e6)
    assert arrivals(network) == pytest.approx({1: 100 * each, 2: quarter, 3: quarter})


def test_fdma_makes_room_when_the_band_is_taken():
    network = cell(at_distances(200, 200), asked=False)
    network.control(ClientsAsked([0], []))
    network.control(ClientsAsked([1], [0]))
    upload(network, [0, 1], 10**6)
    assert arrivals(network) == pytest.approx(dict.fromkeys([0, 1], 8e6 / shannon(200, 10e6)))


def test_more_clients_than_resource_blocks_take_turns():
    network = cell(NEAR | {"scheduler": "fdma"}, 204)
    network.send(SERVER, Send(1, [bytes(10**5)], {client: [] for client in range(204)}))
    alone = 8e5 / (144 * 8 * 948 / 1024 * 2000)
    assert list(arrivals(network).values()) == pytest.approx([4 * alone] * 204, rel=0.03)


@pytest.mark.parametrize("scheduler", ["fdma", "proportional-fair"])
def test_a_share_and_a_power_can_change_in_mid_message(scheduler):
    network = cell(at_distances(300, 300, scheduler=scheduler))
    network.control(RadioAssigned({0: 0.25}, {}))
    upload(network, [0, 1], 10**8)
    network.run_until(5)
    network.control(RadioAssigned({}, {0: 0.001}))
    times = arrivals(network)
    assert times[0] == pytest.approx(5 + (8e8 - 5 * shannon(300, 5e6)) / shannon(300, 5e6, 0))
    # Under fdma the other one keeps the half that it was given.
    assert times[1] == pytest.approx(8e8 / shannon(300, 10e6 if scheduler == "fdma" else 15e6))


@pytest.mark.parametrize("ends", [(0, SERVER), (SERVER, 0)])
def test_a_share_caps_a_link_in_a_plain_cell(ends):
    air = VirtualAir.of({}, 2, {"rate": "8Mbit"})
    air.obey(0.0, RadioAssigned({0: 0.25}, {}))
    for _ in range(20):
        air.send(0.0, *ends, None, 1000)
    assert drain(air)[-1].at == pytest.approx(0.08, abs=0.002)


@pytest.mark.parametrize("scheduler", ["fdma", "round-robin"])
@pytest.mark.parametrize(("asked", "slowest"), [([0, 1, 2], 2000), ([0, 1], 600)])
def test_a_multicast_goes_at_the_rate_of_its_weakest_recipient(scheduler, asked, slowest):
    radios = at_distances(100, 600, 2000, scheduler=scheduler)
    air, received = packets_through(radios, 200, SERVER, EVERYONE, 3, order=ClientsAsked(asked, []))
    assert sorted(packet.destination for packet in received) == sorted(asked * 200)
    assert received[-1].at == pytest.approx(200 * 9600 / shannon(slowest, 20e6, 46))
    assert air.counters().downlink.air_bytes == 200 * 1200


def test_a_multicast_and_unicasts_do_not_use_the_same_share_twice():
    air = VirtualAir.of({"queue": "100MB"}, 2, radio=at_distances(600, 600))
    air.obey(0.0, ClientsAsked([0, 1], []))
    for destination in [EVERYONE, EVERYONE, 0, 1] * 500:
        air.send(0.0, SERVER, destination, None, 1200)
    assert drain(air)[-1].at == pytest.approx(2000 * 9600 / shannon(600, 20e6, 46), rel=0.03)


def test_an_nr_multicast_is_decoded_and_leaves_out_who_is_in_outage():
    radios = [NEAR, *(STEADY | {"distance": f"{m}m", "los": False} for m in (700, 5000))]
    _, received = packets_through(radios, 1000, SERVER, EVERYONE, 3)
    counts = np.bincount([packet.destination for packet in received], minlength=3)
    assert counts[0] == 1000 and counts[1] > 850 and counts[2] == 0


@pytest.mark.parametrize("transport", ["ideal", "fountain"])
def test_an_outage_is_waited_out_and_costs_the_others_nothing(tmp_path, transport):
    (tmp_path / "back.csv").write_text("time,x,y\n0,9000,0\n3,9000,0\n3.1,50,0\n")
    away = STEADY | {"distance": "5km", "los": False}
    network = cell([STEADY | {"track": tmp_path / "back.csv"}, NEAR, away], transport=transport)
    upload(network, range(3), 100_000)
    times = arrivals(network, 20)
    assert times[1] < 0.3 and 3.1 < times[0] < 6 and 2 not in times


def test_a_cell_with_nobody_to_serve_sleeps():
    air, received = packets_through(STEADY | {"distance": "5km", "los": False}, 3)
    assert not received and air.next_deadline() == math.inf


def test_a_full_queue_overflows():
    air = VirtualAir.of({"queue": "10 packets"}, radio=NEAR)
    for _ in range(50):
        air.send(0.0, 0, SERVER, None, 1500)
    assert len(drain(air)) == 10 and air.counters().uplink.overflowed == 40
