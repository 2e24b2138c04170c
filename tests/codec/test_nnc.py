import csv
import math
import tracemalloc
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file
from threadpoolctl import threadpool_limits

from testbed.codec import stream
from testbed.codec.base import Context
from testbed.codec.measure import relative_error
from testbed.codec.nnc import basis, syntax, threads
from testbed.codec.nnc.entropy import EntropyEncoder
from tests.codec.updates import codec, error_of, low_rank, noise, round_trip, update
from tests.support import public_data


def size_of(arrays, context=None, **options):
    return round_trip(codec(**options), arrays, context)[1]


def step_of(qp):
    return (4 + qp % 4) * 2.0 ** (qp // 4 - 2)


@pytest.mark.parametrize("error", [0.5, 0.1, 0.01, 1e-5, 1e-9])
@pytest.mark.parametrize("use_dq", [True, False])
def test_error_is_met_and_not_wasted(error, use_dq):
    decoded, _ = round_trip(codec(error=error, use_dq=use_dq), update())
    assert 0.9 * error < relative_error(update(), decoded) <= 1.001 * error


@pytest.mark.parametrize("scale", [1e-36, 1e-12, 1e-4, 1e4])
def test_error_is_free_of_scale(scale):
    arrays = update(scale=scale)
    decoded, size = round_trip(codec(error=0.1), arrays)
    assert 0.09 < relative_error(arrays, decoded) <= 0.1
    assert size == pytest.approx(size_of(update(), error=0.1), rel=0.03)


AWKWARD = {
    "constant": np.full((64, 64), 0.1, np.float32),
    "one value": np.float32(0.3) * np.eye(1, 9000, 77, np.float32).reshape(90, 100),
    "sparse": noise(0, 200, 200) * (noise(1, 200, 200) > 2.5),
    "heavy tails": noise(0, 100, 100) / np.abs(noise(1, 100, 100)),
    "signs": np.sign(noise(0, 100, 100)) / 1000,
    "rank one": low_rank(0, 100, 300, rank=1, rest=0),
    "few rows used": noise(0, 2000, 32) * (noise(1, 2000, 1) > 2),
    "long vector": noise(0, 10_000),
    "vector with a zero tail": np.pad(noise(0, 4000), (0, 500)),
    "thin": noise(0, 3, 5000),
    "scalar": np.array(0.3, np.float32),
    "depthwise": noise(0, 96, 1, 3, 3),
    "first layer": noise(0, 64, 1, 7, 7),
    "volume": noise(0, 8, 4, 3, 3, 3),
    "positions": noise(0, 1, 50, 64),
    "cut in two": low_rank(0, 1030, 1040),
}


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize("error", [0.3, 0.001])
def test_error_holds_for_awkward_arrays(name, error):
    decoded, _ = round_trip(codec(error=error), {name: AWKWARD[name]})
    assert error_of(AWKWARD[name], decoded[name]) <= 1.001 * error


@pytest.mark.parametrize("ratio", [0.01, 0.03, 0.2])
@pytest.mark.parametrize("arrays", [update(), {"w": AWKWARD["heavy tails"]}, {"v": noise(0, 9000)}])
def test_ratio_is_a_budget_for_the_whole_stream(ratio, arrays):
    budget = ratio * sum(array.nbytes for array in arrays.values())
    assert 0.9 * budget < size_of(arrays, ratio=ratio) <= budget


GAUSSIAN = noise(0, 256, 256, scale=1e-3)
SIGNS, CHANCE = np.sign(GAUSSIAN) / 1000, np.random.default_rng(1).random((256, 256), np.float32)
LIGHT_TAILS = {
    "signs": SIGNS,
    "Adam's first step": GAUSSIAN / (np.abs(GAUSSIAN) + 1e-6) / 1000,
    "uniform": SIGNS * CHANCE,
    "ternary": SIGNS * (CHANCE < 0.5),
    "sparse ternary": SIGNS * (CHANCE < 0.05),
    "two magnitudes": SIGNS * (1 + (CHANCE < 0.2) * np.float32(2)),
    "signs with outliers": SIGNS * (1 + (CHANCE < 0.001) * np.float32(9)),
    "a vector of signs": SIGNS.reshape(-1),
    "kernels of signs": SIGNS.reshape(64, 64, 4, 4),
}


@pytest.mark.parametrize("ratio", [0.005, 0.015, 0.03])
@pytest.mark.parametrize("name", LIGHT_TAILS)
def test_any_distribution_spends_its_budget_and_does_as_well_as_a_gaussian(name, ratio):
    array = LIGHT_TAILS[name]
    decoded, size = round_trip(codec(ratio=ratio), {"w": array})
    gaussian, _ = round_trip(codec(ratio=ratio), {"w": GAUSSIAN})
    assert 0.9 < size / (ratio * array.nbytes) <= 1
    assert error_of(array, decoded["w"]) < 1.02 * error_of(GAUSSIAN, gaussian["w"])


def test_signs_beside_other_values_are_not_starved_and_cost_no_more_for_an_error():
    arrays = {"signs": SIGNS, "other": noise(5, 256, 256, scale=1e-3)}
    decoded, size = round_trip(codec(error=0.5), arrays)
    assert all(error_of(array, decoded[name]) < 0.6 for name, array in arrays.items())
    assert size < 1.03 * size_of(arrays | {"signs": GAUSSIAN}, error=0.5)


@pytest.mark.parametrize("control", [{"error": 0.1}, {"ratio": 0.02}, {"qp": -28}])
def test_slices_give_the_same_bits_on_any_number_of_threads(monkeypatch, control):
    arrays = {f"{n}.{name}": array for n in range(5) for name, array in update(n).items()}
    arrays["signs"] = SIGNS * 10
    whole = size_of(arrays, **control)
    monkeypatch.setattr(syntax, "_SLICE_VALUES", 30_000)
    streams = []
    for count in (1, 2, 3):
        with threadpool_limits(count):
            streams.append(stream.pack(codec(**control), arrays).to_bytes())
            decoded, size = round_trip(codec(**control), arrays)
    assert len(set(streams)) == 1 and whole != size == pytest.approx(whole, rel=0.05)
    assert relative_error(arrays, decoded) <= control.get("error", 1)


@pytest.mark.parametrize("error", [0.2, 0.1])
def test_the_step_of_a_layer_with_unused_inputs_is_found_in_one_pass(error):
    with patch.object(
        EntropyEncoder, "finish", autospec=True, side_effect=EntropyEncoder.finish
    ) as finish:
        size_of({"w": noise(0, 128, 784) * (noise(1, 784) > 0)}, error=error)
    assert finish.call_count == 1


def test_the_default_is_gentle_where_no_later_round_makes_up_for_it():
    assert 0.009 < relative_error(update(), round_trip(codec(), update())[0]) <= 0.01


@pytest.mark.parametrize(
    ("array", "errors", "shares"),
    [
        (low_rank(0, 200, 300, rest=0.1), (0.04, 0.05), (0, 0.01)),
        (low_rank(0, 200, 300, rest=1), (0.05, 0.5), (0.016, 0.02)),
        (noise(0, 200, 300), (0.45, 0.5), (0.018, 0.022)),
        (noise(0, 20, 30), (0.04, 0.05), (0.05, 0.2)),
    ],
    ids=["easy", "usual", "white", "small"],
)
def test_the_default_error_of_a_difference_follows_its_bytes(array, errors, shares):
    decoded, size = round_trip(codec(), {"w": array}, Context(base={"w": array}))
    assert errors[0] < error_of(array, decoded["w"]) <= errors[1]
    assert shares[0] < size / array.nbytes < shares[1]


@pytest.mark.parametrize(
    "loud",
    [noise(9, 64, scale=2), noise(9, 16, 64, scale=0.2), noise(9, 300, 300, scale=10)],
    ids=["statistics", "embedding", "most values"],
)
@pytest.mark.parametrize("control", [{"error": 0.1}, {"ratio": 0.05}])
def test_no_array_is_starved_by_one_that_holds_most_of_the_energy(loud, control):
    arrays = update() | {"0": loud}
    assert np.square(loud).sum() > 0.8 * sum(np.square(a).sum() for a in arrays.values())
    decoded, _ = round_trip(codec(**control), arrays)
    assert max(error_of(array, decoded[name]) for name, array in arrays.items()) < 0.33


def test_large_layers_that_hardly_move_do_not_take_the_budget_from_those_that_do():
    arrays = {f"early{n}": noise(n, 16 << n, 64 << n, scale=4.0**-n) for n in range(4)}
    arrays |= {f"late{n}": noise(n, 256, 1024, scale=0.005 / (1 + n)) for n in range(3)}
    errors = [
        relative_error(arrays, round_trip(codec(ratio=ratio), arrays)[0])
        for ratio in (0.005, 0.01, 0.02, 0.03)
    ]
    assert errors == sorted(errors, reverse=True) and errors[2] < 0.005


def test_tiny_arrays_are_not_rounded_away():
    arrays = update() | {str(n): noise(n, 1 + n % 12, scale=0.003) for n in range(200)}
    decoded, _ = round_trip(codec(error=0.3), arrays)
    assert max(error_of(array, decoded[name]) for name, array in arrays.items()) < 0.7


def test_small_variances_keep_their_size():
    variances = np.resize(np.float32([1e-3, 0.05, 1.5]), 30)
    base = update(1) | {"v": np.ones(30, np.float32)}
    decoded, _ = round_trip(codec(), update() | {"v": variances - 1}, Context(base=base))
    np.testing.assert_allclose(1 + decoded["v"], variances, rtol=0.25)


def test_white_noise_costs_little_more_than_the_bound():
    arrays = {"w": noise(0, 200, 400)}
    bits = {dq: 8 * size_of(arrays, error=1 / 16, use_dq=dq) / 80_000 for dq in (True, False)}
    assert 2 < bits[True] < 2.11 < 2.2 < bits[False] < 2.3


@pytest.mark.parametrize(
    "array",
    [low_rank(0, 64, 300), noise(0, 32, 32, 1, 1) + noise(1, 32, 32, 3, 3, scale=0.2)],
    ids=["low rank", "smooth kernels"],
)
def test_the_transform_pays(array):
    assert size_of({"w": array}, error=0.05) < 0.5 * size_of(
        {"w": array}, error=0.05, transform=False
    )


def test_matrices_that_read_the_same_input_share_a_basis():
    def three(seeds):
        return {str(n): noise(n, 64, 12) @ noise(seed, 12, 64) for n, seed in enumerate(seeds)}

    assert size_of(three([7, 7, 7]), error=0.02) < 0.8 * size_of(three([7, 8, 9]), error=0.02)


@pytest.mark.parametrize("qp", [-38, -33, -27])
def test_qp_and_nonweight_qp_are_the_steps_of_the_slides(qp):
    plain = codec(qp=qp, nonweight_qp=qp - 9, use_dq=False, transform=False)
    decoded, _ = round_trip(plain, update())
    for name, array in update().items():
        step = step_of(qp if array.ndim > 1 else qp - 9)
        np.testing.assert_array_equal(decoded[name], np.round(array / np.float64(step)) * step)


def test_with_qp_vectors_are_fine_by_default():
    decoded, _ = round_trip(codec(qp=-10), update())
    assert not decoded["wide"].any()
    assert np.abs(decoded["conv.bias"] - update()["conv.bias"]).max() <= 2 * step_of(-75)


def test_opt_qp_gives_each_layer_the_qp_of_nncodec():
    """The QPs are those that nncodec 2.1.3 chooses for these arrays."""
    arrays = {
        "most": noise(0, 200, 100, scale=0.1),
        "large": noise(1, 100, 100, scale=0.1),
        "quiet": noise(2, 10, 100, scale=0.02),
    }
    decoded, _ = round_trip(codec(opt_qp=True, qp=-32, use_dq=False, transform=False), arrays)
    for (name, array), qp in zip(arrays.items(), (-27, -22, -28), strict=True):
        step = np.float64(step_of(qp))
        np.testing.assert_array_equal(decoded[name], np.round(array / step) * step)


def test_without_a_qp_opt_qp_still_makes_large_layers_coarser():
    arrays = {str(n): noise(n, rows, 100, scale=0.01) for n, rows in enumerate([10, 100, 100, 100])}
    decoded, _ = round_trip(codec(opt_qp=True, error=0.05), arrays)
    assert error_of(arrays["0"], decoded["0"]) < 0.4 * error_of(arrays["1"], decoded["1"])


@pytest.mark.parametrize("bitdepth", [1, 2, 4, 8, 16, 31])
def test_bitdepth_overrides_qp(bitdepth):
    decoded, _ = round_trip(codec(bitdepth=bitdepth, qp=0), update())
    for name, array in update().items():
        assert 1 < len(np.unique(decoded[name])) <= 2**bitdepth
        step = np.abs(array).max() / max(2 ** (min(bitdepth, 18) - 1) - 1, 1)
        assert np.abs(decoded[name] - array).max() <= step * (1 if bitdepth == 1 else 0.51)


def test_sparsity_is_a_target_for_the_whole_update_with_a_threshold_for_each_layer():
    arrays = {
        "normal": noise(0, 40, 100),
        "peaked": noise(1, 40, 100) ** 3 / 9,
        "b": noise(2, 2000),
    }
    options = {"sparsity": 0.6, "struct_spars_factor": 0, "qp": -40, "use_dq": False}
    decoded, _ = round_trip(codec(**options), arrays)
    assert sum((array == 0).sum() for array in decoded.values()) == 6000 and decoded["b"].all()
    assert (decoded["peaked"] == 0).mean() > (decoded["normal"] == 0).mean() + 0.1
    deltas = []
    for name in ("normal", "peaked"):
        array, kept = arrays[name], decoded[name] != 0
        assert np.abs(array[kept]).min() >= np.abs(array[~kept]).max()
        deltas.append((np.abs(array[kept]).min() - abs(array.mean())) / array.std())
    assert deltas[0] == pytest.approx(deltas[1], abs=0.01)


def test_weak_channels_go_after_the_weak_values():
    arrays = {"w": noise(0, 40, 400) * np.float32([0.5] * 10 + [1] * 30)[:, None]}
    decoded, _ = round_trip(codec(sparsity=0.1, qp=-30), arrays)
    assert decoded["w"].any(axis=1).tolist() == [False] * 10 + [True] * 30


def test_row_skipping_saves_bytes_on_empty_rows():
    arrays = {"w": noise(0, 400, 30) * (noise(1, 400, 1) > 0.5)}
    plain = {"qp": -8, "transform": False}
    assert size_of(arrays, **plain) < 0.9 * size_of(arrays, row_skipping=False, **plain)


@pytest.mark.parametrize(("tool", "age"), [("tca", 0), ("hdsp", 3)])
def test_temporal_tools_learn_where_values_are_significant(tool, age):
    active = noise(0, 64, 200) > 0.8
    history = [{"w": np.zeros((64, 200), np.float32)}] * age + [{"w": noise(1, 64, 200) * active}]
    arrays, context = {"w": noise(2, 64, 200) * active}, Context(history=history)
    plain = {"qp": -4, "use_dq": False, "transform": False, "tca": False}
    assert codec(**{tool: True}).history_depth > age
    assert size_of(arrays, context, **plain | {tool: True}) < 0.7 * size_of(
        arrays, context, **plain
    )


def test_a_history_that_is_odd_does_no_harm():
    odd = {
        "conv": np.full((24, 16, 3, 3), np.nan),
        "wide": noise(0, 3),
        "tall": np.ones((150, 40), int),
    }
    decoded, _ = round_trip(codec(error=0.1, hdsp=True), update(), Context(history=[odd, {}]))
    assert relative_error(update(), decoded) <= 0.1


@pytest.mark.parametrize(
    "names", [("bn.weight", "bn.bias", "bn.running_mean", "bn.running_var"), "0123"]
)
def test_bnf_keeps_the_layers_function_without_sending_its_statistics(names):
    def output(weight, bias, mean, variance):
        return weight * (np.array([[-1], [2]]) - mean) / np.sqrt(variance + 1e-5) + bias

    base = {name: 1 + noise(n, 32, scale=0.1) for n, name in enumerate(names)}
    context = Context(base=base | {"4": np.array(7)})
    for drift, is_folded in [(0.03, True), (0.2, False)]:
        change = {name: noise(n + 9, 32, scale=drift) for n, name in enumerate(names)}
        decoded, _ = round_trip(codec(bnf=True, qp=-75), change, context)
        assert (not decoded[names[2]].any() and not decoded[names[3]].any()) == is_folded
        wanted, got = (output(*(base[n] + given[n] for n in names)) for given in (change, decoded))
        np.testing.assert_allclose(got, wanted, atol=1e-4)


@pytest.mark.parametrize("shape", [(32, 16, 8, 8), (8, 10, 32, 32), (4, 50, 64), (32, 100)])
def test_activations(shape):
    arrays = {"x": np.maximum(noise(0, *shape), 0)}
    decoded, _ = round_trip(codec(error=0.05), arrays, Context("transient"))
    assert error_of(arrays["x"], decoded["x"]) <= 0.05 and decoded["x"].min() >= 0


CONTROLS = [
    {"error": 0.3},
    {"error": 1e-6},
    {"ratio": 0.001},
    {"ratio": 1},
    {"qp": -200},
    {"qp": 100},
]
SWITCHES = ["opt_qp", "use_dq", "bnf", "row_skipping", "tca", "hdsp", "transform", "subspaces"]


@settings(max_examples=150)
@given(
    shapes=st.lists(
        st.lists(st.sampled_from([1, 2, 3, 5, 18]), max_size=4), min_size=1, max_size=4
    ),
    exponents=st.lists(st.integers(-40, 5), min_size=4, max_size=4),
    control=st.sampled_from(CONTROLS),
    switches=st.fixed_dictionaries(dict.fromkeys(SWITCHES, st.booleans())),
    sparsity=st.sampled_from([0, 0.7]),
    kind=st.sampled_from(["model", "difference", "transient"]),
)
def test_both_ends_agree_under_any_options(shapes, exponents, control, switches, sparsity, kind):
    def draw(seed):
        return {
            str(n): noise(seed + n, *shape, scale=10.0 ** exponents[n])
            for n, shape in enumerate(shapes)
        }

    chosen = codec(sparsity=sparsity, **control, **switches)
    decoded, _ = round_trip(chosen, draw(0), Context(kind, draw(10), [draw(20)]))
    assert all(np.isfinite(array).all() for array in decoded.values())


def test_memory_stays_under_four_times_the_update():
    arrays = {str(n): low_rank(n, 128, 600) for n in range(24)}
    chosen = codec(error=0.1)
    chosen.warm_up()
    tracemalloc.start()
    stream.unpack(chosen, stream.pack(chosen, arrays).to_bytes())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * sum(array.nbytes for array in arrays.values())


def test_bytes_beside_the_tuned_peer():
    folder = public_data("updates")
    with (folder / "peer.csv").open() as file:
        points = list(csv.DictReader(file))
    shares = []
    for point in points:
        arrays, error = load_file(folder / point["file"]), float(point["rel_error"])
        decoded, size = round_trip(codec(error=error), arrays)
        assert relative_error(arrays, decoded) <= error
        shares.append(size / int(point["bytes"]))
    assert max(shares) <= 0.95 and math.prod(shares) ** (1 / len(shares)) <= 0.70


def test_bases_are_found_on_one_thread_and_the_pools_are_left_as_they_were(monkeypatch):
    def counts():
        return {pool["num_threads"] for pool in threads._POOLS.info()}

    seen, solve = [], basis.Family.solve
    monkeypatch.setattr(basis.Family, "solve", lambda self: seen.append(counts()) or solve(self))
    with threadpool_limits(2):
        size_of(update())
        assert counts() == {2}
    assert seen and all(each == {1} for each in seen)
