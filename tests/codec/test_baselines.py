import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbed.codec import stream
from testbed.codec.base import Context
from testbed.codec.bits import read_run_lengths, write_run_lengths
from testbed.codec.rotation import rotate
from tests.codec.updates import codec, error_of, low_rank, noise, round_trip

ARRAYS = {"w": noise(0, 200, 500), "weak": noise(1, 100, 100, scale=1e-4)}


def entropy(share):
    return -share * math.log2(share) - (1 - share) * math.log2(1 - share)


@pytest.mark.parametrize("name", ["topk", "stc"])
def test_the_largest_values_of_each_array_are_kept(name):
    decoded, _ = round_trip(codec(name, keep="2%"), ARRAYS)
    for key, array in ARRAYS.items():
        kept = decoded[key] != 0
        assert kept.mean() == 0.02
        assert np.abs(array[kept]).min() >= np.abs(array[~kept]).max()
        ternary = np.sign(array[kept]) * np.abs(array[kept]).mean()
        np.testing.assert_allclose(
            decoded[key][kept], array[kept] if name == "topk" else ternary, 1e-5
        )


@pytest.mark.parametrize("keep", [0.003, 0.01, 0.1])
def test_stc_codes_places_near_their_entropy(keep):
    bits = 8 * round_trip(codec("stc", keep=keep), ARRAYS)[1] - 8 * 80
    assert bits < 1.03 * 110_000 * (entropy(keep) + keep)


def test_fedzip_has_a_cluster_each_side_of_zero():
    skewed = {"w": np.where(ARRAYS["w"] > 0, 1.5 * ARRAYS["w"], ARRAYS["w"])}
    clustered, ternary = (round_trip(codec(n, keep=0.5), skewed)[0]["w"] for n in ("fedzip", "stc"))
    low, zero, high = np.unique(clustered)
    assert zero == 0 < -low < high
    assert error_of(skewed["w"], clustered) < error_of(skewed["w"], ternary)


def test_ties_do_not_exceed_the_share():
    decoded, _ = round_trip(codec("topk", keep=0.1), {"w": np.full(1000, -0.5, np.float32)})
    assert np.count_nonzero(decoded["w"]) == 100


def test_fp16_halves_the_bytes():
    decoded, size = round_trip(codec("fp16"), ARRAYS)
    assert 0 < size - 2 * 110_000 < 80
    assert (decoded["w"] == ARRAYS["w"].astype(np.float16)).all()


@given(st.lists(st.just(0) | st.integers(-3, 3) | st.integers(-(2**31), 2**31), max_size=60))
def test_run_lengths_come_back_and_take_the_bits_of_gamma_codes(levels):
    data = write_run_lengths(np.array(levels, np.int64))
    assert read_run_lengths(memoryview(data), len(levels)).tolist() == levels
    places = np.flatnonzero(levels).tolist()
    numbers = [len(places) + 1, *np.diff([-1, *places]).tolist(), *filter(None, levels)]
    assert len(data) == math.ceil((sum(2 * n.bit_length() - 1 for n in numbers) + len(places)) / 8)


@pytest.mark.parametrize("length", [1, 2, 3, 64, 100, 1023])
def test_the_rotation_is_orthonormal_and_spreads_every_value(length):
    matrix = rotate(np.eye(length, dtype=np.float32), seed=5)
    np.testing.assert_allclose(matrix @ matrix.T, np.eye(length), atol=1e-5)
    np.testing.assert_allclose(rotate(matrix, 5, backward=True), np.eye(length), atol=1e-5)
    assert length < 64 or 2.5 < np.mean(matrix**4) * length**2 < 4


SKEWED = {"w": np.exp(noise(0, 20, 30)) - 1, "b": noise(1, 7, scale=1e-3)}


@pytest.mark.parametrize(
    "options",
    [
        {"name": "qsgd", "levels": 1},
        {"name": "qsgd", "levels": 2, "norm": "l2", "bucket": 64},
        {"name": "rlgamma", "step": 3},
        {"name": "eden", "bits": 1},
        {"name": "eden", "bits": 0.3},
    ],
    ids=str,
)
def test_unbiased_codecs_average_out_and_want_no_error_feedback(options):
    chosen = codec(**options)
    draws = [stream.pack(chosen, SKEWED, Context(seed=seed)).decoded["w"] for seed in range(200)]
    single = np.mean([error_of(SKEWED["w"], draw) for draw in draws])
    assert error_of(SKEWED["w"], np.mean(draws, axis=0)) < 1.3 * single / len(draws)
    assert not chosen.error_feedback


def test_qsgd_keeps_within_its_papers_bounds():
    size = 10_000
    arrays = {"w": noise(0, size)}
    decoded, stream_bytes = round_trip(codec("qsgd", levels=100, norm="l2", bucket=size), arrays)
    assert error_of(arrays["w"], decoded["w"]) < 1 and 8 * stream_bytes < 2.8 * size + 32


def test_rlgamma_rounds_to_a_neighbouring_step():
    decoded, _ = round_trip(codec("rlgamma", step=0.25), ARRAYS)
    assert not (decoded["w"] % 0.25).any() and np.abs(decoded["w"] - ARRAYS["w"]).max() < 0.25


def test_sign_sends_a_bit_a_value_and_each_arrays_mean_magnitude():
    decoded, size = round_trip(codec("sign"), ARRAYS)
    assert 0 < size - 110_000 / 8 < 80 and codec("sign").error_feedback
    for key, array in ARRAYS.items():
        np.testing.assert_allclose(decoded[key], np.sign(array) * np.abs(array).mean(), 2**-8)


@pytest.mark.parametrize(
    ("bits", "error"), [(0.1, 14.71), (1, 0.571), (1.5, 0.317), (2, 0.133), (8, 4.1e-5)]
)
def test_eden_has_its_papers_error_in_every_array(bits, error):
    arrays = ARRAYS | {"skewed": np.exp(noise(2, 200_000)) - 1}
    decoded, size = round_trip(codec("eden", bits=bits), arrays)
    assert 0 < size - bits * 310_000 / 8 < 100
    for key, array in arrays.items():
        assert error_of(array, decoded[key]) == pytest.approx(error, rel=0.08)


def test_powersgd_finds_the_best_factors_from_its_warm_start():
    arrays = {"w": low_rank(0, 40, 90, rank=6).reshape(40, 10, 3, 3), "b": noise(1, 40)}
    strengths = np.linalg.svd(arrays["w"].reshape(40, -1), compute_uv=False) ** 2
    context, errors = Context(), []
    for _ in range(20):
        decoded, size = round_trip(codec("powersgd", rank=2), arrays, context)
        errors.append(error_of(arrays["w"], decoded["w"]))
    assert errors[0] > errors[-1] == pytest.approx(strengths[2:].sum() / strengths.sum(), rel=0.01)
    assert error_of(arrays["b"], decoded["b"]) < 1e-5 and 0 < size - 2 * (2 * 130 + 40) < 80
