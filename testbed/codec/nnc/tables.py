"""The adaptive distribution of magnitudes in each context.

A context is a group, a quantiser and an expected magnitude. It starts from a bell with heavy
tails and moves to what it has counted. Its table is rebuilt only now and then, ever more seldom,
so that coding a value costs a look-up and not a search.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from testbed.core.compiler import inline, noinline

# Magnitudes below DIRECT are symbols. Each octave above has two, followed by plain bits.
DIRECT = 8
SYMBOLS = 50
LARGEST = 2**23
PRECISION = 20
LOOKUP_BITS = 7

# Expected magnitudes are told apart in quarters of an octave, and more coarsely near zero.
SCALES = 112
_SCALE_OFFSET = np.float32(1 / 64)
_FIRST_SCALE = int(_SCALE_OFFSET.view(np.int32)) >> 21
QUANTISERS = 3
"""Even trellis states, odd ones, and no trellis. They alternate within a group."""
PLAIN = 2
GROUP_SIZE = QUANTISERS * SCALES
FLAGS, BASIS, VECTOR, MATRIX = range(4)
"""The groups. A matrix value that has a hint, from 1 to 4, is so many groups further on."""
GROUPS = MATRIX + 5

_PRIOR_WEIGHT, _HINTED_PRIOR_WEIGHT = 100.0, 8.0  # In values counted.
_LONGEST_WAIT = 1024
_MEMORY = 8192


class Tables(NamedTuple):
    """A row for each context."""

    prior: NDArray[np.float32]
    """Probabilities, for the contexts of one group."""
    counts: NDArray[np.uint32]
    wait: NDArray[np.uint32]
    """Values still to code before the next rebuild."""
    starts: NDArray[np.uint32]
    """Cumulative frequencies."""
    lookup: NDArray[np.uint8]
    """The first symbol that a code with these leading bits can be."""
    bits: NDArray[np.float32]
    """What the magnitudes up to DIRECT cost, for the quantiser."""

    def clear(self) -> None:
        used = np.flatnonzero(self.starts[:, 1])
        self.counts[used] = self.wait[used] = self.starts[used] = 0


def fresh_tables() -> Tables:
    contexts = GROUPS * GROUP_SIZE
    return Tables(
        _prior(),
        np.zeros((contexts, SYMBOLS), np.uint32),
        np.zeros(contexts, np.uint32),
        np.zeros((contexts, SYMBOLS + 1), np.uint32),
        np.empty((contexts, 1 << LOOKUP_BITS), np.uint8),
        np.empty((contexts, DIRECT + 1), np.float32),
    )


@inline
def context_of(expected: np.float32) -> np.uint64:
    """The first of the contexts, within a group, for an expected magnitude."""
    scale = (int(np.float32(expected + _SCALE_OFFSET).view(np.int32)) >> 21) - _FIRST_SCALE
    return np.uint64(QUANTISERS * max(0, min(scale, SCALES - 1)))


@noinline
def rebuild(tables: Tables, context: np.uint64) -> None:
    counts, starts = tables.counts[context], tables.starts[context]
    prior = tables.prior[context % np.uint64(GROUP_SIZE)]
    seen = 0
    for symbol in range(SYMBOLS):
        seen += counts[symbol]
    weight = _PRIOR_WEIGHT if context < (MATRIX + 1) * GROUP_SIZE else _HINTED_PRIOR_WEIGHT
    tables.wait[context] = min(int(weight) // 4 + seen // 2, _LONGEST_WAIT)
    share = ((1 << PRECISION) - 2 * SYMBOLS) / (seen + weight)
    start, slot = 0, 0
    for symbol in range(SYMBOLS):
        frequency = 1 + int((counts[symbol] + weight * prior[symbol]) * share)
        starts[symbol] = start
        start = start + frequency if symbol < SYMBOLS - 1 else 1 << PRECISION
        while slot << (PRECISION - LOOKUP_BITS) < start:
            tables.lookup[context, slot] = symbol
            slot += 1
        if symbol <= DIRECT:
            sign_and_plain_bits = (symbol > 0) + 2 * (symbol == DIRECT)
            tables.bits[context, symbol] = (
                PRECISION - np.log2(np.float32(frequency)) + sign_and_plain_bits
            )
        if seen > _MEMORY:
            counts[symbol] >>= 1
    starts[SYMBOLS] = start


@cache
def _prior() -> NDArray[np.float32]:
    """Student's t with 7 degrees of freedom, as wide as gives each context its mean magnitude."""
    edges = [*range(DIRECT), *((2 + n % 2) << (2 + n // 2) for n in range(SYMBOLS - DIRECT + 1))]
    cells = np.diff(edges).astype(np.float64)
    middles = edges[:-1] + (cells - 1) / 2
    cells[1:] *= 2  # Both signs.
    points = np.array([2 * middles, np.maximum(2 * middles - 1, 0), middles])
    weights = np.array([cells] * QUANTISERS)
    weights[1, :2] *= (0.6, 0.75)  # In odd states, zero takes its cell from its neighbours.
    widths = np.cumprod(np.full(1000, 1.02)) / 20
    ratio = points / widths[:, None, None]
    bell = 1 + ratio * ratio / 7
    mass = weights / ((bell * bell) * (bell * bell))
    # cumsum adds in order, where sum may not.
    mass /= mass.cumsum(axis=2)[..., -1:]
    means = (mass * points).cumsum(axis=2)[..., -1]
    centres = ((np.arange(SCALES, dtype=np.int32) + _FIRST_SCALE << 21) + (1 << 20)).view("f4")
    means[:, :PLAIN] = (means[:, :1] + means[:, 1:PLAIN]) / 2
    prior = np.empty((SCALES, QUANTISERS, SYMBOLS), np.float32)
    for quantiser in range(QUANTISERS):
        nearest = np.searchsorted(means[:-1, quantiser], centres - _SCALE_OFFSET)
        prior[:, quantiser] = mass[nearest, quantiser]
    return prior.reshape(GROUP_SIZE, SYMBOLS)
