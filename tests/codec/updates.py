"""Made-up updates, and a round trip that checks what every stream must do."""

import hashlib

import numpy as np

from testbed.codec import stream
from testbed.codec.base import Context
from testbed.codec.registry import CODECS, build

LOSSY = ["nnc", "stc", "topk", "fedzip", "fp16", "qsgd", "rlgamma", "sign", "eden", "powersgd"]


def codec(name="nnc", **options):
    return build(CODECS.choose({"name": name, **options}))


def noise(seed, *shape, scale=1.0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape) * scale, np.float32)


def low_rank(seed, rows, columns, rank=4, rest=0.3):
    strong = noise(seed, rows, rank) @ noise(seed + 1000, rank, columns)
    return strong + noise(seed + 2000, rows, columns, scale=rest)


def update(seed=0, scale=0.01):
    smooth = low_rank(seed, 24, 16).reshape(24, 16, 1, 1) + noise(seed + 1, 24, 16, 3, 3, scale=0.5)
    arrays = {
        "conv": smooth,
        "conv.bias": noise(seed + 2, 24),
        "wide": low_rank(seed + 3, 32, 200),
        "tall": low_rank(seed + 4, 150, 40),
        "square": noise(seed + 5, 48, 48, scale=2),
    }
    return {name: array * np.float32(scale) for name, array in arrays.items()}


def round_trip(chosen, arrays, context=None, **how):
    """The decoded arrays and the stream's size."""
    context = context or Context()
    before = {name: array.tobytes() for name, array in arrays.items()}
    packed = stream.pack(chosen, arrays, context, **how)
    decoded = stream.unpack(chosen, packed.to_bytes(), context).arrays
    assert list(decoded) == list(packed.decoded) == list(arrays)
    for name, array in arrays.items():
        assert array.tobytes() == before[name]
        assert isinstance(decoded[name], np.ndarray)
        assert (decoded[name].dtype, decoded[name].shape) == (array.dtype, array.shape)
        assert decoded[name].tobytes() == packed.decoded[name].tobytes()
    return decoded, packed.size


def error_of(wanted, got):
    wanted, got = wanted.astype(np.float64), got.astype(np.float64)
    return np.square(got - wanted).sum() / np.square(wanted).sum()


def digest(arrays):
    described = [
        (name, array.dtype.name, array.shape, array.tobytes()) for name, array in arrays.items()
    ]
    return hashlib.sha256(repr(described).encode()).hexdigest()[:32]
