import numpy as np
import pytest

from testbed.message.client import ClientEndpoint
from testbed.message.parcel import Dropped, Parcel
from testbed.message.weighting import ArrivalWeighting
from tests.message.exchange import Cell, echo, normal


def mean_update(cell, size, loss, rounds):
    """What arrives of an update of 0.25 on every value, as a share of it."""
    weights, shares = normal(0, size), []
    for _ in range(rounds):
        _, back = cell.exchange(
            {"a": {"w": weights}}, lambda given: {"a": {"w": given["a"]["w"] + 0.25}}, up_loss=loss
        )
        shares.append((back["a"]["w"] - weights).mean() / 0.25)
    return np.mean(shares)


@pytest.mark.parametrize("codec", ["none", "fp16"])
@pytest.mark.parametrize("loss", [0.1, 0.5, 0.8])
def test_keep_shrinks_the_update_and_rescale_does_not(codec, loss):
    keep, rescale = (Cell(codec=codec, missing=missing) for missing in ("keep", "rescale"))
    assert mean_update(keep, 200_000, loss, 10) == pytest.approx(1 - loss, abs=0.03)
    assert mean_update(rescale, 200_000, loss, 3) == pytest.approx(1, abs=0.01)


def test_rescale_is_unbiased_for_a_message_of_one_packet():
    assert mean_update(Cell(missing="rescale"), 100, 0.5, 1000) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("missing, share", [("keep", 0.6), ("rescale", 1)])
def test_holes_in_the_request_do_not_change_the_update(missing, share):
    cell, weights = Cell(missing=missing), normal(0, 200_000, scale=10)
    for _ in range(8):
        model = {"a": {"w": weights}}
        _, back = cell.exchange(model, lambda g: {"a": {"w": g["a"]["w"] + 1}}, 0, 0.4, 0.4)
        assert (back["a"]["w"] - weights).mean() == pytest.approx(share, abs=0.07)
        weights = back["a"]["w"]


def test_without_loss_nothing_changes_and_whole_numbers_never_have_holes():
    cell, counts = Cell(missing="rescale"), np.arange(5000.0)
    for seed in range(3):
        trained = normal(0, 5000) + normal(seed + 1, 5000, scale=0.3)
        _, back = cell.exchange({"a": {"w": normal(0, 5000)}}, lambda _, w=trained: {"a": {"w": w}})
        assert np.array_equal(back["a"]["w"], trained)
    for seed in range(3):
        for got in cell.exchange({"a": {"n": counts + seed}}, echo, 0, 0.5, 0.5):
            assert np.array_equal(got["a"]["n"], counts + seed)


def test_drop_loses_the_whole_update_in_either_direction():
    cell, records = Cell(missing="drop"), {"a": {"w": normal(0, 20_000)}}
    assert np.array_equal(cell.exchange(records, echo)[1]["a"]["w"], records["a"]["w"])
    with pytest.raises(Dropped, match=r"^\d+ of its 80000 array bytes were lost"):
        cell.exchange(records, echo, up_loss=0.3)
    with pytest.raises(Dropped, match=r"^the request was lost"):
        cell.exchange(records, echo, down_loss=0.3)


def test_the_downlink_falls_back_on_the_last_value_that_came():
    cell, weights = Cell(missing="keep"), normal(0, 100_000, scale=10)
    ages = [
        np.rint(
            weights + age - cell.exchange({"a": {"w": weights + age}}, echo, 0, 0.5)[0]["a"]["w"]
        )
        for age in range(4)
    ]
    assert not ages[0].any(), "a first model arrives whole"
    assert np.bincount(ages[3].astype(int)) / 100_000 == pytest.approx(
        [0.5, 0.25, 0.125, 0.125], abs=0.08
    )


def test_rescaled_values_are_not_stored():
    cell, weights = Cell(missing="rescale"), normal(0, 100_000, scale=10)
    cell.exchange({"a": {"w": weights}}, echo)
    for _ in range(60):
        seen, _ = cell.exchange({"a": {"w": weights + 1}}, echo, down_loss=0.7)
    np.testing.assert_allclose(seen["a"]["w"], weights + 1, atol=1e-4)


def test_a_restarted_client_gets_the_whole_model_while_others_get_holes():
    cell, weights = Cell(2, missing="keep"), normal(0, 20_000, scale=10)
    for client in 0, 1:
        cell.exchange({"a": {"w": weights}}, echo, client)
    cell.clients[1] = ClientEndpoint(cell.settings)
    cell.server.forget(1)
    requests = cell.send({"a": {"w": weights + 1}}, loss=0.5)
    got = [cell.clients[c].unpack(requests[c]).records["a"]["w"] for c in (0, 1)]
    assert [np.array_equal(each, weights + 1) for each in got] == [False, True]


def test_weighting_makes_the_strategys_average_unbiased():
    chances, examples = [1.0, 0.6, 0.2], {0: 100, 1: 300, 2: 600}
    weights, rng, weighting = normal(0, 3, scale=10), np.random.default_rng(0), ArrivalWeighting()
    counter = np.array([5])
    requests = dict.fromkeys(examples, Parcel(b"", {"in": {"w": weights, "n": counter - 1}}))
    steps = []
    for _ in range(3000):
        replies = {
            client: Parcel(
                b"", {"out": {"w": weights + np.eye(3, dtype="f4")[client], "n": counter}}
            )
            for client in examples
            if rng.random() < chances[client]
        }
        came = {client: examples[client] for client in replies}
        updates = [
            each.records["out"] for each in weighting.apply(requests, replies, came).values()
        ]
        assert all(update["n"] == counter for update in updates)
        steps.append(np.average([u["w"] for u in updates], 0, list(came.values())) - weights)
    assert np.mean(steps, axis=0) == pytest.approx([0.1, 0.3, 0.6], rel=0.08)


def test_one_model_under_two_names_is_concealed_from_either():
    cell, weights = Cell(missing="keep"), normal(0, 20_000, scale=10)
    for age in range(4):
        model = {"w": weights + age}
        for name in "evaluate", "fit":
            seen = cell.exchange({name: model}, lambda _: {}, down_loss=0.5)[0][name]["w"]
            assert np.abs(seen - model["w"]).max() < age + 0.01


def test_weighting_stretches_a_step_from_zero():
    weighting, step = ArrivalWeighting(), normal(1, 100, scale=0.01)
    requests = dict.fromkeys([0, 1], Parcel(b"", {"model": {"w": normal(0, 100)}}))
    (reply,) = weighting.apply(requests, {0: Parcel(b"", {"step": {"w": step}})}, {0: 1}).values()
    np.testing.assert_allclose(reply.records["step"]["w"], step / 2)
