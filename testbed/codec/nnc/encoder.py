"""Arrays into a message: prune and fold, lay out as tiles, transform, choose steps, and code."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from testbed.codec.base import Coded, Context, Floats, Shape
from testbed.codec.nnc import policy
from testbed.codec.nnc.entropy import write_numbers
from testbed.codec.nnc.options import NncOptions
from testbed.codec.nnc.preprocessing import binarise, fold, prune
from testbed.codec.nnc.rate_control import (
    Attempt,
    ErrorRange,
    Goal,
    RateControl,
    allocate,
    limit_of,
    search,
)
from testbed.codec.nnc.rate_distortion import Bounds, Numbers, RdModel
from testbed.codec.nnc.slices import NOISE, SliceEncoder, has_light_tails
from testbed.codec.nnc.syntax import TileLayout, Tools, slices_of
from testbed.codec.nnc.threads import Each, threads

_SMALLEST_ROTATED = 256
_FEW_BITS = 2  # With more for each value, light tails cost less than Gaussian ones.


def encode(arrays: Mapping[str, Floats], options: NncOptions, context: Context) -> Coded:
    if context.kind == "model":
        options = policy.for_a_model(options, context)
    if options.bnf and context.kind == "difference":
        arrays = fold(arrays, context.base)
    if options.sparsity:
        step = 0 if options.qp is None or options.bitdepth else policy.step_of_qp(options.qp)
        arrays = prune(arrays, options.sparsity, options.struct_spars_factor, step)
    if options.bitdepth == 1:
        arrays = {name: binarise(array) for name, array in arrays.items()}
    slices = slices_of({name: array.shape for name, array in arrays.items()})
    with threads(len(slices)) as each:
        return _MessageEncoder(arrays, slices, options, context, each).code()


class _MessageEncoder:
    """Chooses the steps of all tiles together, and leaves the rest to each slice."""

    def __init__(
        self,
        arrays: Mapping[str, Floats],
        slices: Sequence[Mapping[str, Shape]],
        options: NncOptions,
        context: Context,
        each: Each,
    ) -> None:
        self._trellis = options.use_dq and not options.bitdepth
        tools = Tools(
            Tools.TRELLIS * self._trellis
            + Tools.ROW_SKIPPING * options.row_skipping
            + Tools.TRANSFORM * options.transforms
            + Tools.TCA * options.tca
            + Tools.HDSP * options.hdsp
            + Tools.ACTIVATIONS * (context.kind == "transient")
            + Tools.SUBSPACES * (options.has_subspaces and bool(context.history))
        )
        self._each, self._may_rotate = each, options.transforms
        self._slices: list[SliceEncoder] = each(
            lambda part: SliceEncoder(part, tools, context, not options.fixes_steps),
            [{name: arrays[name] for name in names} for names in slices],
        )
        stops = accumulate((len(part.values) for part in self._slices), initial=0)
        self._places = [slice(*ends) for ends in pairwise(stops)]
        tiles = [tile for part in self._slices for tile in part.layout.tiles]
        self._goal = policy.goal_of(options, context, tiles)
        self._bounds = policy.bounds_of(options, arrays, context, tiles)
        self._sizes = np.array([tile.shape[0] * tile.shape[1] for tile in tiles])
        # Vectors keep the common step, which costs a bit to name where a shift costs a byte.
        self._steerable = np.array([tile.is_matrix for tile in tiles])

    def code(self) -> Coded:
        self._each(SliceEncoder.transform, self._slices, self._split(self._first_steps()))
        if self._goal:
            attempt = self._meet(self._goal)
        else:
            attempt = self._try(RateControl(self._measure()[1].lowest), by_bytes=False)
        levels, steps = self._split(attempt.levels), self._split(attempt.steps)
        attempt.levels.clear()
        for part in self._slices:
            part.values.clear()
        layouts = [part.layout for part in self._slices]
        decoded = self._each(TileLayout.reconstruct, layouts, levels, steps)
        return Coded(attempt.data, {n: array for arrays in decoded for n, array in arrays.items()})

    def _first_steps(self) -> Numbers:
        """A guess at the steps, which the bases need before there are coefficients to go by."""
        if not (self._goal and any(part.has_families for part in self._slices)):
            return self._bounds.lowest
        parts = list(chain(*self._each(SliceEncoder.foreseen_energies, self._slices)))
        model = RdModel(parts, self._sizes, NOISE[self._trellis])
        goal = self._goal.settled(model, self._bounds, overhead=0)
        common, bounds = allocate(model, self._bounds, goal, limit_of(goal, model))
        return bounds.steps(common)

    def _measure(self) -> tuple[RdModel, Bounds]:
        parts, finest = zip(*chain(*self._each(SliceEncoder.measure, self._slices)), strict=True)
        bounds = self._bounds._replace(lowest=np.maximum(self._bounds.lowest, finest))
        return RdModel(parts, self._sizes, NOISE[self._trellis]), bounds

    def _meet(self, wanted: Goal | ErrorRange) -> Attempt:
        """Values of like magnitude, such as signs, are all kept or all lost as the step changes.

        So they get a second try, rotated, as does a message whose goal could not be approached.
        """
        overhead = sum(part.size() for part in self._slices) + len(self._sizes)
        model, bounds = self._measure()
        goal = wanted.settled(model, bounds, overhead)
        by_bytes, limit = goal.measure == "bytes", limit_of(goal, model)

        def attempt(model: RdModel, bounds: Bounds) -> tuple[Attempt, bool]:
            return search(
                lambda c: self._try(c, by_bytes), model, bounds, goal, self._steerable, overhead
            )

        def merit(attempt: Attempt) -> tuple[float, float]:
            size, error = len(attempt.data), attempt.spent["error"].sum()
            return (max(size, limit), error) if by_bytes else (max(error, limit), size)

        plain, fell_short = attempt(model, bounds)
        chosen = (self._sizes >= _SMALLEST_ROTATED) & (bounds.lowest < bounds.highest)
        if not fell_short:
            chosen &= 8 * plain.spent["bytes"] < _FEW_BITS * self._sizes
            tiles = chain(*(part.values for part in self._slices))
            chosen &= [
                may and has_light_tails(tile) for may, tile in zip(chosen, tiles, strict=True)
            ]
        if not (self._may_rotate and chosen.any()):
            return plain
        unrotated = [part.layout.tiles for part in self._slices]
        self._each(SliceEncoder.rotate, self._slices, self._split(chosen))
        rotated, _ = attempt(*self._measure())
        if merit(rotated) < merit(plain):
            return rotated
        for part, before in zip(self._slices, unrotated, strict=True):
            part.layout.tiles = before
        return plain

    def _try(self, control: RateControl, by_bytes: bool) -> Attempt:
        if len(self._slices) == 1:
            return self._slices[0].code(control, by_bytes)
        parts: list[Attempt] = self._each(
            lambda part, place: part.code(control.within(place), by_bytes),
            self._slices,
            self._places,
        )
        sizes = write_numbers([int(Tools.SLICES), *(len(part.data) for part in parts)])
        return Attempt(
            b"".join([sizes, *(part.data for part in parts)]),
            [levels for part in parts for levels in part.levels],
            [step for part in parts for step in part.steps],
            np.concatenate([part.octaves for part in parts]),
            {key: np.concatenate([part.spent[key] for part in parts]) for key in parts[0].spent},
        )

    def _split(self, by_tile: Sequence[Any] | NDArray[Any]) -> list[Any]:
        return [by_tile[place] for place in self._places]
