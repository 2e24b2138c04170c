"""The encoder's work on one slice: a run of arrays with bases and an arithmetic code of its own."""

import math
from bisect import bisect
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from testbed.codec.base import Context, Floats
from testbed.codec.nnc.basis import Family, find_families
from testbed.codec.nnc.entropy import EntropyEncoder, write_numbers
from testbed.codec.nnc.history import History
from testbed.codec.nnc.householder import Basis
from testbed.codec.nnc.linear import energies_of, rescale
from testbed.codec.nnc.rate_control import Attempt, RateControl
from testbed.codec.nnc.rate_distortion import Numbers, split_if_uneven
from testbed.codec.nnc.rows import TileMode
from testbed.codec.nnc.subspace import Sides, gathers
from testbed.codec.nnc.syntax import TileLayout, Tools, step_index, step_size
from testbed.codec.nnc.tables import LARGEST
from testbed.codec.rotation import rotate

# Without the trellis and with it, in squared steps: the error that a bit is worth, and the error
# that a value then has.
_PRICE = [0.14, 0.29]
NOISE = [0.095, 0.2]
_SAMPLED = 4096
_FINEST_OCTAVE = 100  # Of a step, below its tile's unit. float32 must hold its inverse.


class SliceEncoder:
    def __init__(
        self, arrays: Mapping[str, Floats], tools: Tools, context: Context, has_goal: bool
    ) -> None:
        shapes = {name: array.shape for name, array in arrays.items()}
        self.layout = TileLayout(shapes, tools)
        self._tools, self._has_goal = tools, has_goal
        self._encoder = EntropyEncoder([tile.shape for tile in self.layout.tiles])
        self._links: list[int] = []
        self.values: list[Floats] = []
        self._units: list[float] = []
        for name, tiling in self.layout.tilings.items():
            values, unit = _in_safe_range(arrays[name])
            self.values += tiling.to_tiles(values)
            self._units += [unit] * len(tiling.tiles)
        self._plain_sides: list[int] = []
        self.layout.learn(context.history, self._choose_subspaces)
        self._families: list[Family] = []
        if Tools.TRANSFORM in tools:
            matrices = (i for i, tile in enumerate(self.layout.tiles) if tile.may_have_basis)
            weighted = {i: (self.values[i], self._units[i] ** 2) for i in matrices}
            self._families = find_families(weighted)

    @property
    def has_families(self) -> bool:
        return bool(self._families)

    def size(self) -> float:
        """Bytes so far."""
        return self._encoder.size()

    def foreseen_energies(self) -> list[Numbers]:
        """Of the parts of each tile, as they would be under a full basis."""
        parts = [self._energies(index) for index in range(len(self.values))]
        for family in self._families:
            shares = family.energies / family.energies.sum()
            for index in family.members:
                parts[index] = shares * parts[index].sum()
        return parts

    def transform(self, steps: Numbers) -> None:
        """Writes the bases that pay at these steps, and applies them."""
        links, noise = {}, NOISE[self.layout.basis_mode.trellis]
        starts = [family.members[0] for family in self._families]
        for number, family in enumerate(self._families):
            directions = family.directions(noise * 4 ** steps[family.members].min())
            links[starts[number]] = [0, len(directions)]
            for index in family.members[1:]:
                links[index] = [bisect(starts, index) - number]
            if len(directions):
                step, mode = noise**-0.5, self.layout.basis_mode
                levels, _ = self._encoder.write(directions, step, self._price(mode), mode)
                basis = Basis.from_levels(levels)
                for index in family.members:
                    self.layout.tiles[index].basis = basis
                    basis.apply(self.values[index])
        self._links = [number for index in sorted(links) for number in links[index]]
        self._families = []
        self._encoder.mark()

    def rotate(self, chosen: NDArray[np.bool_]) -> None:
        self.layout.tiles = tiles = list(self.layout.tiles)
        for index in np.flatnonzero(chosen):
            tiles[index], self.values[index] = tiles[index].rotated(), rotate(self.values[index])

    def measure(self) -> list[tuple[Numbers, float]]:
        """For each tile, the energies of its parts, and the finest step that the coder holds."""
        measures = []
        for index, tile in enumerate(self.layout.tiles):
            parts = self._energies(index)
            finest = math.log2(max(parts.max(), 1e-100)) / 2 - math.log2(LARGEST) + 0.3
            if self._has_goal and tile.may_have_basis and tile.mode.frequencies == 1:
                parts = split_if_uneven(parts, self.values[index])
            measures.append((parts, max(finest, math.log2(self._units[index]) - _FINEST_OCTAVE)))
        return measures

    def code(self, control: RateControl, by_bytes: bool) -> Attempt:
        self._encoder.rewind()
        tiles, start = self.layout.tiles, self._encoder.size()
        levels, steps, octaves, errors, sizes = [], [], [], [0.0], [0.0]
        for index, (tile, values) in enumerate(zip(tiles, self.values, strict=True)):
            wanted = control.step(index, sizes[-1] if by_bytes else errors[-1])
            steps.append(step_index(wanted))
            # At few bits, the bytes jump from one step to the next. The price fills the gap.
            step = step_size(steps[-1])
            octaves.append(wanted if by_bytes else math.log2(step))
            price = self._price(tile.mode) * (2 ** octaves[-1] / step) ** 2
            chosen, error = self._encoder.write(
                values, step / self._units[index], price, tile.mode, tile.priors
            )
            levels.append(chosen)
            errors.append(errors[-1] + error * step**2)
            sizes.append(self._encoder.size() - start)
        rotated = [int(tile.is_rotated) for tile in tiles]
        numbers = [int(self._tools), *self._plain_sides, *self._links]
        if any(rotated):
            numbers = [int(self._tools | Tools.ROTATION), *numbers[1:], *rotated]
        middle = sorted(steps)[len(steps) // 2]
        data = write_numbers([*numbers, middle, *(step - middle for step in steps)])
        return Attempt(
            data + self._encoder.finish(),
            levels,
            steps,
            np.array(octaves),
            {"error": np.diff(errors), "bytes": np.diff(sizes)},
        )

    def _choose_subspaces(self, index: int, past: History) -> None:
        tile, plain = self.layout.tiles[index], Sides(0)
        for side in Sides:
            basis = tile.subspace(past, side)
            if gathers(basis, tile.lines(self.values[index], side)):
                tile.adopt(past, side, basis)
            else:
                plain |= side
        self._plain_sides.append(int(plain))

    def _price(self, mode: TileMode) -> float:
        """A fixed step without the trellis is plain uniform quantisation, which ignores bits."""
        return _PRICE[mode.trellis] if mode.trellis or self._has_goal else 0.0

    def _energies(self, index: int) -> Numbers:
        """Of each frequency of each row."""
        tile = self.layout.tiles[index]
        parts = tile.shape[0] * tile.mode.frequencies
        return energies_of(self.values[index], parts) * self._units[index] ** 2


def has_light_tails(tile: Floats) -> bool:
    """Whether its magnitudes are more alike than Gaussian ones: all, or all but the zeros."""
    sizes = np.abs(tile.reshape(-1)[:: tile.size // _SAMPLED | 1], dtype=np.float64)
    count, first, second, third = len(sizes), sizes.sum(), sizes @ sizes, sizes * sizes @ sizes
    margin = 1 + 1.5 / math.sqrt(count)  # Some three standard errors.
    return bool(
        first * first > 2 / math.pi * margin * count * second
        or first * third * margin < 4 / math.pi * second * second
    )


def _in_safe_range(array: Floats) -> tuple[Floats, float]:
    """The array in a unit in which float32 holds its squares, and that unit."""
    energy = float(energies_of(array if array.flags.writeable else array.copy())[0])
    if not energy or 1e-18 < energy < 1e18:
        return array, 1.0
    unit = 2.0 ** round(math.log2(energy) / 2)
    array = array.copy()
    rescale(array.reshape(-1), 1 / unit)
    return array, unit
