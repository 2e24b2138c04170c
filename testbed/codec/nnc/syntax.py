"""What encoder and decoder agree on: the tools in use, the order of tiles, and the steps.

A slice is a list of numbers and then one arithmetic code:

    numbers  the tools; with subspaces, the sides of each matrix that go without one; with the
             transform, each matrix's link to a basis and each basis's rank; with rotation, whether
             each tile has it; the common step, and each tile's distance from it
    code     each basis, and then each tile: vectors first, then matrices

Most messages are one slice. A large one starts with the numbers SLICES and each slice's size.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntFlag, auto

import numpy as np

from testbed.codec.base import Arrays, Floats, Shape
from testbed.codec.nnc.history import History, history_of
from testbed.codec.nnc.householder import Basis
from testbed.codec.nnc.linear import rescale
from testbed.codec.nnc.rows import NO_PRIORS, Priors, TileMode
from testbed.codec.nnc.subspace import MOST_VALUES, Sides, leading_basis
from testbed.codec.nnc.tables import BASIS, MATRIX, VECTOR
from testbed.codec.nnc.tiles import Tiling, tiling_of
from testbed.codec.rotation import rotate

STEPS_AN_OCTAVE = 128
STEP_LIMIT = 400 * STEPS_AN_OCTAVE
_SLICE_VALUES = 2**21
_SMALLEST_WITH_BASIS = 200
_SHORTEST_TRELLIS = 24  # Over fewer values the search costs more than it saves.


class Tools(IntFlag):
    TRELLIS = auto()
    ROW_SKIPPING = auto()
    TRANSFORM = auto()
    TCA = auto()
    HDSP = auto()
    ACTIVATIONS = auto()
    ROTATION = auto()
    SLICES = auto()
    SUBSPACES = auto()


@dataclass(slots=True)
class Tile:
    name: str
    """Of the array that it is, or is a part of."""
    shape: Shape
    is_matrix: bool
    mode: TileMode
    channels: int
    """Its columns hold so many, once for each frequency."""
    subspaces: tuple[tuple[Sides, Basis], ...] = ()
    """In the order in which they are applied, before the basis."""
    basis: Basis | None = None
    priors: Priors = NO_PRIORS
    is_rotated: bool = False

    def rotated(self) -> "Tile":
        """Each row is rotated after the basis, so that nothing tells its columns apart."""
        mode = self.mode._replace(frequencies=1)
        return replace(self, mode=mode, priors=NO_PRIORS, is_rotated=True)

    @property
    def may_have_basis(self) -> bool:
        return self.is_matrix and self.shape[0] * self.shape[1] >= _SMALLEST_WITH_BASIS

    def lines(self, values: Floats, side: Sides) -> Floats:
        """A view whose rows are the tile's rows, or its channels."""
        return values if side == Sides.ROWS else values.reshape(-1, self.channels).T

    def subspace(self, past: History, side: Sides) -> Basis:
        return leading_basis([self.lines(tile, side) for tile in past.tiles[:2]])

    def adopt(self, past: History, side: Sides, basis: Basis) -> None:
        """The past is turned too, so that it still tells what to expect in each column."""
        self.subspaces += ((side, basis),)
        for tile in past.tiles:
            basis.apply(self.lines(tile, side))

    def learn(self, past: History, tools: Tools) -> None:
        if Tools.TCA in tools:
            frequencies, channels = map(np.sqrt, past.profile(self.mode.frequencies))
            self.priors = Priors(frequencies, channels, NO_PRIORS.hints)
        # A basis moves values from their places, so that only the columns' profile carries over.
        by_value = Tools.TCA in tools and Tools.TRANSFORM not in tools
        if by_value or Tools.HDSP in tools:
            self.priors = self.priors._replace(hints=past.hints(by_value, Tools.HDSP in tools))


class TileLayout:
    """The tiles of a slice, in the order in which they are coded."""

    def __init__(self, shapes: Mapping[str, Shape], tools: Tools) -> None:
        transform, transient = Tools.TRANSFORM in tools, Tools.ACTIVATIONS in tools
        trellis, skipping = Tools.TRELLIS in tools, Tools.ROW_SKIPPING in tools
        tilings = {name: tiling_of(shape, transform, transient) for name, shape in shapes.items()}
        self.tilings: dict[str, Tiling] = dict(
            sorted(tilings.items(), key=lambda item: item[1].is_matrix)
        )
        self.basis_mode = TileMode(BASIS, int(trellis), False, True)
        self.tiles: list[Tile] = []
        self._tools = tools
        for name, tiling in self.tilings.items():
            for shape in tiling.tiles:
                mode = TileMode(
                    group=MATRIX if tiling.is_matrix else VECTOR,
                    trellis=int(trellis and math.prod(shape) >= _SHORTEST_TRELLIS),
                    row_skipping=skipping and shape[0] > 1,
                    triangular=False,
                    frequencies=1 if tiling.transposed else math.prod(tiling.kernel),
                )
                channels = shape[1] // mode.frequencies
                self.tiles.append(Tile(name, shape, tiling.is_matrix, mode, channels))

    def learn(self, history: Sequence[Arrays], choose: Callable[[int, History], None]) -> None:
        """`choose` gives a tile its subspaces. It is called for each that may have some."""
        if not (history and self._tools & (Tools.TCA | Tools.HDSP | Tools.SUBSPACES)):
            return
        first = 0
        for name, tiling in self.tilings.items():
            pasts = history_of(name, tiling, history) if tiling.is_matrix else []
            for index, past in enumerate(pasts, first):
                tile = self.tiles[index]
                if past:
                    fits = tile.may_have_basis and math.prod(tile.shape) <= MOST_VALUES
                    if fits and Tools.SUBSPACES in self._tools:
                        choose(index, past)
                    tile.learn(past, self._tools)
            first += len(tiling.tiles)

    def reconstruct(self, levels: list[Floats], steps: list[int]) -> dict[str, Floats]:
        """The arrays, from each tile's levels and step. It uses up `levels`, to save memory."""
        arrays = {}
        for name, tiling in reversed(self.tilings.items()):
            first, stop = len(levels) - len(tiling.tiles), len(levels)
            # The greatest step is applied last, so that no sum before it can overflow.
            greatest = max(steps[first:stop])
            for index in range(first, stop):
                tile, values = self.tiles[index], levels[index]
                if tile.is_rotated:
                    values[:] = rotate(values, backward=True)
                if tile.basis:
                    tile.basis.apply(values, backward=True)
                for side, basis in reversed(tile.subspaces):
                    basis.apply(tile.lines(values, side), backward=True)
                if steps[index] != greatest:
                    rescale(values.reshape(-1), step_size(steps[index]) / step_size(greatest))
            arrays[name] = tiling.to_array(levels[first:])
            rescale(arrays[name].reshape(-1), step_size(greatest))
            del levels[first:]
        return arrays


def slices_of(shapes: Mapping[str, Shape]) -> list[dict[str, Shape]]:
    """Runs of whole arrays that are coded apart, so that threads can share the work."""
    slices: list[dict[str, Shape]] = [{}]
    filled, left = 0, sum(map(math.prod, shapes.values()))
    for name, shape in shapes.items():
        if filled >= _SLICE_VALUES and left >= _SLICE_VALUES // 2:
            slices.append({})
            filled = 0
        slices[-1][name] = shape
        filled, left = filled + math.prod(shape), left - math.prod(shape)
    return slices


def step_size(index: int) -> float:
    """Linear within each octave, like the step of a QP, which is index / 32."""
    octave, part = divmod(index, STEPS_AN_OCTAVE)
    return math.ldexp(1 + part / STEPS_AN_OCTAVE, octave)


def step_index(octaves: float) -> int:
    """The index of the step nearest to 2 ** octaves."""
    octave = math.floor(octaves)
    return octave * STEPS_AN_OCTAVE + round((2 ** (octaves - octave) - 1) * STEPS_AN_OCTAVE)
