"""Rate and queue.

A link's capacity is a rising line of bytes over time, whether it comes from a rate, a schedule or
a trace. A packet books the next stretch of that line, and leaves when the line reaches its end.
"""

import math

from testbed.core.compiler import jitable
from testbed.link.model.state import Row, State, Table


@jitable
def phase_at(state: State, link: Row, seconds: float) -> Row:
    last = link.first_phase + link.phases
    after = first_above(state.phases["start"], link.first_phase + 1, last, seconds)
    return state.phases[after - 1]


@jitable
def is_full(state: State, link: Row, now: float) -> bool:
    seconds = now - state.totals[0].origin
    phase = phase_at(state, link, seconds)
    return bool(link.booked + link.waiting - capacity_until(state, phase, seconds) > phase.queue)


@jitable
def book(state: State, link: Row, ready: float, size: int) -> float:
    """Sends a packet next that has been ready since the given time. Returns when it has left."""
    origin = state.totals[0].origin
    passed = capacity_until(state, phase_at(state, link, ready - origin), ready - origin)
    if link.booked < passed:
        link.booked = passed
        link.busy_period += 1
    link.booked += size
    last = link.first_phase + link.phases
    # Half a byte back: a packet that ends where a gap begins must not wait for the gap's end.
    after = first_above(state.phases["carried"], link.first_phase + 1, last, link.booked - 0.5)
    return origin + _time_to_carry(state, state.phases[after - 1], link.booked)


@jitable
def capacity_until(state: State, phase: Row, seconds: float) -> float:
    first, last = phase.trace_first, phase.trace_last
    if first == last:
        return phase.lift + phase.byte_rate * seconds
    played = seconds + phase.offset
    return phase.lift + _follow(state.trace_seconds, state.trace_bytes, first, last, played, 0.0)


@jitable
def _time_to_carry(state: State, phase: Row, capacity: float) -> float:
    first, last = phase.trace_first, phase.trace_last
    own = capacity - phase.lift
    if first == last:
        return own / phase.byte_rate
    return _follow(state.trace_bytes, state.trace_seconds, first, last, own, 1e-3) - phase.offset


@jitable
def _follow(xs: Table, ys: Table, first: int, last: int, x: float, margin: float) -> float:
    """The looping line's y at x, on the piece that holds x - margin."""
    loops = math.floor((x - margin) / xs[last])
    x -= loops * xs[last]
    end = first_above(xs, first + 1, last, x - margin)
    width = xs[end] - xs[end - 1]
    part = min((x - xs[end - 1]) / width, 1.0) if width else 0.0
    return loops * ys[last] + ys[end - 1] + part * (ys[end] - ys[end - 1])


@jitable
def first_above(values: Table, low: int, high: int, value: float) -> int:
    """Bisection between low and high, which is the answer if nothing before it is."""
    while low < high:
        middle = (low + high) >> 1
        if values[middle] > value:
            high = middle
        else:
            low = middle + 1
    return low
