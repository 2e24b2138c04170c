"""The parts of `benchmarks.codec` on which its closed-loop figures rest."""

import math
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest

from benchmarks.codec import loops
from benchmarks.codec.peer import NNCodec
from testbed.codec.base import Context, StreamError
from tests.codec.updates import noise

needs_peer = pytest.mark.skipif(not find_spec("nncodec"), reason="`make peers` installs nncodec")
SHAPES = {"w": (64, 200), "b": (64,)}


def differences(sender, count):
    """Not zero in the same places each time, with a bias that is rounded to zero."""
    scales = np.float32(4) * (noise(sender, *SHAPES["w"]) > 0.5)
    return [
        {"w": scales * noise(100 * sender + n + 10, *SHAPES["w"]), "b": noise(n, 64, scale=1e-3)}
        for n in range(count)
    ]


@needs_peer
def test_the_peer_keeps_a_history_for_each_sender_and_gains_by_it():
    receiver, worker = (NNCodec(NNCodec.Options(qp=-4)) for _ in range(2))
    sizes, memories = [], [{}, {}]
    for updates in zip(differences(1, 3), differences(2, 3), strict=True):
        for memory, update in zip(memories, updates, strict=True):
            coded = worker.encode(update, Context(base=update, memory=memory))
            decoded = receiver.decode(memoryview(coded.data), SHAPES, Context(base=update))
            np.testing.assert_equal(decoded, coded.decoded)
            assert np.abs(decoded["w"] - update["w"]).mean() < 0.5
            sizes.append(len(coded.data))
    assert max(sizes[2:]) < 0.8 * min(sizes[:2])


@needs_peer
def test_the_peer_refuses_a_difference_after_a_lost_one():
    sender, receiver = (NNCodec(NNCodec.Options(qp=-4)) for _ in range(2))
    context = Context(base=differences(1, 1)[0])
    _, second = (sender.encode(update, context) for update in differences(1, 2))
    with pytest.raises(StreamError, match="missed a message"):
        receiver.decode(memoryview(second.data), SHAPES, context)


def test_only_the_first_model_is_left_out_of_the_bytes():
    rows = [(1, "downlink", 1000), (1, "uplink", 10), (2, "downlink", 20), (2, "uplink", 30)]
    transfers = pd.DataFrame(rows, columns=["message", "direction", "payload_bytes"])
    assert loops.shares(transfers.assign(case="nnc", seed=0, raw_bytes=1000))["nnc", 0] == 0.02


def test_a_level_is_read_off_between_rungs_and_never_beyond_them():
    rows = [("nnc", 0.04, 0), ("nnc ratio=0.01", 0.01, -2), ("nncodec qp=0", 0.02, -9)]
    runs = pd.DataFrame(rows, columns=["case", "share", "change"]).assign(accuracy=0, loss_change=0)
    assert loops.share_to_reach("nnc", -1, runs) == pytest.approx(0.02)
    assert all(math.isnan(loops.share_to_reach("nnc", level, runs)) for level in (1, -3))


@pytest.mark.parametrize(
    ("first", "most_share", "visited"), [(8, 1, [8, 4, 2]), (1, 1, [1, 2, 4]), (1, 0.015, [1, 2])]
)
def test_a_ladder_is_climbed_until_the_level_lies_between_two_rungs(first, most_share, visited):
    def measure(case, codec, _):
        return pd.DataFrame({"share": [codec / 100], "change": [-3 / codec]})

    ladder = loops.Ladder({value: value for value in (16, 8, 4, 2, 1)}, first)
    assert [
        100 * runs["share"][0] for runs in loops.climb("a", ladder, most_share, measure)
    ] == visited


def test_only_rivals_near_the_best_get_all_seeds_even_if_the_best_was_lucky():
    needs = {"lucky": (1, 2.4), "steady": (2, 2), "weak": (6, 6)}

    def measure(seeds, case, share, _):
        change = -needs[case.split()[0]][seeds > 1] / share
        runs = {"seed": range(seeds), "case": case, "share": share, "change": change}
        return pd.DataFrame(runs).assign(accuracy=0, loss_change=0)

    ladder = loops.Ladder({value: value for value in (8, 5, 3, 1.7, 1.2, 0.8)}, 3)
    climbed = loops.screen(dict.fromkeys(needs, ladder), partial(measure, 1), partial(measure, 3))
    assert [runs["seed"].nunique() for runs in climbed.values()] == [3, 3, 1]


def test_the_jackknife_gives_a_mean_its_standard_error():
    runs = pd.DataFrame({"seed": range(4), "change": [1.0, -2.0, 0.5, 3.0]})
    expected = runs["change"].mean(), runs["change"].sem()
    assert loops.jackknife(lambda some: some["change"].mean(), runs) == pytest.approx(expected)
