"""Ungerboeck's 64-state trellis for amplitudes, and one step of Viterbi's search through it.

The parity of each coded magnitude picks the next state. Against plain rounding, 8 states save
0.15 bit a value and 64 save 0.19, and as vector instructions the 64 cost no more time.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import uint64 as u64

from testbed.core.compiler import inline

STATES = 64
_FEEDBACK, _INPUT = 0o103, 0o24
_ONE = u64(1)


@inline
def next_state(state: u64, magnitude: u64) -> u64:
    return (state ^ (state & _ONE) * u64(_FEEDBACK) ^ (magnitude & _ONE) * u64(_INPUT)) >> _ONE


def _state_before(state: u64, parity: u64) -> u64:
    return state << _ONE ^ state // u64(STATES // 2) * u64(_FEEDBACK) ^ parity * u64(_INPUT)


state_before = inline(_state_before)


@intrinsic
def advance(_: Any, scores: Any, *costs: Any) -> Any:
    """advance(scores, a, b, c, d) extends the cheapest path into each state by one value.

    From an even state an even magnitude costs a, and an odd one b; from an odd state, c and d.
    Returns a bit for each state: the parity that led to it. numba cannot vectorise this itself.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.FloatType(), STATES)
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        place = builder.bitcast(array.data, vector.as_pointer())
        old = builder.load(place, align=4)
        branches = ir.Constant(ir.VectorType(ir.FloatType(), 4), None)
        for index in range(4):
            cost = builder.extract_value(arguments[1], index)
            branches = builder.insert_element(branches, cost, ir.IntType(32)(index))

        def pick(source: Any, indexes: list[int]) -> Any:
            lanes = ir.Constant(ir.VectorType(ir.IntType(32), STATES), indexes)
            return builder.shuffle_vector(source, source, lanes)

        def arrive(parity: int) -> Any:
            before = [int(_state_before(u64(state), u64(parity))) for state in range(STATES)]
            branch = [2 * (state & 1) + parity for state in before]
            return builder.fadd(pick(old, before), pick(branches, branch))

        even, odd = arrive(0), arrive(1)
        odd_wins = builder.fcmp_ordered("<", odd, even)
        builder.store(builder.select(odd_wins, odd, even), place, align=4)
        return builder.bitcast(odd_wins, ir.IntType(STATES))

    return types.uint64(scores, types.StarArgTuple((types.float32,) * 4)), generate
