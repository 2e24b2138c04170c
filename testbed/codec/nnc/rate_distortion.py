"""The rate-distortion (RD) model: what a step costs a tile of bell-shaped values.

Steps are base-2 logarithms here.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from testbed.codec.base import Floats
from testbed.core.compiler import kernel

Numbers = NDArray[np.float64]
Measure = Literal["error", "bytes"]

# Measured, by the octaves from the quantiser's noise up to the values' power: the error over the
# lesser of those two, and the bits of a value.
_OCTAVES = [-6, 0, 0.55, 0.85, 1.1, 2, 4, 7, 64]
_ERROR = [1, 0.97, 1.35, 1.2, 1, 1, 1.02, 1.08, 1.1]
_BITS = [0, 0.02, 0.1, 0.4, 0.6, 1.06, 2.06, 3.53, 32]
_POINTS_AN_OCTAVE = 16
_LOWEST_OCTAVE = _OCTAVES[0]
_GRID = np.arange(_LOWEST_OCTAVE, _OCTAVES[-1], 1 / _POINTS_AN_OCTAVE)
_CURVES = {
    "error": np.interp(_GRID, _OCTAVES, _ERROR) * np.exp2(np.minimum(-_GRID, 0)),
    "bytes": np.interp(_GRID, _OCTAVES, _BITS) / 8,
}
_OUTSIZED = 8  # Times the power of the median value.
_OUTSIZED_SHARE = 0.4  # The most that such arrays add to the energy that counts.
_LEAST = {"error": 0.0, "bytes": 1.5}  # For a tile.
_UNEVEN = 0.25  # The curves fail if the weaker half of the columns has less of the energy.


class Bounds(NamedTuple):
    """A tile's step is the common one plus its offset, kept between these. The lowest wins."""

    offsets: Numbers
    lowest: Numbers
    highest: Numbers

    def steps(self, common: float) -> Numbers:
        return np.maximum(np.minimum(common + self.offsets, self.highest), self.lowest)


class _Curve(NamedTuple):
    """The model of one measure."""

    curve: Numbers
    octaves: Numbers
    amounts: Numbers
    """These two have a number for each part of a tile."""
    stops: NDArray[np.int64]
    """Where each tile's parts end."""
    least: float
    corrections: Numbers


class RdModel:
    def __init__(self, parts: Sequence[Numbers], sizes: NDArray[np.int64], noise: float) -> None:
        """`parts`: the energies of equal parts of each tile. `noise`: the error of a step of 1."""
        counts = np.array([len(energies) for energies in parts])
        energies = np.maximum(np.concatenate(parts), 1e-120)
        widths = np.repeat(sizes / counts, counts)
        stops, octaves = counts.cumsum(), np.log2(energies / widths / noise)
        amounts = {"error": energies, "bytes": widths}
        self._models = {
            measure: _Curve(
                curve, octaves, amounts[measure], stops, _LEAST[measure], np.ones(len(parts))
            )
            for measure, curve in _CURVES.items()
        }
        self._noise = noise
        self.sizes = sizes
        self.energies = np.add.reduceat(energies, stops - counts)
        powers = self.energies / sizes
        ordinary = np.minimum(powers, _OUTSIZED * weighted_median(powers, sizes)) @ sizes
        self.counted_energy = float(min(self.energies.sum(), (1 + _OUTSIZED_SHARE) * ordinary))
        """The energy that `error` is a share of."""
        faintest = math.log2(powers.min() / noise)
        self._keeps_all, self._keeps_nothing = faintest / 2 - 30, octaves.max() / 2 + 4

    def of(self, measure: Measure, steps: Numbers) -> Numbers:
        """For each tile."""
        totals = np.empty(len(steps))
        _add_up(self._models[measure], steps, totals)
        return totals

    def correct(self, measure: Measure, steps: Numbers, seen: Numbers) -> None:
        self._models[measure].corrections[:] *= np.clip(seen / self.of(measure, steps), 0.1, 10)

    def steps_for(self, errors: Numbers) -> Numbers:
        """The step of each tile that gives it that squared error."""
        steps = np.log2(errors / self.sizes / self._noise) / 2 - 2
        _raise_within(self._models["error"], errors, steps, np.empty(len(steps)))
        return steps

    def common_step(self, bounds: Bounds, measure: Measure, target: float) -> float:
        """The one with which all tiles together spend `target`."""
        low, high, work = self._keeps_all, self._keeps_nothing, np.empty((2, len(self.sizes)))
        rising = measure == "error"
        return _bisect(self._models[measure], bounds, float(target), rising, low, high, work)


def weighted_median(numbers: Numbers, sizes: NDArray[np.int64]) -> float:
    order = numbers.argsort()
    return float(numbers[order[sizes[order].cumsum().searchsorted(sizes.sum() / 2)]])


def split_if_uneven(rows: Numbers, tile: Floats) -> Numbers:
    """The energies of the rows, each in two parts if many of a layer's inputs are hardly used."""
    columns = np.sort(np.einsum("ij,ij->j", tile, tile))
    weak = columns[: len(columns) // 2].sum() / (columns.sum() or 1)
    return np.outer(rows, [weak, 1 - weak]).reshape(-1) if weak < _UNEVEN else rows


@kernel
def _add_up(model: _Curve, steps: Numbers, totals: Numbers) -> float:
    """Also returns the sum, since loading numba's `sum` imports all of SciPy's linear algebra."""
    curve, start, overall = model.curve, 0, 0.0
    for tile in range(len(steps)):
        total = model.least
        for part in range(start, model.stops[tile]):
            place = (model.octaves[part] - 2 * steps[tile] - _LOWEST_OCTAVE) * _POINTS_AN_OCTAVE
            place = min(max(place, 0.0), len(curve) - 2.0)
            point = int(place)
            between = curve[point] + (curve[point + 1] - curve[point]) * (place - point)
            total += model.amounts[part] * between
        totals[tile], start = total * model.corrections[tile], model.stops[tile]
        overall += totals[tile]
    return overall


@kernel
def _raise_within(model: _Curve, limits: Numbers, steps: Numbers, totals: Numbers) -> None:
    """Raises each step by up to 8 octaves, as far as its tile's limit allows."""
    stride = 4.0
    while stride >= 1 / 16:
        for tile in range(len(steps)):
            steps[tile] += stride
        _add_up(model, steps, totals)
        for tile in range(len(steps)):
            steps[tile] -= 0 if totals[tile] <= limits[tile] else stride
        stride /= 2


@kernel
def _bisect(
    model: _Curve,
    bounds: Bounds,
    target: float,
    rising: bool,
    low: float,
    high: float,
    work: Numbers,
) -> float:
    """Compiled, because in Python it takes a tenth of the time for a small model."""
    steps, totals = work[0], work[1]
    while high - low > 0.002:
        middle = (low + high) / 2
        for tile in range(len(steps)):
            step = min(middle + bounds.offsets[tile], bounds.highest[tile])
            steps[tile] = max(step, bounds.lowest[tile])
        exceeds = _add_up(model, steps, totals) > target
        low, high = (low, middle) if exceeds == rising else (middle, high)
    return low
