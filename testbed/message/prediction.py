"""How well one record predicts another, judged by a sample of their values."""

import math
import zlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from testbed.codec.base import Array, Arrays
from testbed.codec.layout import is_float, raw_bytes

K = TypeVar("K")
CLOSE = 0.1
"""A share of the energy. A record that leaves no more is a new version of its reference."""
IDLE_SLOTS = 8
"""Beside the records of the latest message, so many others are remembered."""

_SAMPLED = 2048
_LEAST_SHARE, _MOST_SHARE = 1e-12, 1e3


def slot_of(record: str, arrays: Arrays) -> int:
    """A number that is the same whenever a record comes again with its names and shapes."""
    return zlib.crc32(repr((record, [(name, a.shape) for name, a in arrays.items()])).encode())


def use_slots(table: dict[int, Any], slots: Collection[int]) -> None:
    """Moves the slots to the end of the table, and drops those that have long been idle."""
    for slot in slots:
        if slot in table:
            table[slot] = table.pop(slot)
    for slot in [slot for slot in table if slot not in slots][:-IDLE_SLOTS]:
        del table[slot]


def counterparts(arrays: Arrays, others: Arrays) -> dict[str, Array]:
    """For each array, the other of its shape and name, or of its place if all names differ."""
    if len(arrays) == len(others) and arrays.keys().isdisjoint(others):
        others = dict(zip(arrays, others.values(), strict=True))
    return {
        name: others[name]
        for name, array in arrays.items()
        if name in others and others[name].shape == array.shape and is_float(others[name])
    }


def sample(array: Array) -> Array:
    stride = array.size // _SAMPLED | 1  # Odd, or it would keep to a few columns.
    with np.errstate(invalid="ignore"):
        values = array.reshape(-1)[::stride].astype(np.float64)
    return np.where(np.abs(values) < 1e100, values, 0)


def energy(array: Array) -> float:
    """The sum of the squares of its finite values."""
    values = array.reshape(-1) if array.dtype.char in "fd" else array.astype(np.float32).ravel()
    total = float(np.einsum("i,i", values, values, dtype=np.float64))
    finite = math.isfinite(total) or np.isfinite(values).all()
    return total if finite else energy(values[np.isfinite(values)])


def residual_share(arrays: Arrays, reference: Arrays) -> float:
    """The residual's energy over the record's own.

    It is a geometric mean over the values, as the bits that they need go by its logarithm. So a
    few outsized arrays, such as BatchNorm's statistics, do not decide it.
    """
    logarithms = 0.0
    for name, other in counterparts(arrays, reference).items():
        if is_float(arrays[name]):
            new = sample(arrays[name])
            left, whole = (np.square(each).sum() + 1e-100 for each in (new - sample(other), new))
            logarithms += other.size * math.log(min(max(left / whole, _LEAST_SHARE), _MOST_SHARE))
    return math.exp(logarithms / (float_values(arrays) or 1))


def best_reference(arrays: Arrays, candidates: Mapping[K, Arrays]) -> tuple[K | None, float]:
    """The one that leaves the least to code, or None, and the share of the energy that is left."""
    shares: dict[K | None, float] = {None: 1.0}
    shares |= {key: residual_share(arrays, other) for key, other in candidates.items()}
    return min(shares.items(), key=lambda item: item[1])


def is_update(arrays: Arrays, models: Iterable[Arrays]) -> bool:
    """Whether it is shaped like one of the models, like a part of one, or like one laid flat."""
    total = float_values(arrays)
    for model in models:
        sizes = {array.size for array in model.values()}
        alike = float_values({name: a for name, a in arrays.items() if a.size in sizes})
        if 0 < total == float_values(model) or 2 * alike > total:
            return True
    return False


def float_values(arrays: Arrays) -> int:
    return sum(array.size for array in arrays.values() if is_float(array))


def identical(arrays: Arrays, others: Arrays) -> bool:
    def same(array: Array, other: Array) -> bool:
        if (array.dtype, array.shape) != (other.dtype, other.shape):
            return False
        first, second = raw_bytes(array), raw_bytes(other)
        return array is other or (first[:64] == second[:64] and np.array_equal(first, second))

    return list(arrays) == list(others) and all(map(same, arrays.values(), others.values()))
