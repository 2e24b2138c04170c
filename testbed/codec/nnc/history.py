"""What earlier updates, which both ends hold, tell about a tile at no cost in bytes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from testbed.codec.base import Arrays, Floats
from testbed.codec.nnc.linear import energies_of, rescale
from testbed.codec.nnc.tiles import Tiling

# All in times the mean square.
_FREQUENCY_FLOOR, _CHANNEL_FLOOR = 0.03, 0.3  # What was never sent may still matter.
_SIGNIFICANT, _LARGE = 1e-6, 2.0  # Below the first, a value is the rounding of a transform.


@dataclass(frozen=True)
class History:
    tiles: list[Floats]
    """In each earlier update, the newest first, scaled to a mean square of 1."""

    def profile(self, frequencies: int) -> tuple[Floats, Floats]:
        """The mean square of each frequency and of each channel, raised off zero."""
        # Sums down the columns and cumsum add in order on every machine. Other sums may not.
        columns = sum(np.add.reduce(np.square(tile), axis=0) for tile in self.tiles)
        table = np.asarray(columns).reshape(frequencies, -1)
        by_frequency, by_channel = table.cumsum(axis=1)[:, -1], table.cumsum(axis=0)[-1]
        total = by_frequency.cumsum()[-1]
        return (
            (by_frequency * (len(by_frequency) / total) + _FREQUENCY_FLOOR)
            / (1 + _FREQUENCY_FLOOR),
            (by_channel * (len(by_channel) / total) + _CHANNEL_FLOOR) / (1 + _CHANNEL_FLOOR),
        )

    def hints(self, tca: bool, hdsp: bool) -> NDArray[np.uint8]:
        """For each value 1 to 4: never significant, not last time, significant, and large."""
        squares = [np.square(tile) for tile in self.tiles]
        hints = np.full(squares[0].shape, 2, np.uint8)
        if tca:
            hints += squares[0] > _SIGNIFICANT
            hints += squares[0] > _LARGE
        if hdsp:
            hints -= np.maximum.reduce(squares) <= _SIGNIFICANT
        return hints


def history_of(name: str, tiling: Tiling, history: Sequence[Arrays]) -> list[History | None]:
    """For each tile of an array. An earlier update that is unusable for it is passed over."""
    found: list[list[Floats]] = [[] for _ in tiling.tiles]
    for arrays in history:
        if name not in arrays or arrays[name].shape != tiling.shape:
            continue
        array = arrays[name]
        if array.dtype != np.float32:
            with np.errstate(over="ignore"):
                array = array.astype(np.float32)
        for tiles, values in zip(found, tiling.to_tiles(array), strict=True):
            energy = float(energies_of(values)[0])
            if 0 < energy < np.inf:
                rescale(values.reshape(-1), math.sqrt(values.size / energy))
                tiles.append(values)
    return [History(tiles) if tiles else None for tiles in found]
