"""Arrays into a message: prune and fold, lay out as tiles, transform, choose steps, and code."""

import math
from bisect import bisect
from collections.abc import Mapping

import numpy as np

from testbed.codec.base import Coded, Context, Floats
from testbed.codec.nnc import policy
from testbed.codec.nnc.basis import Family, find_families, on_one_thread
from testbed.codec.nnc.entropy import EntropyEncoder, write_numbers
from testbed.codec.nnc.householder import Basis
from testbed.codec.nnc.linear import energies_of, rescale
from testbed.codec.nnc.options import NncOptions
from testbed.codec.nnc.preprocessing import binarise, fold, prune
from testbed.codec.nnc.rate_control import Attempt, Goal, RateControl, allocate, limit_of, search
from testbed.codec.nnc.rate_distortion import Numbers, RdModel, split_if_uneven
from testbed.codec.nnc.rows import TileMode
from testbed.codec.nnc.syntax import TileLayout, Tools, step_index, step_size
from testbed.codec.nnc.tables import LARGEST

# Without the trellis and with it, in squared steps: the error that a bit is worth, and the error
# that a value then has.
_PRICE = [0.14, 0.29]
_NOISE = [0.095, 0.2]
_FINEST_OCTAVE = 100  # Of a step, below its tile's unit. float32 must hold its inverse.


def encode(arrays: Mapping[str, Floats], options: NncOptions, context: Context) -> Coded:
    if context.kind == "model":
        options = policy.for_a_model(options, context)
    if options.bnf and context.kind == "difference":
        arrays = fold(arrays, context.base)
    if options.sparsity:
        factor = options.struct_spars_factor
        arrays = {name: prune(array, options.sparsity, factor) for name, array in arrays.items()}
    if options.bitdepth == 1:
        arrays = {name: binarise(array) for name, array in arrays.items()}
    return _MessageEncoder(arrays, options, context).code()


class _MessageEncoder:
    def __init__(self, arrays: Mapping[str, Floats], options: NncOptions, context: Context) -> None:
        trellis = options.use_dq and not options.bitdepth
        self._tools = Tools(
            Tools.TRELLIS * trellis
            | Tools.ROW_SKIPPING * options.row_skipping
            | Tools.TRANSFORM * options.transforms
            | Tools.TCA * options.tca
            | Tools.HDSP * options.hdsp
            | Tools.ACTIVATIONS * (context.kind == "transient")
        )
        self._layout = TileLayout(
            {name: array.shape for name, array in arrays.items()}, self._tools, context.history
        )
        self._goal = policy.goal_of(options, context, self._layout)
        self._bounds = policy.bounds_of(options, arrays, context, self._layout)
        self._noise = _NOISE[trellis]
        self._encoder = EntropyEncoder([tile.shape for tile in self._layout.tiles])
        self._numbers = [int(self._tools)]
        self._values: list[Floats] = []
        self._units: list[float] = []
        for name, tiling in self._layout.tilings.items():
            values, unit = _in_safe_range(arrays[name])
            self._values += tiling.to_tiles(values)
            self._units += [unit] * len(tiling.tiles)
        self._sizes = np.array([values.size for values in self._values])

    def code(self) -> Coded:
        if Tools.TRANSFORM in self._tools:
            self._transform()
        parts = [self._energies(index) for index in range(len(self._values))]
        # No level may pass the largest that the coder holds.
        peaks = np.maximum([energies.max() for energies in parts], 1e-100)
        finest = np.log2(peaks) / 2 - math.log2(LARGEST) + 0.3
        finest = np.maximum(finest, np.log2(self._units) - _FINEST_OCTAVE)
        bounds = self._bounds._replace(lowest=np.maximum(self._bounds.lowest, finest))
        self._encoder.mark()
        if self._goal:
            for index, tile in enumerate(self._layout.tiles):
                if tile.may_have_basis and tile.mode.frequencies == 1:
                    parts[index] = split_if_uneven(parts[index], self._values[index])
            model = RdModel(parts, self._sizes, self._noise)
            # Vectors keep the common step, which costs a bit to name where a shift costs a byte.
            steerable = np.array([tile.is_matrix for tile in self._layout.tiles])
            overhead = self._encoder.size() + len(parts)
            goal = self._goal.settled(model, bounds, overhead)
            attempt = search(self._try, model, bounds, goal, steerable, overhead)
        else:
            attempt = self._try(RateControl(bounds.lowest))
        self._values.clear()
        return Coded(attempt.data, self._layout.reconstruct(attempt.levels, attempt.steps))

    def _price(self, mode: TileMode) -> float:
        """A fixed step without the trellis is plain uniform quantisation, which ignores bits."""
        return _PRICE[mode.trellis] if mode.trellis or self._goal else 0.0

    def _energies(self, index: int) -> Numbers:
        """Of each frequency of each row."""
        tile = self._layout.tiles[index]
        parts = tile.shape[0] * tile.mode.frequencies
        return energies_of(self._values[index], parts) * self._units[index] ** 2

    def _first_steps(self, families: list[Family]) -> Numbers:
        """A guess at the steps, which the bases need before there are coefficients to go by."""
        if not self._goal:
            return self._bounds.lowest
        parts = [self._energies(index) for index in range(len(self._values))]
        for family in families:
            shares = family.energies / family.energies.sum()
            for index in family.members:
                parts[index] = shares * parts[index].sum()
        model = RdModel(parts, self._sizes, self._noise)
        goal = self._goal.settled(model, self._bounds, overhead=0)
        common, bounds = allocate(model, self._bounds, goal, limit_of(goal, model))
        return bounds.steps(common)

    @on_one_thread()
    def _transform(self) -> None:
        """Finds the bases, writes them, and applies them."""
        tiles = self._layout.tiles
        matrices = [index for index, tile in enumerate(tiles) if tile.may_have_basis]
        if not matrices:
            return
        families = find_families({i: (self._values[i], self._units[i] ** 2) for i in matrices})
        steps = self._first_steps(families)
        links = {}
        starts = [family.members[0] for family in families]
        for number, family in enumerate(families):
            directions = family.directions(self._noise * 4 ** steps[family.members].min())
            links[starts[number]] = [0, len(directions)]
            for index in family.members[1:]:
                links[index] = [bisect(starts, index) - number]
            if len(directions):
                step, mode = self._noise**-0.5, self._layout.basis_mode
                basis = Basis(self._encoder.write(directions, step, self._price(mode), mode)[0])
                for index in family.members:
                    tiles[index].basis = basis
                    basis.apply(self._values[index])
        self._numbers += [number for index in matrices for number in links[index]]

    def _try(self, control: RateControl) -> Attempt:
        self._encoder.rewind()
        by_bytes = isinstance(self._goal, Goal) and self._goal.measure == "bytes"
        levels, steps, totals, start = [], [], [0.0], self._encoder.size()
        for index, (tile, values) in enumerate(zip(self._layout.tiles, self._values, strict=True)):
            steps.append(step_index(control.step(index, totals[-1])))
            step, price = step_size(steps[-1]), self._price(tile.mode)
            chosen, error = self._encoder.write(
                values, step / self._units[index], price, tile.mode, tile.priors
            )
            levels.append(chosen)
            totals.append(
                self._encoder.size() - start if by_bytes else totals[-1] + error * step**2
            )
        middle = sorted(steps)[len(steps) // 2]
        numbers = write_numbers([*self._numbers, middle, *(step - middle for step in steps)])
        octaves = np.log2([step_size(step) for step in steps])
        return Attempt(numbers + self._encoder.finish(), levels, steps, octaves, np.diff(totals))


def _in_safe_range(array: Floats) -> tuple[Floats, float]:
    """The array in a unit in which float32 holds its squares, and that unit."""
    energy = float(energies_of(array if array.flags.writeable else array.copy())[0])
    if not energy or 1e-18 < energy < 1e18:
        return array, 1.0
    unit = 2.0 ** round(math.log2(energy) / 2)
    array = array.copy()
    rescale(array.reshape(-1), 1 / unit)
    return array, unit
