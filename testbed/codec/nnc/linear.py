"""Sums and products of tiles. They avoid BLAS, whose results differ with machine and threads."""

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from testbed.codec.base import Floats
from testbed.core.compiler import kernel

_LARGEST = float(np.finfo(np.float32).max)


@kernel
def rescale(values: Floats, factor: float) -> None:
    """Multiplies a flat array in place, by a factor that float32 may not hold."""
    for at in range(u64(len(values))):
        values[at] = max(min(values[at] * factor, _LARGEST), -_LARGEST)


@kernel
def _add_up_squares(values: Floats, sums: NDArray[np.float64]) -> None:
    width = u64(len(values) // len(sums))
    for part in range(len(sums)):
        line, even, odd = values[part * width :], 0.0, 0.0
        for at in range(u64(1), width, u64(2)):
            even += np.float64(line[at - u64(1)]) ** 2
            odd += np.float64(line[at]) ** 2
        sums[part] = even + odd + width % 2 * np.float64(line[width - u64(1)]) ** 2


def energies_of(values: Floats, parts: int = 1) -> NDArray[np.float64]:
    """The sums of squares, which float32 may not hold, of equal parts of a writable array."""
    sums = np.empty(parts)
    _add_up_squares(values.reshape(-1), sums)
    return sums


@kernel
def mix(weights: Floats, source: Floats, target: Floats) -> None:
    """Adds `weights @ source[i]` to each `target[i]`."""
    for block in range(len(source)):
        for row in range(len(weights)):
            into = target[block, row]
            for column in range(weights.shape[1]):
                weight, line = weights[row, column], source[block, column]
                for at in range(u64(len(into))):
                    into[at] += weight * line[at]
