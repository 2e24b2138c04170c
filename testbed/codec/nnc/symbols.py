"""A run of levels through the range coder, in either direction."""

from typing import NamedTuple

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from testbed.codec.base import Floats
from testbed.codec.nnc.arithmetic import Words, code_bits, narrow
from testbed.codec.nnc.tables import DIRECT, LOOKUP_BITS, PRECISION, Tables, rebuild
from testbed.codec.nnc.trellis import next_state
from testbed.core.compiler import inline

_ONE, _TWO = u64(1), u64(2)
# A float's exponent and first bit of mantissa count half octaves. Less this, they are the symbol.
_HALF_OCTAVE_BIAS = (int(np.float32(DIRECT).view(np.int32)) >> 22) - DIRECT


class Code(NamedTuple):
    """An arithmetic code that is being written or read."""

    tables: Tables
    words: Words
    registers: NDArray[np.uint64]
    """The range coder's three, and the state of the trellis."""
    decoding: bool


@inline
def code_levels(
    levels: Floats, contexts: NDArray[np.uint16], start: int, stop: int, trellis: int, code: Code
) -> int:
    """Reads or fills `levels[start:stop]`, and returns the sum of their sizes."""
    tables, words, registers, decoding = code.tables, code.words, code.registers, code.decoding
    low, span, position, state = registers[0], registers[1], registers[2], registers[3]
    total = 0
    for at in range(u64(start), u64(stop)):
        odd_state = state & u64(trellis)
        context = u64(contexts[at]) + odd_state
        if not tables.wait[context]:
            rebuild(tables, context)
        tables.wait[context] -= 1
        unit = span >> u64(PRECISION)
        if decoding:
            target = min(low // unit, u64((1 << PRECISION) - 1))
            symbol = u64(tables.lookup[context, target >> u64(PRECISION - LOOKUP_BITS)])
            while tables.starts[context, symbol + _ONE] <= target:
                symbol += _ONE
            magnitude = symbol
        else:
            symbol = magnitude = u64(np.int32(abs(levels[at])) + trellis >> trellis)
            if magnitude >= DIRECT:
                symbol = u64((np.float32(magnitude).view(np.int32) >> 22) - _HALF_OCTAVE_BIAS)
        tables.counts[context, symbol] += 1

        # The sign, if there is one, halves the symbol's interval.
        first, signed = u64(tables.starts[context, symbol]), u64(symbol != 0)
        span = unit * (u64(tables.starts[context, symbol + _ONE]) - first) >> signed
        first *= unit
        negative = signed & u64(low - first >= span if decoding else levels[at] < 0)
        low, span, position = narrow(words, low, first + negative * span, span, position, decoding)
        if symbol >= DIRECT:
            count = (symbol >> _ONE) - _TWO
            top = (_TWO | symbol & _ONE) << count
            low, span, position, rest = code_bits(
                words, low, span, position, magnitude - top, count, decoding
            )
            magnitude = top + rest

        size = np.int64((magnitude << u64(trellis)) - (odd_state & signed))
        if trellis:
            state = next_state(state, magnitude)
        levels[at] = size - 2 * size * np.int64(negative)
        total += int(size)
    registers[0], registers[1], registers[2], registers[3] = low, span, position, state
    return total
