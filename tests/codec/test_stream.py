import tracemalloc
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from testbed.codec import header, layout, stream
from testbed.codec.base import Context, StreamError
from testbed.core.errors import InputError
from tests.codec.updates import LOSSY, codec, error_of, noise, round_trip, update

EVERY = pytest.mark.parametrize("name", ["none", *LOSSY])
FLOAT_TYPES = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, ">f4"]


@EVERY
def test_names_order_shapes_and_types_come_back(name):
    arrays = {
        f"z/é {np.dtype(kind)} {shape}": noise(1, *shape).astype(kind)
        for kind in FLOAT_TYPES
        for shape in [(), (0,), (0, 3), (1,), (7,), (1, 9), (6, 5), (2, 3, 4), (5, 4, 3, 2)]
    }
    arrays |= {"": noise(2, 9, 8).T, "strided": noise(3, 20, 20)[::2, ::3]}
    arrays["read-only"] = np.frombuffer(noise(4, 8, 8).tobytes(), np.float32).reshape(8, 8)
    fine = {"eden": {"bits": 4}, "rlgamma": {"step": 0.1}}.get(name, {})
    decoded, _ = round_trip(codec(name, **fine), arrays)
    assert all(error_of(a, decoded[key]) < 0.75 for key, a in arrays.items() if a.size)


@EVERY
def test_no_arrays_at_all(name):
    assert round_trip(codec(name), {})[0] == {}


@EVERY
def test_exact_arrays_and_secure_aggregation_masks_are_lossless(name):
    rng = np.random.default_rng(0)
    exact = {
        "counter": np.array(2**53 + 1),
        "counter after FedAvg": np.array(12345678.0),
        "whole floats": np.arange(-50, 50, dtype=np.float32),
        "flags": rng.random(9000) < 0.5,
        "mask": rng.integers(0, 2**32, 20_000),
        "bytes": rng.integers(0, 256, 20_000, dtype=np.uint8),
        "complex": noise(0, 6) * 1j,
        "signed zeros": np.array([0.0, -0.0]),
        "text": np.array(["a", "bc"]),
    }
    decoded, _ = round_trip(codec(name), exact | update())
    assert all(decoded[key].tobytes() == array.tobytes() for key, array in exact.items())


def test_the_caller_may_name_the_exact_arrays():
    arrays = update()
    decoded, _ = round_trip(codec(), arrays, exact={"wide"})
    assert [key for key in arrays if (decoded[key] == arrays[key]).all()] == ["wide"]


def test_a_frozen_layer_is_nearly_free():
    frozen = {"frozen": np.zeros((500, 500), np.float32)}
    assert round_trip(codec(), update() | frozen)[1] < round_trip(codec(), update())[1] + 30


@EVERY
@pytest.mark.parametrize("kind", FLOAT_TYPES)
def test_nan_and_infinity_arrive_as_they_are(name, kind):
    weights = noise(0, 5, 6).astype(kind)
    weights.flat[[0, 7, 29]] = np.nan, np.inf, -np.inf
    arrays = {"weights": weights, "lost": np.full(50, np.nan, kind), "one": np.array(np.inf, kind)}
    decoded, _ = round_trip(codec(name), arrays)
    for key, array in arrays.items():
        odd = ~np.isfinite(array)
        assert decoded[key][odd].tobytes() == array[odd].tobytes()
    finite = np.isfinite(weights)
    assert error_of(weights[finite], decoded["weights"][finite]) < 0.6


@pytest.mark.parametrize("name", LOSSY)
def test_finite_values_stay_finite_at_the_edge_of_their_type(name):
    arrays = {
        str(kind): (np.sign(noise(0, 8, 8, 3, 3)) * ml_dtypes.finfo(kind).max).astype(kind)
        for kind in FLOAT_TYPES[:4]
    }
    for array in arrays.values():
        array.flat[0] = 0.5
    decoded, _ = round_trip(codec(name), arrays)
    assert all(np.isfinite(array).all() for array in decoded.values())


@pytest.mark.parametrize("name", LOSSY)
@pytest.mark.parametrize("kind", FLOAT_TYPES[:4])
def test_variances_never_turn_negative(name, kind):
    variances = np.resize([1e-6, 1e-3, 1.0, 0.0], 64).astype(kind)
    chosen = codec(name, **{"qp": 0, "nonweight_qp": -2} if name == "nnc" else {})
    assert round_trip(chosen, {"v": variances})[0]["v"].min() >= 0
    base = {"v": np.abs(noise(0, 64)).astype(kind)}
    decoded, _ = round_trip(chosen, {"v": variances - base["v"]}, Context(base=base))
    assert (base["v"] + decoded["v"]).min() >= 0


@pytest.mark.parametrize("name", LOSSY)
def test_a_whole_model_is_not_damaged(name):
    coarse = {"nnc": {"qp": 0, "sparsity": 0.9}, "stc": {"keep": 0.001}, "topk": {"keep": 0.001}}
    coarse = (coarse | {"fedzip": {"keep": 0.001}}).get(name, {})
    model = update()
    decoded, _ = round_trip(codec(name, **coarse), model, Context("model"))
    assert all(error_of(array, decoded[key]) < 1e-3 for key, array in model.items())


def test_a_type_that_differs_from_the_base_does_not_bring_the_names_back():
    arrays = {f"layer{n * 37}.weight": noise(n, 5) for n in range(60)} | {"count": np.array(3)}
    context = Context(base=arrays | {"count": np.array(2.5)})
    round_trip(codec(), arrays, context)
    assert sum(map(len, stream.pack(codec(), arrays, context).head)) < 60


def test_the_layout_of_a_shared_base_is_not_sent():
    packed = stream.pack(codec(), update(), Context(base=update(1)))
    assert sum(map(len, packed.head)) == 8
    assert (
        round_trip(codec(), update(), Context(like=update(1)))[1]
        < round_trip(codec(), update())[1] - 50
    )


@EVERY
def test_every_cut_and_every_damaged_byte_is_refused(name):
    chosen = codec(name)
    data = stream.pack(chosen, {"w": noise(0, 6, 8), "n": np.arange(3)}).to_bytes()
    damaged = [data[:size] for size in range(len(data))] + [data + b"\0"]
    damaged += [
        data[:at] + bytes([data[at] ^ flip]) + data[at + 1 :]
        for at in range(len(data))
        for flip in (1, 0x80, 0xFF)
    ]
    for bad in damaged:
        with pytest.raises(StreamError):
            stream.unpack(chosen, bad)


def test_a_later_version_is_named():
    data = bytearray(stream.pack(codec(), update()).to_bytes())
    data[2] = header.VERSION + 1
    with pytest.raises(StreamError, match=rf"version {data[2]}.*newer testbed"):
        stream.unpack(codec(), data)


def test_another_context_is_refused():
    context = Context(base=update(1), history=[update(2)])
    data = stream.pack(codec(), update(), context).to_bytes()
    for other in (Context(), replace(context, base=update(3)), replace(context, history=())):
        with pytest.raises(StreamError, match="another base or history"):
            stream.unpack(codec(), data, other)


def sealed(written, body):
    deflated = header.deflate_header(written, 0)
    return header.prefix(deflated, [body], Context()) + deflated + body


@pytest.mark.parametrize("ways", [b"", bytes([stream.Way.ZERO]), bytes([stream.Way.RAW]), b"\x09"])
def test_a_header_with_a_good_checksum_dictates_no_allocation(ways):
    entries = [layout.Entry("w", np.dtype("f4"), (2**15, 2**15))]
    data = sealed(header.Header(layout.write_layout(entries), ways), b"\x80" * 20)
    tracemalloc.start()
    with pytest.raises(StreamError):
        stream.unpack(codec(), data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


def test_a_header_cannot_ask_for_python_objects():
    entries = layout.write_layout([layout.Entry("w", np.dtype("<i8"), (1,))])
    written = header.Header(
        entries.replace(b"<i8", b"<O8"), bytes([stream.Way.INLINE]), b"", b"1" * 8
    )
    with pytest.raises(StreamError):
        stream.unpack(codec(), sealed(written, b""))
    with pytest.raises(InputError, match="objects"):
        stream.pack(codec(), {"w": np.array([{}])})


@pytest.mark.parametrize("name", LOSSY)
@settings(max_examples=150)
@given(
    changes=st.lists(st.tuples(st.integers(0, 60), st.integers(0, 255))), cut=st.integers(0, 999)
)
def test_any_body_under_a_good_checksum_is_refused_or_gives_the_right_shapes(name, changes, cut):
    arrays = update()
    body = bytearray(stream.pack(codec(name), arrays).body[0])
    for at, value in changes:
        body[at % len(body)] = value
    written = header.Header(layout.write_layout(layout.layout_of(arrays)))
    try:
        decoded = stream.unpack(codec(name), sealed(written, body[: len(body) - cut])).arrays
    except StreamError:
        return
    assert layout.layout_of(decoded) == layout.layout_of(arrays)


@pytest.mark.parametrize("name", ["none", "fp16"])
@given(kept=st.lists(st.booleans(), min_size=12, max_size=12))
def test_holes_mark_exactly_the_values_that_lost_a_byte(name, kept):
    chosen, arrays = codec(name), {"a": noise(0, 5), "n": np.arange(4), "b": noise(1, 4, 4)}
    packed = stream.pack(chosen, arrays, holes=True)
    body = np.frombuffer(b"".join(packed.body), np.uint8)
    came = np.repeat(kept, 7)[: len(body)]
    arrived = [(at, min(at + 7, len(body))) for at in range(0, len(body), 7) if came[at]]
    got = stream.unpack(chosen, b"".join(packed.head), body=body * came, arrived=arrived)
    missing = [got.missing.get(key, np.zeros(arrays[key].shape, bool)) for key in "ab"]
    assert (np.concatenate(missing, axis=None) == ~came.reshape(21, -1).all(axis=1)).all()
    for key, mask in zip("ab", missing, strict=True):
        assert (got.arrays[key][~mask] == packed.decoded[key][~mask]).all()
    assert got.arrays["n"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("name", LOSSY)
@settings(max_examples=60)
@given(
    st.lists(
        hnp.arrays(
            hnp.floating_dtypes(sizes=(16, 32, 64)), hnp.array_shapes(min_dims=0, max_dims=4)
        ),
        max_size=3,
    )
)
def test_any_floats_keep_their_finiteness(name, values):
    arrays = {str(index): array for index, array in enumerate(values)}
    decoded, _ = round_trip(codec(name), arrays)
    assert all((np.isfinite(decoded[key]) == np.isfinite(a)).all() for key, a in arrays.items())
