"""A record less its reference, and the way back."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from testbed.codec.base import Array, Arrays
from testbed.message.exact import is_lossless, is_positive
from testbed.message.prediction import counterparts, energy


@dataclass(frozen=True)
class Residual:
    values: dict[str, Array]
    exact: Collection[str]
    """These arrays stand for themselves, and travel without loss."""
    positive: Collection[str] = ()
    """These must not turn negative."""

    def added_to(self, origin: Arrays) -> dict[str, Array]:
        arrays = dict(self.values)
        for name, start in counterparts(self.values, origin).items():
            if name not in self.exact:
                total = start.astype(arrays[name].dtype, copy=False) + arrays[name]
                arrays[name] = np.abs(total) if name in self.positive else total
        return arrays

    def scaled(self, factor: float) -> "Residual":
        if factor == 1:
            return self
        values = {
            name: array if name in self.exact else (array * factor).astype(array.dtype, copy=False)
            for name, array in self.values.items()
        }
        return Residual(values, self.exact, self.positive)


def subtract(arrays: Arrays, origin: Arrays) -> Residual:
    values, positive = dict(arrays), set()
    exact = {name for name, array in arrays.items() if is_lossless(array)}
    with np.errstate(invalid="ignore", over="ignore"):
        for name, start in counterparts(arrays, origin).items():
            if name in exact:
                continue
            difference = arrays[name] - start.astype(arrays[name].dtype, copy=False)
            if not np.isfinite(difference).all():
                exact.add(name)
                continue
            values[name] = difference
            if is_positive(arrays[name]):
                positive.add(name)
    return Residual(values, exact, positive)


def distance(arrays: Arrays, origin: Arrays, names: Collection[str]) -> float:
    """The Euclidean length of the change in the named arrays."""
    with np.errstate(invalid="ignore"):
        pairs = ((arrays[name], origin[name]) for name in names if name in origin)
        return math.sqrt(sum(energy(np.subtract(*pair, dtype=np.float64)) for pair in pairs))


def clip(arrays: Arrays, origin: Arrays, bound: float, exact: Collection[str]) -> dict[str, Array]:
    """Shortens the change from `origin` to the bound, and leaves the exact arrays as they are."""
    starts = counterparts(arrays, origin)
    free = [name for name in starts if name not in exact]
    room = math.sqrt(max(bound**2 - distance(arrays, origin, exact) ** 2, 0))
    clipped, margin = dict(arrays), 1e-6
    # Rounding to the arrays' type may lengthen the change again.
    while (length := distance(clipped, starts, free)) > room and margin < 10:
        factor, margin = room / length * max(1 - margin, 0), margin * 10
        for name in free:
            array = clipped[name]
            clipped[name] = (starts[name] + (array - starts[name]) * factor).astype(array.dtype)
    return clipped
