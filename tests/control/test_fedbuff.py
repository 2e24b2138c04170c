"""FedBuff against a grid whose clients answer in a set order."""

import time

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Error, Message, MetricRecord, RecordDict

import testbed
from testbed.flower.private import set_identity, set_message_id


class TimedGrid:
    """A pull brings the reply that is due first."""

    def __init__(self, seconds, train):
        set_identity(1, 1)
        self.seconds, self.train, self.now, self.open, self.count = seconds, train, 0.0, {}, 0
        self.most_open = 0

    def get_node_ids(self):
        return list(self.seconds)

    def push_messages(self, messages):
        for message in messages:
            node = message.metadata.dst_node_id
            assert all(node != each.metadata.dst_node_id for _, each in self.open.values())
            self.count += 1
            set_message_id(message, str(self.count))
            self.open[str(self.count)] = self.now + self.seconds[node], message
        self.most_open = max(self.most_open, len(self.open))
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, ids):
        self.now, message = self.open.pop(min(ids, key=lambda key: self.open[key][0]))
        return [self.train(message)]


def adding(steps):
    def train(message):
        step = steps[message.metadata.dst_node_id]
        arrays = message.content["arrays"]
        moved = {name: Array(np.asarray(each.numpy() + step)) for name, each in arrays.items()}
        content = {"arrays": ArrayRecord(moved), "metrics": MetricRecord({"num-examples": 1})}
        return Message(RecordDict(content), reply_to=message)

    return train


def model(**arrays):
    return ArrayRecord({name: Array(np.asarray(values)) for name, values in arrays.items()})


def test_an_update_is_measured_from_its_own_model_and_damped_by_its_staleness():
    grid = TimedGrid({1: 1.0, 2: 2.5}, adding({1: 1, 2: 100}))
    result = testbed.FedBuff(buffer_size=1).start(grid, model(w=[0.0], count=0), num_rounds=3)
    assert result.arrays["w"].numpy() == pytest.approx([1 + 1 + 100 / np.sqrt(3)])
    assert [each["staleness"] for each in result.train_metrics_clientapp.values()] == [0, 0, 2]
    assert result.arrays["count"].numpy() == 60
    assert result.arrays["count"].dtype == "int64"


def test_it_keeps_its_share_of_the_nodes_busy():
    grid = TimedGrid({n: 1 + n / 7 for n in range(10)}, adding(dict.fromkeys(range(10), 1)))
    testbed.FedBuff(0.4, buffer_size=3).start(grid, model(w=[0.0]), num_rounds=5)
    assert (grid.most_open, grid.count) == (4, 4 + 5 * 3 - 1)


def test_stale_steps_leave_a_variance_positive():
    def shrink(message):
        arrays = model(variance=message.content["arrays"]["variance"].numpy() / 10)
        return Message(RecordDict({"arrays": arrays}), reply_to=message)

    grid = TimedGrid({1: 1.0, 2: 1.1}, shrink)
    result = testbed.FedBuff(buffer_size=1).start(grid, model(variance=[1.0]), num_rounds=2)
    assert result.arrays["variance"].numpy() > 0


def test_rounds_end_though_every_client_fails():
    grid = TimedGrid({1: 1.0, 2: 2.0}, lambda message: Message(Error(0), reply_to=message))
    result = testbed.FedBuff().start(grid, model(w=[3.0]), num_rounds=2)
    assert result.arrays["w"].numpy() == [3.0]


def test_a_node_that_fails_at_once_costs_no_step():
    def train(message):
        if message.metadata.dst_node_id == 1:
            return Message(Error(0), reply_to=message)
        return adding({2: 1})(message)

    grid = TimedGrid({1: 0.001, 2: 5.0}, train)
    result = testbed.FedBuff(buffer_size=2).start(grid, model(w=[0.0]), num_rounds=3)
    assert result.arrays["w"].numpy() == [3.0]
    assert grid.count == 2 * 6


def test_it_waits_while_no_node_is_online_and_asks_those_that_come(monkeypatch):
    class Windows(TimedGrid):
        def get_node_ids(self):
            return [1] * (self.now < 1 or self.now > 100) + [2] * (self.now > 200)

        def pull_messages(self, ids):
            due = [key for key in ids if self.open[key][0] <= self.now]
            return [self.train(self.open.pop(key)[1]) for key in due]

    grid = Windows({1: 1000.0, 2: 1.0}, adding({1: 1, 2: 1}))
    monkeypatch.setattr(time, "sleep", lambda seconds: vars(grid).update(now=grid.now + seconds))
    grid.now = 2.0
    result = testbed.FedBuff(buffer_size=1).start(grid, model(w=[0.0]), num_rounds=2)
    assert result.arrays["w"].numpy() == [2.0]
    assert 202 < grid.now < 215


@pytest.mark.parametrize("refused", [[], [None]])
def test_a_message_that_flower_does_not_take_is_not_awaited(refused):
    class Refusing(TimedGrid):
        def push_messages(self, messages):
            return [
                key
                for each in messages
                for key in (
                    refused
                    if each.metadata.dst_node_id == 1
                    else TimedGrid.push_messages(self, [each])
                )
            ]

    grid = Refusing({1: 1.0, 2: 1.0}, adding({2: 1}))
    result = testbed.FedBuff(buffer_size=1).start(grid, model(w=[0.0]), num_rounds=9)
    assert result.arrays["w"].numpy() == [9.0]
