"""Shares, powers and codec options, and the input that is refused."""

import re

import pytest

from testbed import network
from testbed.core.errors import InputError
from tests.control.station import Station, resolve
from tests.flower.bench import A, B, C

CELL = {"cell": {"rate": "10Mbit"}}
RADIO = {"radio": {"model": "textbook"}}
AIR = {"name": "awgn", "over_the_air": True}


def test_clients_without_a_share_split_the_rest_until_they_reply():
    station = Station(**CELL)
    station.assign(A, bandwidth=0.5)
    station.ask(A, B, C)
    assert station.shares() == {0: 0.5, 1: 0.25, 2: 0.25}
    station.answer(), station.answer()
    assert station.shares() == {2: 0.25}
    station.ask(A, B)
    assert station.shares() == {0: 0.5, 1: 0.25, 2: 0.25}


def test_shares_may_be_swapped_one_by_one_between_rounds():
    station = Station(**CELL)
    for first, second in (0.2, 0.8), (0.8, 0.2):
        station.assign(A, first), station.assign(B, second)
        station.ask(A, B)
        assert station.shares() == {0: first, 1: second}
        station.answer(), station.answer()
    station.ask(A, B, C, kind="evaluate")
    assert station.shares() == {}


def test_requests_that_come_one_by_one_all_get_a_share():
    station = Station(**CELL, allocation="min-time")
    for node in (A, B, C):
        station.ask(node)
    assert station.shares() == pytest.approx(dict.fromkeys(range(3), 1 / 3))


def test_shares_of_more_than_the_band_are_refused_as_soon_as_that_is_sure():
    station = Station(**CELL)
    station.assign(A, 0.7)
    with pytest.raises(InputError, match=r"add up to 1\.4"):
        station.assign(B, 0.7)
    station.ask(A), station.answer()
    station.assign(B, 0.7)
    with pytest.raises(InputError, match=r"add up to 1\.4"):
        station.ask(A, B)


@pytest.mark.parametrize(
    ("keys", "assigned", "cause"),
    [
        (CELL, {"node": 2, "bandwidth": 0.1}, "no node 2. Take ids from network.clients()"),
        (CELL, {"node": "1000"}, "no node '1000'"),
        (CELL, {"bandwidth": 0}, "a share of 0"),
        (CELL, {"bandwidth": 1.5}, "bandwidth is a share"),
        (CELL, {"bandwidth": float("nan")}, "bandwidth is a share"),
        (CELL, {"bandwidth": "5MHz"}, "bandwidth is a share"),
        ({}, {"bandwidth": 0.5}, "shares no band"),
        (CELL, {"power": "0dBm"}, "has no radio"),
        (RADIO, {"power": "30dBm"}, "30dBm is above client 0's 23dBm"),
        (RADIO, {"power": 10}, "has no unit"),
        ({}, {"codec": {"ratio": "1%"}}, "the client has none"),
        ({"codec": "topk"}, {"codec": {"ratoi": "1%"}}, "codec.ratoi: unknown key"),
        ({"codec": "topk"}, {"codec": {"name": "nnc"}}, "must be written in the scenario"),
        ({"codec": "topk"}, {"codec": "nnc"}, "takes options"),
    ],
)
def test_a_bad_assignment_names_its_cause(keys, assigned, cause):
    with pytest.raises(InputError, match=f"network.assign: .*{re.escape(cause)}"):
        Station(**keys).assign(**{"node": A} | assigned)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"selection": "best-channel"}, "selection: best-channel has nothing to rank by"),
        ({"selection": "fedcs"}, "fedcs needs a deadline"),
        ({"selection": "fedsc"}, "fedcs"),
        ({"allocation": "min-time"}, "nothing to divide"),
        ({"allocation": "min-time", "clock": "real", "emulator": "netem", **CELL}, "netem cannot"),
        ({"codec": {"name": "topk", "deadline": "1s"}}, "topk cannot meet a byte budget"),
        ({"codec": {"name": "nnc", "deadline": "1s", "error": "1%"}}, "both set the step"),
        ({"codec": {"name": "nnc", "downlink": {"deadline": "1s"}}}, "only uploads"),
        ({"codec": {"name": "nnc", "deadline": "0s"}}, "codec.deadline"),
        ({"noise": AIR, "codec": "fp16"}, "Remove codec"),
        ({"noise": AIR, "groups": {"a": {"clients": [1], "codec": "nnc"}}}, "Remove codec"),
        ({"noise": AIR, "groups": {"a": {"clients": [1], "noise": {"snr": "3dB"}}}}, "no group"),
        ({"noise": AIR, "clock": "real"}, "Write clock: virtual"),
        ({"noise": AIR, "transport": "udp"}, "reliable transport"),
        ({"noise": AIR, "weighting": "arrival"}, "Remove weighting"),
        ({"noise": {"name": "awgn", "symbol_rate": 5}}, "needs over_the_air"),
    ],
)
def test_a_scenario_that_cannot_work_is_refused(keys, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        resolve(**keys)


@pytest.mark.parametrize(
    ("kind", "answer", "cause"),
    [
        ("allocation", "dict.fromkeys(clients, 0.6)", "add up to 1.2"),
        ("allocation", "dict.fromkeys(clients, float('nan'))", "Give a share above 0"),
        ("allocation", "[0.5, 0.5]", "a share for each of the node ids"),
        ("selection", "[0]", "chose 0, which is none of the node ids"),
        ("selection", "[1000, 1000]", "twice"),
        ("selection", "clients.values()", "Return keys of `clients`"),
        ("selection", "None", "returned nothing"),
        ("selection", "1000", "returned 1000"),
    ],
)
def test_a_policys_bad_answer_names_the_policy(tmp_path, kind, answer, cause):
    (file := tmp_path / "own.py").write_text(
        f"from testbed import network\nclass Own(network.{kind.title()}):\n"
        f"    select = allocate = lambda self, clients, amount: {answer}\n"
    )
    station = Station(**CELL, **{kind: f"{file}:Own"})
    with pytest.raises(InputError, match=f"{kind}: .*Own.*{re.escape(cause)}"):
        station.ask(A, B) if kind == "allocation" else station.control.select([A, B], 1)


def test_outside_the_testbed_nothing_happens(monkeypatch):
    monkeypatch.setattr(network, "listener", None)
    network.assign(5, bandwidth=2)
    assert network.clients() == {}
