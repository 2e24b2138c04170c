"""The bundled policies, on clients that are made up and on a radio."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbed.control.allocation import MinTime
from testbed.control.policy import RunState
from testbed.control.selection import SELECTIONS
from testbed.control.ue import UE
from testbed.core.errors import InputError
from testbed.link.radio.survey import Survey
from tests.control.station import Station, resolve
from tests.flower.bench import A, B, C

FADING = {"model": "textbook", "fading": "rayleigh", "distance": "300m"}


def ue(node, computing, rate=math.inf, **known):
    def rates(share):
        return rate * share, math.inf

    return UE(node, node, upload_bytes=1e6, _rates=rates, _fixed_seconds=computing, **known)


def selection(round=1, **written):
    choice = SELECTIONS.choose(written)
    return choice.plugin(choice.options, RunState(np.random.default_rng(0), print, round=round))


@given(st.lists(st.tuples(st.floats(0, 10), st.floats(1e4, 1e8)), min_size=1, max_size=8))
def test_min_time_uses_what_is_free_and_all_finish_together(devices):
    clients = {node: ue(node, *device) for node, device in enumerate(devices)}
    shares = MinTime(None, None).allocate(clients, 0.8)
    seconds = [clients[node].seconds_with(share) for node, share in shares.items()]
    assert sum(shares.values()) == pytest.approx(0.8)
    assert max(seconds) == pytest.approx(min(seconds), rel=1e-3)


def test_min_time_leaves_an_equal_share_to_a_client_that_it_cannot_judge():
    clients = {0: UE(0, 0), 1: ue(1, 0, rate=0), 2: ue(2, 0, 1e6), 3: ue(3, 0, 4e6)}
    shares = MinTime(None, None).allocate(clients, 1.0)
    assert shares == pytest.approx({0: 0.25, 1: 0.25, 2: 0.4, 3: 0.1})


def test_fedcs_asks_fewer_clients_if_the_band_is_too_narrow_for_all():
    clients = {node: ue(node, node / 100, rate=8e6) for node in range(8)}
    assert sorted(selection(name="fedcs", deadline="3.5s").select(clients, 4)) == [0, 1, 2]


def test_fedcs_leaves_a_late_client_out_and_tries_it_again_later():
    clients = {0: ue(0, 1), 1: UE(1, 1, asked=1, missed=1, last_round=1), 2: UE(2, 2)}
    assert sorted(selection(2, name="fedcs", deadline="2s").select(clients, 3)) == [0, 2]
    assert sorted(selection(51, name="fedcs", deadline="2s").select(clients, 3)) == [0, 1, 2]


def test_oort_prefers_a_high_loss_and_a_short_round_and_goes_on_exploring():
    def known(node, loss, seconds):
        metrics = {"num-examples": 10, "train_loss": loss}
        return UE(node, node, asked=1, last_round=99, seconds=seconds, metrics=metrics)

    clients = {0: known(0, 2, 1), 1: known(1, 2, 9), 2: known(2, 0.1, 1), 3: UE(3, 3)}
    policy = selection(100, name="oort")
    counts = Counter(node for _ in range(500) for node in policy.select(clients, 1))
    assert counts.keys() == {0, 3}
    assert counts[3] == pytest.approx(100, abs=25)


def test_best_channel_follows_the_present_fade():
    station, winners = Station(radio=FADING, selection="best-channel"), set()
    station.rounds.begin(1)
    for station.now in range(1, 20):
        best = max(station.control.clients().values(), key=lambda ue: ue.fade_db).node_id
        assert station.control.select([A, B, C], 1) == [best]
        winners.add(best)
    assert winners == {A, B, C}


def test_a_policy_cannot_read_a_future_fade(monkeypatch):
    """All that it is given stays the same if the channel's future is taken away."""

    def all_that_is_given():
        station = Station(radio=FADING | {"speed": "0km/h"}, allocation="min-time")
        moving = Station(radio=FADING, allocation="min-time")
        seen = []
        for each in station, moving:
            each.rounds.begin(1)
            each.now = 5.0
            each.ask(A, B, C)
            ues = list(each.control.clients().values())
            each.now = 9.0  # One that was kept learns nothing new.
            seen += [each.shares(), ues, [ue.seconds_with(0.5) for ue in ues]]
        return seen

    def only_the_past(self, seconds, *arguments):
        assert seconds <= 5.0
        return at(self, seconds, *arguments)

    expected, at = all_that_is_given(), Survey.at
    monkeypatch.setattr(Survey, "at", only_the_past)
    assert all_that_is_given() == expected
    assert [name for name in vars(UE) if callable(vars(UE)[name]) and name[0] != "_"] == [
        "seconds_with"
    ]


STORED = {"all": {"share": 1, "edge": {"aggregate": "store"}}}


def test_behind_an_edge_a_radio_client_is_expected_to_take_what_it_took():
    station = Station(radio={"model": "textbook"}, groups=STORED)
    station.rounds.begin(1)
    station.ask(A)
    station.now = 40.0
    (request,) = station.exchanges.open.values()
    station.control.settled(request, {"num-examples": 1})
    assert station.control.clients()[A].seconds_with(0.5) == 40


def test_best_channel_is_refused_where_an_edge_hides_the_rates():
    keys = {"groups": STORED, "selection": "best-channel"}
    resolve(radio={"model": "textbook"}, **keys)
    with pytest.raises(InputError, match="its edge hides the clients' rates"):
        resolve(link={"rate": {"uniform": ["1Mbit", "9Mbit"]}}, **keys)
