"""The steps that `nnc` gives arrays by their weights."""

import numpy as np
import pytest

from testbed.codec.base import Context
from testbed.codec.nnc.sensitivity import step_offsets
from tests.codec.updates import codec, digest, error_of, noise, round_trip

SHAPES = {"stem": (32, 48), "body": (256, 512), "head": (10, 256)}
BASE = {name: noise(seed, *shape) for seed, (name, shape) in enumerate(SHAPES.items())}
# As after Adam, every weight has moved about as far.
CHANGE = {name: noise(9 + len(array), *array.shape, scale=0.01) for name, array in BASE.items()}


def test_a_step_goes_as_the_root_of_the_norm():
    base = {"small": np.ones((4, 16)), "large": np.ones((32, 32)), "heavy": np.full((2, 32), 16.0)}
    changes = {name: np.full_like(array, 1e-6, np.float32) for name, array in base.items()}
    assert step_offsets(changes, base) == pytest.approx({"small": -1, "large": 0, "heavy": 1})


def test_matrices_of_like_sizes_keep_one_step():
    base = {"inputs": np.ones((64, 16)), "outputs": np.ones((8, 16)), "bias": np.ones(8)}
    assert step_offsets(base, base) == {}


def test_an_update_that_shows_its_gradients_keeps_one_step():
    as_after_sgd = {name: array / np.linalg.norm(BASE[name]) for name, array in CHANGE.items()}
    assert step_offsets(as_after_sgd, BASE) == {}


def test_a_frozen_layer_does_not_pass_for_sgd():
    frozen = {"frozen": np.zeros((1024, 1024), np.float32)}
    assert step_offsets(CHANGE | frozen, BASE | {"frozen": noise(0, 1024, 1024)})["head"] < -1


@pytest.mark.parametrize("options", [{"ratio": 0.01}, {}])
def test_small_layers_are_not_drowned_out_by_a_large_one(options):
    weighed, _ = round_trip(codec(**options), CHANGE, Context(base=BASE))
    plain, _ = round_trip(codec(sensitivity=False, **options), CHANGE, Context(base=BASE))
    for name in ("stem", "head"):
        assert error_of(CHANGE[name], weighed[name]) < error_of(CHANGE[name], plain[name]) / 4


@pytest.mark.parametrize("options", [{"error": 0.3}, {"qp": -28}, {"opt_qp": True}])
def test_options_that_set_the_steps_keep_them(options):
    weighed, _ = round_trip(codec(**options), CHANGE, Context(base=BASE))
    plain, _ = round_trip(codec(sensitivity=False, **options), CHANGE, Context(base=BASE))
    assert digest(weighed) == digest(plain)


@pytest.mark.parametrize(
    "stem",
    [
        np.zeros((32, 48), np.float32),
        np.full((32, 48), np.nan, np.float32),
        np.full((32, 48), 1e300),
        np.full((32, 48), 3e38, np.float32),
        np.ones((32, 48), np.float16),
        np.ones((48, 32), np.int64).T,
        np.ones(7, np.float32),
    ],
)
def test_the_budget_is_met_and_spent_whatever_the_base_holds(stem):
    decoded, size = round_trip(codec(ratio=0.02), CHANGE, Context(base=BASE | {"stem": stem}))
    assert 0.95 < size / (0.02 * sum(array.nbytes for array in CHANGE.values())) <= 1
    assert all(error_of(CHANGE[name], decoded[name]) < 0.9 for name in CHANGE)


@pytest.mark.parametrize("seed", range(20))
def test_the_default_error_holds_whatever_the_scales(seed):
    draw = np.random.default_rng(seed)
    base = {name: array * 10 ** draw.uniform(-6, 6) for name, array in BASE.items()}
    changes = {name: array * np.float32(draw.uniform(0.9, 1.1)) for name, array in CHANGE.items()}
    decoded, _ = round_trip(codec(), changes, Context(base=base))
    wanted, got = (np.concatenate(list(each.values()), axis=None) for each in (changes, decoded))
    assert error_of(wanted, got) <= 0.5
    assert all(error_of(changes[name], decoded[name]) < 0.95 for name in changes)
