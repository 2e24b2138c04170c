"""Rounds and their times, on a clock that the test moves."""

import random

import numpy as np
import pytest
from flwr.app import ArrayRecord
from flwr.serverapp import strategy
from hypothesis import given
from hypothesis import strategies as st

from testbed.core.events.learning import InitialMetrics, Notice, RoundEnded, RoundStarting
from testbed.flower.metrics import numbers_in
from tests.flower.bench import A, B, Bench, C

PAUSE = 0.25


class Clocked(Bench):
    def __init__(self):
        self.time = 100.0
        super().__init__(lambda: self.time)

    def between_rounds(self):
        self.time += PAUSE

    def score(self, seconds):
        with self.rounds.scoring():
            self.time += seconds

    def finish(self):
        self.exchanges.finish()
        return self.heard(RoundEnded)


@pytest.fixture
def bench():
    return Clocked()


def test_scoring_and_pauses_are_left_out_while_no_request_is_open(bench):
    bench.score(9)
    for _ in range(2):
        bench.push(A)
        bench.time += 1
        bench.answer()
        bench.time += 0.5
        bench.score(2)
    times = [
        (r.started_at, r.seconds, r.train_seconds, r.scoring_seconds, r.paused_seconds)
        for r in bench.finish()
    ]
    assert times == [(109.25, 1.5, 1, 2, 0), (113, 1.5, 1, 2, PAUSE)]


def test_scoring_counts_until_the_last_open_request_is_answered(bench):
    bench.push(A)
    with bench.rounds.scoring():
        bench.time += 1
        bench.answer()
        bench.time += 4
    (ended,) = bench.finish()
    assert (ended.seconds, ended.scoring_seconds) == (1, 4)


@given(st.integers())
def test_an_asynchronous_run_takes_all_the_time_that_passes(seed):
    bench, chance = Clocked(), random.Random(seed)
    bench.push(A, B, C, group="1")
    began = bench.time
    for arrived in range(1, 20):
        bench.time += chance.random()
        node = A + bench.sent[0][0].client
        bench.answer()
        bench.score(chance.random())
        bench.push(node, group=str(arrived // 2 + 1))
    rounds = bench.finish()
    assert [each.round for each in rounds] == list(range(1, 11))
    assert sum(each.seconds for each in rounds) == pytest.approx(bench.time - began)
    assert (sum(each.updates_delivered for each in rounds), rounds[-1].updates_open) == (19, 3)


def test_an_asynchronous_server_does_not_wait_for_the_experiment_without_faults(bench):
    bench.rounds.faults = False
    bench.push(A, group="1")
    bench.hear = bench.events.append  # No Proceed will come.
    bench.push(B, group="2")
    assert (bench.heard(RoundStarting)[-1].round, len(bench.sent)) == (2, 2)


@pytest.mark.parametrize(
    ("groups", "rounds"),
    [
        ("1 1 2 2 3", [1, 2, 3]),
        ("0 1 2", [1, 2, 3]),
        ("51 52", [51, 52]),
        ("1 3 4", [1, 2, 3, 4]),
        ("10 20", [10, 20]),
        ("1 2 1 2", [1, 2, 3, 4]),
        ("a a -1 1.5 ²", [1, 2, 3, 4, 5]),
        ("1798900000 1798900060", [1, 2]),
    ],
)
def test_a_whole_group_id_names_the_round(bench, groups, rounds):
    for group in groups.split():
        bench.push(A, B, group=group)
        bench.answer()
        bench.answer()
    assert [each.round for each in bench.finish()] == rounds


def test_an_old_group_id_stays_in_the_present_round_while_updates_are_open(bench):
    for node, group in [(A, "1"), (B, "2"), (C, "1")]:
        bench.push(node, group=group)
    assert [(each.round, each.updates_expected) for each in bench.finish()] == [(1, 1), (2, 2)]


def test_a_query_before_training_starts_no_round(bench):
    bench.push(A, kind="query", group="5")
    bench.time += 7
    bench.answer()
    bench.rounds.log({"accuracy": 0.1})
    bench.push(A)
    bench.time += 1
    assert [(each.round, each.seconds) for each in bench.finish()] == [(1, 1)]
    assert bench.heard(InitialMetrics) == [InitialMetrics({"server.accuracy": 0.1})]


def test_arrays_and_mappings_get_columns():
    values = {
        "array": np.array([[1, 2]]),
        "tuple": (np.float32(0.5), "text"),
        "mapping": {"cat": {"f1": np.inf}, 3: [True]},
        "text": "left out",
    }
    assert numbers_in(values) == {
        "array.0.0": 1,
        "array.0.1": 2,
        "tuple.0": 0.5,
        "mapping.cat.f1": np.inf,
        "mapping.3.0": 1,
    }


def test_a_metric_that_is_too_large_for_columns_is_named(bench):
    bench.push(A)
    bench.rounds.log({"confusion": np.eye(11), "recall": np.ones(100)})
    assert len(bench.finish()[0].metrics) == 100
    assert "server.confusion has more than 100 values" in bench.heard(Notice)[0].text


@pytest.mark.parametrize("name", ["FedAvg", "FedAdam", "FedAvgM", "FedMedian", "Krum", "QFedAvg"])
def test_a_strategy_survives_a_round_with_no_replies(name):
    options = {"client_learning_rate": 0.1} if name == "QFedAvg" else {}
    bench = Bench()
    getattr(strategy, name)(**options).start(bench.grid, ArrayRecord([np.ones(2)]), 2, 0.001)
    assert sum(each.updates_delivered for each in bench.heard(RoundEnded)) == 0
    assert len(bench.sent) == 12, "both rounds asked all three to train and to evaluate"
