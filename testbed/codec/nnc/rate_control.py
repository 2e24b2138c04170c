"""Rate control: choosing each tile's step, so that the message meets an error or a byte budget.

One common step gives the least error for the bytes, but two rules guard weak arrays. Small arrays
with outsized values, such as BatchNorm's statistics, add little to the error that is allowed. And
no tile's own relative error may lie far above the message's, as far as a byte budget can afford it.

Steps are base-2 logarithms here.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from testbed.codec.base import Floats
from testbed.codec.nnc.rate_distortion import Bounds, Measure, Numbers, RdModel

# A tile's odds of error against signal may be so many times the message's. The lower figure is for
# tiles far weaker than _WEAK times the mean power.
_LEAST_ODDS, _MOST_ODDS, _WEAK = 1.25, 4, 0.1
_FEW_VALUES = 48
_GUARDS_SHARE = 0.1  # Of a byte budget.

_AIMS = (0.992, 0.98)  # Shares of the goal, for the steered tries.
_NEAR_ENOUGH = 0.975  # A share of the aim.
_STEER_LIMIT = 0.25
_NUDGE = 0.05
_BLIND_TRIES = 16
_CLIFF = 0.002  # Octaves. With a fit and an excess so close together, nothing lies between them.


@dataclass(frozen=True)
class Goal:
    measure: Measure
    amount: float
    """A share of the energy, or a number of bytes."""

    def settled(self, model: RdModel, bounds: Bounds, overhead: float) -> "Goal":
        return self


@dataclass(frozen=True)
class ErrorRange:
    """The error that takes about `budget` bytes, but within a range."""

    least: float
    most: float
    budget: float

    def settled(self, model: RdModel, bounds: Bounds, overhead: float) -> Goal:
        error = _error_at(model, bounds, self.budget - overhead)
        return Goal("error", min(max(error, self.least), self.most))


class RateControl:
    """Each tile's step. With slopes, later steps shift to make up for what earlier ones spent."""

    def __init__(
        self, steps: Numbers, planned: Numbers | None = None, slopes: Numbers | None = None
    ) -> None:
        """`planned` is what each should spend, and `slopes` how that changes with its step."""
        nothing = np.zeros(len(steps))
        planned, slopes = (nothing if array is None else array for array in (planned, slopes))
        self._steps, self._planned, self._slopes = steps.tolist(), planned.tolist(), slopes.tolist()
        self._planned_left, self._slopes_left = (
            array[::-1].cumsum()[::-1].tolist() for array in (planned, slopes)
        )
        self._expected = 0.0

    def within(self, tiles: slice) -> "RateControl":
        """For some tiles, which then make up only for each other."""
        return RateControl(
            *(np.array(a[tiles]) for a in (self._steps, self._planned, self._slopes))
        )

    def step(self, tile: int, spent: float) -> float:
        """Called for each tile in turn, with what those before it have spent."""
        shift = 0.0
        if self._slopes[tile] and self._slopes_left[tile]:
            total = self._planned_left[0]
            bias = (spent + total / 10) / (self._expected + total / 10)
            spare = (total - spent) / bias - self._planned_left[tile]
            shift = min(max(spare / self._slopes_left[tile], -_STEER_LIMIT), _STEER_LIMIT)
        self._expected += self._planned[tile] + shift * self._slopes[tile]
        return self._steps[tile] + shift


class Attempt(NamedTuple):
    """The message, coded once."""

    data: bytes
    levels: list[Floats]
    steps: list[int]
    """As indexes."""
    octaves: Numbers
    spent: dict[Measure, Numbers]
    """By each tile."""


def allocate(model: RdModel, bounds: Bounds, goal: Goal, target: float) -> tuple[float, Bounds]:
    """The common step that should spend `target`, and bounds that starve no tile."""
    error = goal.amount
    if goal.measure == "bytes":
        error = _error_at(model, bounds, target)
        if error > 0.9:
            return model.common_step(bounds, "bytes", target), bounds
    powers = model.energies / model.sizes
    strengths = powers * model.sizes.sum() / model.counted_energy
    odds = np.clip(_MOST_ODDS * np.sqrt(strengths / _WEAK), _LEAST_ODDS, _MOST_ODDS)
    shares = odds * error / (1 + (odds - 1) * error)
    # A few values are cheap to keep, and too few for an average to protect them.
    shares *= model.sizes / (model.sizes + _FEW_VALUES)
    guarded = bounds._replace(
        highest=np.minimum(bounds.highest, model.steps_for(shares * model.energies))
    )
    if goal.measure == "bytes":
        guarded = _affordable(model, bounds, guarded, target)
    return model.common_step(guarded, goal.measure, target), guarded


def _affordable(model: RdModel, bounds: Bounds, guarded: Bounds, budget: float) -> Bounds:
    """The cheapest guards.

    In fine-tuning, the largest layers move least. Guarding those would starve all that do move.
    """
    common = model.common_step(bounds, "bytes", budget)
    costs = model.of("bytes", guarded.steps(common)) - model.of("bytes", bounds.steps(common))
    order = costs.argsort(kind="stable")
    too_dear = order[costs[order].cumsum() > _GUARDS_SHARE * budget]
    highest = guarded.highest.copy()
    highest[too_dear] = bounds.highest[too_dear]
    return bounds._replace(highest=highest)


def limit_of(goal: Goal, model: RdModel) -> float:
    return goal.amount * (model.counted_energy if goal.measure == "error" else 1)


def search(
    code: Callable[[RateControl], Attempt],
    model: RdModel,
    bounds: Bounds,
    goal: Goal,
    steerable: NDArray[np.bool_],
    overhead: float,
) -> tuple[Attempt, bool]:
    """Codes the message until it meets the goal and comes near it, which is mostly at once.

    Also tells whether it stayed far below the goal. `overhead` is a guess at the bytes that
    belong to no tile.
    """
    limit, by_bytes = limit_of(goal, model), goal.measure == "bytes"

    def total_of(attempt: Attempt) -> float:
        return len(attempt.data) if by_bytes else float(attempt.spent["error"].sum())

    overhead *= by_bytes
    for aim in _AIMS:
        common, guarded = allocate(model, bounds, goal, aim * limit - overhead)
        steps = guarded.steps(common)
        planned = model.of(goal.measure, steps)
        slopes = (model.of(goal.measure, steps + _NUDGE) - planned) / _NUDGE
        attempt = code(
            RateControl(steps, planned, slopes * steerable * (steps == common + bounds.offsets))
        )
        # The guards may keep the error well below its limit.
        near = _NEAR_ENOUGH * min(aim * limit, planned.sum() + overhead)
        if near <= total_of(attempt) <= limit:
            return attempt, False
        attempt.levels.clear()
        overhead = total_of(attempt) - attempt.spent[goal.measure].sum()
        model.correct(goal.measure, attempt.octaves, attempt.spent[goal.measure])

    # The model has failed. Shift all steps alike, to bracket the goal and then to close in.
    around = Bounds(attempt.octaves, bounds.lowest, (bounds if by_bytes else guarded).highest)
    # Error and bytes both change about as the step to the power of 1.5, and faster at few bits.
    power = max(abs(slopes.sum()) / planned.sum() / math.log(2), 1.5)
    miss = min(max(total_of(attempt) / (aim * limit), 0.8), 1.25) if limit else 1
    stride = abs(math.log2(miss)) / power + 0.002
    shift, fits, exceeds = 0.0, None, None
    for tries in range(1, _BLIND_TRIES + 1):
        attempt.levels.clear()
        fits, exceeds = (shift, exceeds) if total_of(attempt) <= limit else (fits, shift)
        is_cliff = fits is not None and exceeds is not None and abs(fits - exceeds) < _CLIFF
        if fits is not None and (is_cliff or tries == _BLIND_TRIES):
            attempt = code(RateControl(around.steps(fits)))
            break
        if fits is None or exceeds is None:
            shift += stride if (exceeds is None) != by_bytes else -stride
            stride *= 2
        else:
            shift = (fits + exceeds) / 2
        attempt = code(RateControl(around.steps(shift)))
        if (1 - 0.005 * tries) * near <= total_of(attempt) <= limit:
            break
    return attempt, total_of(attempt) < _NEAR_ENOUGH * near


def _error_at(model: RdModel, bounds: Bounds, size: float) -> float:
    steps = bounds.steps(model.common_step(bounds, "bytes", size))
    return float(model.of("error", steps).sum() / model.counted_energy)
