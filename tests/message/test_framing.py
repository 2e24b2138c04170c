import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from testbed.core.delivery import Delivery
from testbed.core.nodes import SERVER
from testbed.message.parcel import Parcel
from tests.message.coarse import NAME as COARSE
from tests.message.exchange import Cell, echo, normal

arrays = hnp.arrays(
    st.sampled_from(["f2", "f4", "f8", "i1", "i8", "u4", "?"]),
    hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4),
)
names = st.text(max_size=5)
records = st.dictionaries(names, st.dictionaries(names, arrays, max_size=4), max_size=3)
EXACT = {
    "counter": np.array(7, np.int64),
    "averaged counter": np.array(31.5),
    "large": np.array([2**53 + 1], np.int64),
    "mask": np.array([True, False, True]),
    "whole floats": np.arange(600.0),
    "float mask": np.float32(np.arange(2000) % 3 == 0),
    "masked vector": np.random.default_rng(0).integers(2**32, size=500, dtype=np.uint32),
    "empty": np.zeros((0, 3), np.float32),
}
SETTINGS = {
    **{name: {"codec": name} for name in ("none", "fp16", "topk", "stc", "fedzip", "nnc")},
    "noise": {"noise": {"name": "awgn", "snr": "0dB"}},
    "differential": {"noise": {"name": "awgn", "snr": "0dB", "differential": True}},
    "keep": {"missing": "keep"},
    "rescale": {"missing": "rescale", "codec": "fp16"},
}


def described(records):
    return [
        (record, [(name, a.dtype, a.shape, a.tobytes()) for name, a in arrays.items()])
        for record, arrays in records.items()
    ]


@given(records)
def test_without_a_codec_everything_arrives_bit_for_bit(sent):
    cell = Cell()
    seen, back = cell.exchange(sent, echo)
    assert described(seen) == described(back) == described(sent)
    assert all(raw == payload for _, raw, payload in cell.sizes)


@settings(max_examples=60)
@given(st.lists(records, min_size=1, max_size=3))
def test_a_codec_keeps_the_layout_and_what_is_not_finite(messages):
    cell = Cell(codec="fp16")
    for sent in messages * 2:
        for got in cell.exchange(sent, echo):
            assert [(r, [entry[:3] for entry in arrays]) for r, arrays in described(got)] == [
                (r, [entry[:3] for entry in arrays]) for r, arrays in described(sent)
            ]
            for record, arrays in sent.items():
                for name, array in arrays.items():
                    odd = ~np.isfinite(array)
                    np.testing.assert_array_equal(got[record][name][odd], array[odd])


def test_large_arrays_are_not_copied():
    cell, weights = Cell(clients=3), normal(0, 10**5)
    parcels = {client: Parcel(b"", {"a": {"w": weights}}) for client in range(3)}
    ((send, _),) = cell.server.pack(1, 1, "train", parcels)
    assert np.shares_memory(np.frombuffer(send.shared_pieces[-1], np.uint8), weights)
    shared = b"".join(send.shared_pieces)
    delivery = Delivery(1, SERVER, shared, b"".join(send.own_pieces[2]))
    got = cell.clients[2].unpack(delivery).records["a"]["w"]
    assert np.shares_memory(got, np.frombuffer(shared, np.uint8))


@pytest.mark.parametrize("case", SETTINGS)
def test_exact_arrays_and_variances_survive_everything(case):
    cell = Cell(**SETTINGS[case])
    loss = 0.5 if cell.settings.missing else 0.0
    variances = np.tile(np.float32([1e-6, 1e-3, 1.0]), 1000)
    weights, rng = normal(0, 60, 50), np.random.default_rng(0)

    def train(given):
        jump = rng.uniform(0.01, 2, variances.shape).astype(np.float32)
        step = normal(cell.message, 60, 50, scale=0.1)
        return {"a": {"0": given["a"]["0"] + step, "1": variances * jump, **EXACT}}

    model = {"a": {"0": weights, "1": variances, **EXACT}}
    for _ in range(6):
        seen, model = cell.exchange(model, train, down_loss=loss, up_loss=loss)
        for got in seen["a"], model["a"]:
            assert described({"a": {name: got[name] for name in EXACT}}) == described({"a": EXACT})
            assert got["1"].min() >= 0


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_a_model_may_change_its_type_between_rounds(dtype):
    cell, weights = Cell(codec=COARSE), normal(0, 500)
    for kind in np.float32, dtype, dtype, np.float32:
        weights = weights + normal(cell.message + 1, 500, scale=0.05)
        seen, back = cell.exchange(
            {"a": {"w": weights.astype(kind)}},
            lambda given: {"a": {"w": given["a"]["w"].astype(np.float32)}},
        )
        assert (seen["a"]["w"].dtype, back["a"]["w"].dtype) == (kind, np.float32)
        np.testing.assert_allclose(seen["a"]["w"].astype(np.float32), weights, atol=0.08)
        np.testing.assert_allclose(back["a"]["w"], weights, atol=0.02)
