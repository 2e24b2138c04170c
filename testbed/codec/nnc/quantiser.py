"""Choosing levels by squared error plus a price for each bit, the Lagrange multiplier.

With the trellis, even states offer the even levels, and odd states the odd levels and zero. The
parity of each coded magnitude picks the next state, and Viterbi's search finds the cheapest path.
"""

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64
from numpy.typing import NDArray

from testbed.codec.base import Floats
from testbed.codec.nnc.tables import DIRECT
from testbed.codec.nnc.trellis import STATES, advance, state_before
from testbed.core.compiler import inline

_UNREACHED = f32(1e30)
_ONE = u64(1)


@inline
def round_band(
    values: Floats, price: f32, contexts: NDArray[np.uint16], bits: Floats, levels: Floats
) -> None:
    for at in range(u64(len(values))):
        size = abs(values[at])
        below = int(size)
        even, odd, is_zero = _costs(size, below, f32(1), f32(0), price, bits, u64(contexts[at]))
        level = below | 1 if odd < even else (below + 1 & -2) * (not is_zero)
        levels[at] = np.copysign(f32(level), values[at])


@inline
def search_band(
    values: Floats,
    price: f32,
    contexts: NDArray[np.uint16],
    bits: Floats,
    levels: Floats,
    state: u64,
    scores: Floats,
    parities: NDArray[np.uint64],
) -> None:
    """Like `round_band`, through the trellis from `state`. The last two arrays are work space."""
    for other in range(STATES):
        scores[other] = _UNREACHED
    scores[state] = 0
    for at in range(u64(len(values))):
        size, context = abs(values[at]), u64(contexts[at])
        whole = int(size)
        a, b, zero_a = _costs(size, whole >> 1, f32(2), f32(0), price, bits, context)
        c, d, zero_c = _costs(size, whole + 1 >> 1, f32(2), f32(1), price, bits, context + _ONE)
        parities[at] = advance(scores, f32(0), b - a, c - a, d - a)
        levels[at] = zero_a | zero_c << 1  # Kept there until the way back.
    best = _UNREACHED
    for end in range(STATES):
        if scores[end] < best:
            best, state = scores[end], u64(end)
    for back in range(len(values)):
        place = u64(len(values) - 1 - back)
        parity = np.int64(parities[place] >> state & _ONE)
        state = state_before(state, u64(parity))
        odd_state = np.int64(state & _ONE)
        below = np.int32(abs(values[place])) + odd_state >> 1
        is_kept = parity | ~np.int32(levels[place]) >> odd_state & 1
        level = max(0, 2 * (below + (below + parity & 1)) * is_kept - odd_state)
        levels[place] = np.copysign(f32(level), values[place])


@inline
def _costs(
    size: f32, below: int, stride: f32, shift: f32, price: f32, bits: Floats, context: u64
) -> tuple[f32, f32, bool]:
    """Of the best even and the best odd magnitude, and whether the even one is zero."""
    even, odd = below + 1 & -2, below | 1
    even_error = size - (f32(even) * stride - shift)
    odd_error = size - (f32(odd) * stride - shift)
    even_cost = even_error * even_error + price * bits[context, u64(min(even, DIRECT))]
    odd_cost = odd_error * odd_error + price * bits[context, u64(min(odd, DIRECT))]
    zero_cost = size * size + price * bits[context, 0]
    return min(even_cost, zero_cost), odd_cost, zero_cost <= even_cost
