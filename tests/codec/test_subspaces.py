"""The bases that `nnc` finds in earlier updates."""

import os
import subprocess
import sys

import numpy as np
import pytest

from testbed.codec.base import Context
from testbed.codec.nnc.householder import Basis
from testbed.codec.nnc.subspace import leading_basis
from tests.codec.test_nnc import AWKWARD, size_of
from tests.codec.updates import codec, error_of, low_rank, noise, round_trip, update


def along_the_same_inputs(seed, shape):
    """Each update has new outputs for the same four patterns of inputs."""
    strong = np.einsum(
        "ik...,kj->ij...", noise(seed, shape[0], 4, *shape[2:]), noise(99, 4, shape[1])
    )
    return {"w": strong + noise(seed + 50, *shape, scale=0.3)}


@pytest.mark.parametrize(
    ("shape", "most"), [((8, 768), 0.2), ((700, 40), 1), ((64, 64), 0.8), ((24, 96, 3, 3), 0.6)]
)
def test_directions_that_recur_are_not_paid_for_again(shape, most):
    arrays, *history = (along_the_same_inputs(seed, shape) for seed in range(3))
    context = Context(history=history)
    plain = size_of(arrays, context, error=0.1, subspaces=False)
    assert size_of(arrays, context, error=0.1) < most * plain


@pytest.mark.parametrize("name", AWKWARD)
def test_an_unrelated_history_costs_next_to_nothing(name):
    arrays = {name: AWKWARD[name]}
    context = Context(history=[{name: noise(77, *AWKWARD[name].shape)}])
    decoded, size = round_trip(codec(error=0.1), arrays, context)
    assert error_of(arrays[name], decoded[name]) <= 0.1001
    assert size <= 1.05 * size_of(arrays, context, error=0.1, subspaces=False) + 4


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize("error", [0.3, 1e-8])
def test_error_holds_when_an_update_comes_again(name, error):
    arrays = {name: AWKWARD[name]}
    decoded, _ = round_trip(codec(error=error), arrays, Context(history=[arrays, arrays]))
    assert error_of(arrays[name], decoded[name]) <= 1.001 * error


def test_the_history_is_left_as_it_was():
    history = [update(0), update(1)]
    round_trip(codec(), update(0), Context(history=history))
    np.testing.assert_equal(history, [update(0), update(1)])


def test_a_basis_spans_its_vectors_in_order_and_is_orthonormal_even_for_zeros():
    vectors = noise(0, 37, 9)
    vectors[:, 4] = 0
    found = Basis.spanning(vectors).first_vectors()
    np.testing.assert_allclose(found.T @ found, np.eye(9), atol=1e-5)
    np.testing.assert_allclose(found @ np.triu(found.T @ vectors), vectors, atol=1e-5)


def test_the_leading_basis_holds_nearly_as_much_as_the_singular_vectors():
    matrix = low_rank(0, 300, 120, rank=16) * np.float32(1e-20)
    vectors = leading_basis([matrix]).first_vectors().astype(np.float64)
    best = np.square(np.linalg.svd(matrix.astype(np.float64))[1][:16]).sum()
    assert np.square(vectors.T @ matrix).sum() == pytest.approx(best, rel=1e-3, abs=0)


def test_the_basis_has_the_same_bits_whatever_blas_runs():
    program = (
        "from testbed.codec.nnc.subspace import leading_basis\n"
        "from tests.codec.updates import digest, noise\n"
        "basis = leading_basis([noise(0, 900, 700), noise(1, 700, 900).T])\n"
        "print(digest({'': basis.first_vectors()}))"
    )
    choices = ({"OPENBLAS_CORETYPE": "Nehalem", "OPENBLAS_NUM_THREADS": "1"}, {})
    first, second = (
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | choice)
        for choice in choices
    )
    assert first == second
