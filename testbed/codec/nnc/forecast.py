"""What a step will cost a sheet in error and in bytes, if its values are bell-shaped.

Steps are base-2 logarithms here.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from testbed.codec.base import Floats
from testbed.codec.nnc.compiled import kernel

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
_BYTES_A_SHEET = 1.5
_UNEVEN = 0.25  # The curves fail if the weaker half of the columns has less of the energy.


class Forecast:
    def __init__(self, parts: Sequence[Numbers], sizes: NDArray[np.int64], noise: float) -> None:
        """`parts`: the energies of equal parts of each sheet. `noise`: the error of a step of 1."""
        counts = np.array([len(energies) for energies in parts])
        energies = np.maximum(np.concatenate(parts), 1e-120)
        widths = np.repeat(sizes / counts, counts)
        self._stops = counts.cumsum()
        self._octaves = np.log2(energies / widths / noise)
        self._amounts = {"error": energies, "bytes": widths}
        self._corrections = {measure: np.ones(len(parts)) for measure in _CURVES}
        self._noise = noise
        self.sizes = sizes
        self.energies = np.add.reduceat(energies, self._stops - counts)

    def of(self, measure: Measure, steps: Numbers) -> Numbers:
        """For each sheet."""
        totals = np.full(len(steps), _BYTES_A_SHEET * (measure == "bytes"))
        _add_up(_CURVES[measure], self._octaves, self._amounts[measure], self._stops, steps, totals)
        return totals * self._corrections[measure]

    def correct(self, measure: Measure, steps: Numbers, seen: Numbers) -> None:
        self._corrections[measure] *= np.clip(seen / self.of(measure, steps), 0.1, 10)

    def steps_for(self, errors: Numbers) -> Numbers:
        """The step of each sheet that gives it that squared error."""
        steps = np.log2(errors / self.sizes / self._noise) / 2 - 2
        for stride in (4, 2, 1, 1 / 2, 1 / 4, 1 / 8, 1 / 16):
            steps += stride * (self.of("error", steps + stride) <= errors)
        return steps

    def reach(self) -> tuple[float, float]:
        """Steps that keep all there is, and nothing."""
        faintest = math.log2((self.energies / self.sizes).min() / self._noise)
        return faintest / 2 - 30, self._octaves.max() / 2 + 4


def split_if_uneven(rows: Numbers, sheet: Floats) -> Numbers:
    """The energies of the rows, each in two parts if many of a layer's inputs are hardly used."""
    columns = np.sort(np.einsum("ij,ij->j", sheet, sheet))
    weak = columns[: len(columns) // 2].sum() / (columns.sum() or 1)
    return np.outer(rows, [weak, 1 - weak]).reshape(-1) if weak < _UNEVEN else rows


@kernel
def _add_up(
    curve: Numbers,
    octaves: Numbers,
    amounts: Numbers,
    stops: NDArray[np.int64],
    steps: Numbers,
    totals: Numbers,
) -> None:
    sheet = 0
    for part in range(len(octaves)):
        sheet += part == stops[sheet]
        place = (octaves[part] - 2 * steps[sheet] - _LOWEST_OCTAVE) * _POINTS_AN_OCTAVE
        place = min(max(place, 0.0), len(curve) - 2.0)
        point = int(place)
        between = curve[point] + (curve[point + 1] - curve[point]) * (place - point)
        totals[sheet] += amounts[part] * between
