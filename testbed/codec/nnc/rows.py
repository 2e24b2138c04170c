"""A tile through the quantiser and the coder, row by row, in either direction.

A value's expected magnitude, which is its context, is its column's factor times its row's level.
The factors come from the rows above, and the level from the row so far and those above it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64
from numpy.typing import NDArray

from testbed.codec.base import Floats, Shape
from testbed.codec.nnc.quantiser import round_band, search_band
from testbed.codec.nnc.symbols import Code, code_levels
from testbed.codec.nnc.tables import FLAGS, GROUP_SIZE, LARGEST, PLAIN, context_of, rebuild
from testbed.core.compiler import inline, kernel, noinline

BAND = 512
"""The trellis searches so many values at once or more, since each fresh start costs a bit."""

_RUN = 8  # Values between two updates of the row's level.
_DECAY = f32(0.9)  # What is left of the row's earlier runs after each.
_FIRST_LEVEL, _LEAST_LEVEL = f32(1.5), f32(0.005)
_LEVEL_PACE = f32(0.8)  # The share of a row in the level expected of the next.
# How many values the expected level counts for, and how many rows the starting factors.
_TRUST_IN_FIRST_LEVEL, _TRUST_IN_LEVEL = f32(0.5), f32(12)
_TRUST_IN_CHANNELS, _TRUST_IN_FREQUENCIES = f32(6), f32(0.15)
# In bits at the going price: a row is skipped if its mean and its peak square are worth less.
_SKIPPED_MEAN, _SKIPPED_PEAK = f32(1.0), f32(15)


class TileMode(NamedTuple):
    group: int
    trellis: int
    row_skipping: bool
    triangular: bool
    """Only the diagonal and what lies to its right is coded."""
    frequencies: int = 1
    """The columns fall into so many equal parts, each with the same channels in the same order."""


class Priors(NamedTuple):
    """Context priors: what is known of a tile before it is coded. Each may be empty."""

    frequencies: Floats
    channels: Floats
    """The starting factors of the columns."""
    hints: NDArray[np.uint8]


NO_PRIORS = Priors(np.empty(0, f32), np.empty(0, f32), np.empty((0, 0), np.uint8))


class Work(NamedTuple):
    """Work space. Each array is long enough for a band, a row or a column."""

    skipped: Floats
    factors: Floats
    channel_sums: Floats
    frequency_sums: Floats
    contexts: NDArray[np.uint16]
    band: Floats
    chosen: Floats
    parities: NDArray[np.uint64]
    scores: Floats


def work_for(shapes: Sequence[Shape]) -> Work:
    size = BAND + max(map(max, shapes))
    kinds = {"contexts": np.uint16, "parities": np.uint64}
    return Work(*(np.empty(size, kinds.get(field, f32)) for field in Work._fields))


@kernel
def code_tile(
    values: Floats,
    scale: float,
    price: float,
    levels: Floats,
    mode: TileMode,
    priors: Priors,
    code: Code,
    work: Work,
) -> float:
    """Quantises `values * scale` into the zeroed `levels`, codes them, and returns the error.

    When decoding, it only fills `levels`. `price` is the squared error that a bit is worth.
    """
    rows, columns = levels.shape
    for channel in range(columns // mode.frequencies):
        factor = priors.channels[channel] if len(priors.channels) else f32(1)
        work.channel_sums[channel] = _TRUST_IN_CHANNELS * factor
    for frequency in range(mode.frequencies):
        factor = priors.frequencies[frequency] if len(priors.frequencies) else f32(1)
        work.frequency_sums[frequency] = _TRUST_IN_FREQUENCIES * factor
    _learn_columns(levels[0], f32(0), mode.frequencies, work)
    expected, was_skipped, quantised, error = _FIRST_LEVEL, False, 0, 0.0
    for row in range(rows):
        if row == quantised and not code.decoding:
            quantised, band_error = _quantise_band(
                values, f32(scale), f32(price), levels, row, mode, priors, code, work
            )
            error += band_error
        if mode.row_skipping:
            chance = f32(0.9 if was_skipped else 0.3 if expected < 0.15 or not row else 0.01)
            work.contexts[0] = FLAGS * GROUP_SIZE + PLAIN + context_of(chance)
            code_levels(work.skipped[row:], work.contexts, 0, 1, 0, code)
            was_skipped = work.skipped[row] != 0
            if was_skipped:
                continue
        level = _code_row(levels[row], row, expected, mode, priors, code, work)
        expected = max(expected + (level - expected) * _LEVEL_PACE if row else level, _LEAST_LEVEL)
        if row < rows - 1:
            _learn_columns(levels[row], level, mode.frequencies, work)
    return error


@inline
def _code_row(
    line: Floats, row: int, expected: f32, mode: TileMode, priors: Priors, code: Code, work: Work
) -> f32:
    """Returns the level that the row turned out to have."""
    first_context, start = _first_context(mode), row if mode.triangular else 0
    trust = (_TRUST_IN_LEVEL if row else _TRUST_IN_FIRST_LEVEL) * (f32(1) + f32(0.5) / expected)
    sizes, weights = trust * expected, trust
    all_sizes, all_weights = f32(0), f32(0)
    while start < len(line):
        stop = min(len(line), start + (_RUN if row or start >= _RUN else 2))
        level, weight = sizes / weights, f32(0)
        for at in range(u64(start), u64(stop)):
            work.contexts[at] = first_context + context_of(level * work.factors[at])
            weight += work.factors[at]
        if len(priors.hints):
            _add_hints(work.contexts, priors.hints[row], start, stop)
        size = f32(code_levels(line, work.contexts, start, stop, mode.trellis, code))
        # The small term keeps a long run of zeros from decaying into slow denormal numbers.
        sizes, weights = sizes * _DECAY + size + f32(1e-3), weights * _DECAY + weight
        all_sizes, all_weights = all_sizes + size, all_weights + weight
        start = stop
    return all_sizes / all_weights


@inline
def _first_context(mode: TileMode) -> int:
    return mode.group * GROUP_SIZE + (0 if mode.trellis else PLAIN)


@inline
def _add_hints(
    contexts: NDArray[np.uint16], hints: NDArray[np.uint8], start: int, stop: int
) -> None:
    for at in range(u64(start), u64(stop)):
        contexts[at] += hints[at] * GROUP_SIZE


@noinline
def _learn_columns(line: Floats, mean: f32, frequencies: int, work: Work) -> None:
    """A column's factor is its frequency's times its channel's, and they average 1."""
    channels = u64(len(line) // frequencies)
    # Each row has a like say, unless it is nearly empty.
    say = f32(1) / (mean + f32(0.6))
    sums, weight = work.channel_sums, f32(0)
    for frequency in range(frequencies):
        part, total = line[frequency * channels :], np.int64(0)
        for at in range(channels):
            sums[at] += say * abs(part[at])
            total += np.int32(abs(part[at]))
        work.frequency_sums[frequency] += say * f32(total) / f32(channels)
        weight += work.frequency_sums[frequency]
    seen = max(weight / f32(frequencies) - _TRUST_IN_FREQUENCIES, f32(0))
    for frequency in range(frequencies):
        factors = work.factors[frequency * channels :]
        share = (
            work.frequency_sums[frequency]
            * f32(frequencies)
            / (weight * (seen + _TRUST_IN_CHANNELS))
        )
        for at in range(channels):
            factors[at] = sums[at] * share


@noinline
def _quantise_band(
    values: Floats,
    scale: f32,
    price: f32,
    levels: Floats,
    first_row: int,
    mode: TileMode,
    priors: Priors,
    code: Code,
    work: Work,
) -> tuple[int, float]:
    """Quantises the next rows. Returns the row after them, and their squared error.

    The true contexts depend on the levels, so bits are priced in contexts guessed from the values.
    """
    rows, columns = levels.shape
    first_context, tables = _first_context(mode), code.tables
    dead_zone = f32(1 if mode.trellis else 0.6)
    row, filled, error = first_row, 0, 0.0
    while row < rows and filled < BAND:
        start = row if mode.triangular else 0
        line, factors = values[row, start:], work.factors[start:]
        band, contexts = work.band[filled:], work.contexts[filled:]
        sizes, weights, energy, peak = f32(0), f32(0), f32(0), f32(0)
        for at in range(u64(columns - start)):
            band[at] = max(min(line[at] * scale, f32(LARGEST)), f32(-LARGEST))
            size = abs(band[at])
            sizes += size * f32(size > dead_zone)
            weights, energy, peak = weights + factors[at], energy + size * size, max(peak, size)
        # Noise this weak, with no value that stands out, saves less error than its bits cost.
        skip = mode.row_skipping and (
            peak <= 0.5
            or (
                energy < _SKIPPED_MEAN * price * (columns - start)
                and peak * peak < _SKIPPED_PEAK * price
            )
        )
        work.skipped[row] = skip
        if skip:
            error += float(energy)
        else:
            for at in range(u64(columns - start)):
                contexts[at] = first_context + context_of(sizes / weights * factors[at])
            if len(priors.hints):
                _add_hints(contexts, priors.hints[row], 0, columns)
            filled += columns - start
        row += 1

    for at in range(u64(filled)):
        context = u64(work.contexts[at])
        for quantiser in range(context, context + u64(1 + mode.trellis)):
            if not tables.starts[quantiser, 1]:
                rebuild(tables, u64(quantiser))
    band, chosen = work.band[:filled], work.chosen
    if mode.trellis:
        state = code.registers[3]
        search_band(
            band, price, work.contexts, tables.bits, chosen, state, work.scores, work.parities
        )
    else:
        round_band(band, price, work.contexts, tables.bits, chosen)

    taken = u64(0)
    for kept in range(first_row, row):
        if not work.skipped[kept]:
            for column in range(u64(kept if mode.triangular else 0), u64(columns)):
                levels[kept, column] = chosen[taken]
                error += (band[taken] - chosen[taken]) ** 2
                taken += u64(1)
    return row, error
