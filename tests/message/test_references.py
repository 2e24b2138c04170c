"""Apps whose arrays are not simply one model, all with the names that a legacy app gives."""

import numpy as np

from testbed.message.prediction import IDLE_SLOTS
from tests.message.coarse import NAME as COARSE
from tests.message.exchange import Cell, echo, error, normal

SHAPE = (16, 8, 8)
ONE_MESSAGE = 0.11
"""The coarse codec's error is a twelfth of the energy of what it is given."""


def record(array):
    return {"arrays": {"0": array}}


def value(records):
    return records["arrays"]["0"]


def activations(seed):
    return np.maximum(normal(seed, *SHAPE), 0)


def test_activations_and_gradients_are_coded_each_on_its_own():
    cell, alone = Cell(codec=COARSE), Cell(codec={"name": COARSE, "error_accumulation": False})
    for step in range(1, 12):
        gradient, forward = normal(step, *SHAPE, scale=1e-3), activations(100 + step)
        seen, back = cell.exchange(record(gradient), lambda _, a=forward: record(a), kind="query")
        _, plain = alone.exchange(record(gradient), lambda _, a=forward: record(a), kind="query")
        assert error(value(seen), gradient) < ONE_MESSAGE
        assert error(value(back), forward) < ONE_MESSAGE
        assert value(back).min() >= 0
        assert np.array_equal(value(back), value(plain))
    assert len(np.unique(value(back))) < 10, "the codec's settings apply"
    assert len(np.unique(value(seen))) < 12


def test_weights_may_come_back_several_requests_later():
    cell, weights, update = Cell(codec=COARSE), normal(0, 900), normal(1, 900, scale=0.01)
    start, _ = cell.exchange(record(weights), lambda _: record(activations(0)))
    for step in range(2, 6):
        cell.exchange(record(normal(step, *SHAPE)), lambda _, s=step: record(activations(s)))
    _, back = cell.exchange(record(normal(9, *SHAPE)), lambda _: record(value(start) + update))
    assert error(value(back) - weights, update) < ONE_MESSAGE


def test_a_reply_that_is_already_an_update_is_not_differenced():
    cell, weights = Cell(codec=COARSE), normal(0, 900)
    wanted = weights
    for round_ in range(1, 6):
        update = normal(round_, 900, scale=0.01)
        seen, back = cell.exchange(record(weights), lambda _, u=update: record(u))
        assert error(value(seen), weights) < 1e-3
        weights, wanted = weights + value(back), wanted + update
        assert np.abs(weights - wanted).max() < 0.006, "half a step of one message"


def test_a_model_that_is_replaced_is_not_damaged():
    cell = Cell(codec=COARSE)
    for seed in range(4):
        weights = normal(seed, 900)
        assert error(value(cell.exchange(record(weights), echo)[0]), weights) < 1e-3


def test_a_model_of_zeros_is_a_model():
    cell, weights = Cell(codec=COARSE), np.zeros(900, np.float32)
    update = normal(0, 900)
    for _ in range(20):
        weights = value(cell.exchange(record(weights), lambda g: record(value(g) + update))[1])
    assert np.abs(weights - 20 * update).max() < 1


def test_two_models_of_one_layout_each_have_their_chain():
    cell, models = Cell(codec=COARSE), {"a": normal(0, 900), "b": normal(1, 900)}
    update = normal(2, 900, scale=0.01)
    for _ in range(4):
        _, back = cell.exchange(
            {name: {"0": weights} for name, weights in models.items()},
            lambda given: {name: {"0": given[name]["0"] + update} for name in "ba"},
        )
        for name in models:
            assert error(back[name]["0"] - models[name], update) < 2 * ONE_MESSAGE
            models[name] = back[name]["0"]


def test_personal_models_cost_no_catch_ups():
    cell = Cell(4, codec=COARSE)
    models = [normal(client, 4000) for client in range(4)]
    for round_ in range(5):
        models = [weights + normal(10 + round_, 4000, scale=0.01) for weights in models]
        for client, request in cell.send(lambda c, now=models: record(now[c])).items():
            back = cell.server.unpack(cell.answer(client, request, echo)).records
            assert np.array_equal(value(back), models[client])
    assert max(payload for _, _, payload in cell.sizes) < 4200


def test_ever_new_shapes_neither_pile_up_nor_push_the_model_out():
    cell, weights = Cell(codec=COARSE), normal(0, 4000)
    start = value(cell.exchange(record(weights), echo)[0])
    for length in range(10, 60):
        cell.exchange(record(normal(length, length)), lambda g: record(np.tile(value(g), 2)))
    state = cell.clients[0].state
    assert len(state.received) <= IDLE_SLOTS + 3
    assert len(state.feedback.carried) <= IDLE_SLOTS + 1
    update = normal(1, 4000, scale=0.01)
    _, back = cell.exchange({}, lambda _: record(start + update))
    assert error(value(back) - weights, update) < ONE_MESSAGE
