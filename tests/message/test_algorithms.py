"""Every way of replying, through every lossy codec, on a problem with a known optimum."""

from functools import cache
from itertools import product

import numpy as np
import pytest

from tests.message.algorithms import ALGORITHMS, CLIENTS, OPTIMUM, STARTS, federate
from tests.message.exchange import Cell, normal
from tests.message.unbiased import NAME as UNBIASED

ROUNDS = 80
CODECS = {
    # With the share of the raw bytes that its options come to, envelopes included.
    "nnc": ({"name": "nnc", "ratio": "3%"}, 0.035),
    "topk": ({"name": "topk", "keep": "5%"}, 0.07),
    "stc": ({"name": "stc", "keep": "5%"}, 0.02),
    "fedzip": ("fedzip", 0.027),
    "fp16": ("fp16", 0.51),
}


@cache
def run(algorithm, start, codec, faults, **naming):
    cell = Cell(CLIENTS, codec=CODECS[codec][0] if codec in CODECS else codec)
    distance = federate(cell, ALGORITHMS[algorithm](start), ROUNDS, faults, **naming)
    return distance, cell.share("uplink"), cell.share("downlink")


@pytest.mark.parametrize(
    "start, faults, codec",
    [*product(["zeros", "pretrained"], [True], CODECS), ("random", False, "stc")],
)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_it_converges_where_the_uncompressed_run_does(algorithm, start, faults, codec):
    distance, uplink, downlink = run(algorithm, start, codec, faults)
    at_first = np.mean(np.square(STARTS[start] - OPTIMUM))
    assert distance < 2 * run(algorithm, start, "none", faults)[0] + 0.003 * at_first
    budget = CODECS[codec][1]
    assert uplink < budget
    # Key frames come on top, and the blocks that a client missed while it was away.
    assert downlink < (2 * budget + 0.1 if faults else budget + 0.05)


@pytest.mark.parametrize("codec", ["nnc", "topk", "stc"])
@pytest.mark.parametrize("algorithm", ["differences", "gradients"])
def test_one_algorithm_learns_alike_in_any_style(algorithm, codec):
    distance, *shares = run(algorithm, "pretrained", codec, True)
    wanted, *wanted_shares = run("weights", "pretrained", codec, True)
    assert distance == pytest.approx(wanted, rel=0.25)
    assert shares == pytest.approx(wanted_shares, rel=0.1)


def backwards(records):
    return list(records)[::-1]


@pytest.mark.parametrize("codec", ["nnc", "stc"])
@pytest.mark.parametrize("algorithm", ["scaffold", "momentum", "teacher"])
def test_names_and_order_change_neither_bytes_nor_error(algorithm, codec):
    changed = run(algorithm, "pretrained", codec, True, rename=str.upper, order=backwards)
    assert changed == pytest.approx(run(algorithm, "pretrained", codec, True), rel=0.02)


def test_an_unbiased_codec_gets_no_error_feedback_unless_asked():
    def distance(rounds, **options):
        cell = Cell(CLIENTS, codec={"name": UNBIASED, "downlink": "none", **options})
        return federate(cell, ALGORITHMS["gradients"]("random"), rounds)

    assert distance(40) < 0.01
    assert distance(10, error_accumulation="after") > 10


def test_an_unbiased_codecs_error_does_not_grow_on_the_downlink():
    cell, weights = Cell(codec=UNBIASED), normal(0, 4000)
    for round_ in range(1, 40):
        weights = weights + normal(round_, 4000, scale=0.01)
        seen = cell.exchange({"a": {"w": weights}}, lambda _: {})[0]["a"]["w"]
    assert np.mean(np.square(seen - weights)) < 10 * 0.01**2


@pytest.mark.parametrize("ratio", [0.01, 0.02])
def test_signs_get_through_at_under_a_bit_each(ratio):
    cell = Cell(CLIENTS, codec={"name": "nnc", "ratio": ratio})
    assert federate(cell, ALGORITHMS["signs"]("zeros"), ROUNDS) < 0.05
    assert cell.share("uplink") < ratio + 0.005


def test_a_frozen_record_is_never_edited_and_is_sent_once():
    cell, algorithm, teachers = Cell(CLIENTS, codec="stc"), ALGORITHMS["teacher"]("random"), []
    train = algorithm.train
    algorithm.train = lambda k, given, state: (
        teachers.append(given["teacher"]) or train(k, given, state)
    )
    federate(cell, algorithm, 10)
    assert all(np.array_equal(teacher, STARTS["random"]) for teacher in teachers)
    assert cell.sizes[-CLIENTS - 1][2] < 400


def test_two_equal_records_stay_apart():
    """A proximal anchor equals the model in every request, but only the model is trained."""
    outcomes = []
    for order in list, backwards:
        cell, algorithm = Cell(CLIENTS, codec="stc"), ALGORITHMS["teacher"]("random")
        algorithm.aggregate = lambda mean, a=algorithm: a.records.update(mean, teacher=mean["w"])
        outcomes.append(federate(cell, algorithm, 40, order=order))
    assert outcomes[0] == pytest.approx(outcomes[1], rel=0.02)


def test_weights_that_the_server_never_sends_are_coded_against_their_last_value():
    cell, weights = Cell(codec={"name": "topk", "keep": "10%"}), normal(0, 4000)
    for round_ in range(1, 16):
        if round_ == 3:  # A lost reply must not part the two ends' last values.
            cell.answer(0, cell.send({})[0], lambda _: {"own": {"w": weights}})
            cell.server.abandon(cell.message, 0)
        back = cell.exchange({}, lambda _: {"own": {"w": weights}})[1]["own"]["w"]
    np.testing.assert_allclose(back, weights, atol=1e-6)
    assert max(size for way, _, size in cell.sizes if way == "uplink") < 0.13 * weights.nbytes


def test_a_reply_may_name_its_arrays_differently():
    cell, weights, update = Cell(codec="topk"), normal(0, 4000), normal(1, 4000, scale=0.01)
    _, back = cell.exchange({"a": {"fc": weights}}, lambda g: {"b": {"0": g["a"]["fc"] + update}})
    assert np.abs(back["b"]["0"] - weights).max() == pytest.approx(np.abs(update).max(), rel=1e-3)
