"""Joules, from made-up events whose account can be done by hand."""

import pytest

from testbed.core.errors import InputError
from testbed.core.events.learning import ClientWorked, RoundEnded, RoundStarting
from testbed.core.events.link import Counts, LinkCounters, StartClock
from testbed.core.events.run import RunEnded, RunStarted
from tests.results.fabricate import CLOCK, draft, learning, record, run_events, transfer
from tests.support import Run

RADIO = {"send": "3W", "receive": "500mW", "tail": "1W", "promotion": "7J"}


def recorded(folder, events, **keys):
    return Run(record(folder, draft(clients=2, **keys).resolve(), events), 0, "")


def column(run, table, name):
    return [float(row[name]) if row[name] else None for row in run.rows(table)]


@pytest.mark.parametrize(
    ("tail_time", "first", "second"),
    [("10s", 7 + 10 + 4, 0 + 4), ("1s", 2 * (7 + 1), 0 + 7 + 1)],
    ids=["awake while it computes", "asleep"],
)
def test_each_part_is_its_power_times_its_time(tmp_path, tail_time, first, second):
    # In each round of 8 s a client receives for 2 s, computes for 4 s and sends for 2 s.
    energy = RADIO | {"compute": "2W", "tail_time": tail_time}
    events = run_events(2, [8.0, 8.0], learning)
    run = recorded(tmp_path, events, energy=energy, target={"value": 0.5})
    radio = [2 * 0.5 + 2 * 3 + between for between in (first, second)]
    assert column(run, "clients", "radio_joules") == [radio[0]] * 2 + [radio[1]] * 2
    assert column(run, "clients", "compute_joules") == [8] * 4
    rounds = [2 * (8 + joules) for joules in radio]
    assert column(run, "rounds", "energy_joules") == rounds
    assert run.summary["energy_joules"] == sum(rounds)
    assert run.summary["target"]["energy_joules"] == rounds[0]


def test_bits_count_without_those_that_overflowed(tmp_path):
    def with_each_client(event):
        if not isinstance(event, LinkCounters):
            return event
        double = Counts(air_bytes=2 * event.uplink.air_bytes)
        return LinkCounters(event.uplink, event.downlink, [event.uplink, double], [double] * 2)

    groups = {"a": {"clients": [1], "energy": {"send_per_bit": "1uJ/bit", "receive_per_bit": 0}}}
    run = recorded(tmp_path, map(with_each_client, run_events(2, [1.0, 1.0])), groups=groups)
    assert column(run, "clients", "uplink_bytes") == [140_000, 280_000] * 2
    assert column(run, "clients", "radio_joules") == [None, 2.24] * 2
    assert "leaves out computing" in run.summary["notices"][0]


def asynchronous_events():
    """Rounds of 2 s. Client 0 receives for 5 s, computes for 2 s, sends for 2 s and is asked again.

    Its link carries 100 bytes a second, and the run ends as it computes.
    """
    first, again = transfer(1, 0, "downlink", CLOCK, 5), transfer(5, 0, "downlink", CLOCK + 9, 2)
    reply = transfer(1, 0, "uplink", CLOCK + 7, 2)
    work = ClientWorked(0, 1, "train", CLOCK + 5, 2, 0, {})
    rounds = [
        ([StartClock(CLOCK), first[0]], 0, 200),
        ([], 0, 400),
        (first[1:], 0, 500),
        ([work, reply[0]], 100, 500),
        ([*reply[1:], again[0]], 200, 600),
        (again[1:], 200, 700),
    ]
    yield RunStarted("namespaces", "userspace", {"testbed": "0"}, {})
    for round, (events, *air_bytes) in enumerate(rounds, 1):
        yield from (RoundStarting(round), *events)
        yield RoundEnded(round, CLOCK + 2 * (round - 1), 2, 2, 1, 0, {}, updates_open=1)
        up, down = (Counts(air_bytes=count) for count in air_bytes)
        yield LinkCounters(up, down, [up, Counts()], [down, Counts()])
    yield RunEnded("completed")


def test_work_that_outlives_its_round_is_paid_for_as_it_goes(tmp_path):
    energy = {"compute": "10W", "send": "3W", "receive": "1W"}
    run = recorded(tmp_path, asynchronous_events(), energy=energy)
    assert column(run, "rounds", "energy_joules") == [2, 2, 1 + 10, 10 + 3, 3 + 1, 1 + 10]
    names = ("round", "uplink_bytes", "downlink_bytes", "compute_joules", "radio_joules")
    rows = [[float(row[name]) for name in names] for row in run.rows("clients")]
    assert [row for row in rows if any(row[1:])] == [[1, 200, 500, 20, 11], [5, 0, 200, 10, 2]]


def test_without_figures_the_energy_is_unknown_and_not_zero(tmp_path):
    run = recorded(tmp_path, run_events(2, [1.0]))
    assert run.summary["energy_joules"] is None
    assert column(run, "clients", "radio_joules") == [None, None]


def test_a_group_s_profile_takes_the_place_of_the_whole_radio():
    groups = {"a": {"clients": [0], "energy": "WiFi"}}
    wifi, lte = draft(energy=["lte", "jetson-nano"], groups=groups).resolve().distinct("energy")
    assert (wifi.compute, wifi.send, wifi.tail, wifi.send_per_bit) == (10, 1.14, 0, 0)
    assert (lte.compute, lte.send, lte.tail, lte.send_per_bit) == (10, 1.2, 1.06, 438.39e-9)


@pytest.mark.parametrize(
    ("energy", "message"),
    [
        ({"compute": 2}, "energy.compute: 2 has no unit. Write it like 2W"),
        ({"compute": "2MW"}, "energy.compute: 'MW' is not a unit for this"),
        ({"tail": "1W"}, "energy.tail: it needs a length"),
        ("jetson", "unknown profile 'jetson'. Did you mean 'jetson-nano'"),
    ],
)
def test_bad_figures_name_the_key_and_the_fix(energy, message):
    with pytest.raises(InputError, match=message):
        draft(energy=energy).resolve()
