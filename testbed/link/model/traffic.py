"""Competing traffic: packets that take room in one queue, and capacity, and then vanish.

Sources start with round 1. Their packets need no events: a queue takes in those that are due
each time that it is about to change.
"""

import math

from testbed.core.compiler import jitable
from testbed.link.model.loss import draw
from testbed.link.model.shaper import book, is_full
from testbed.link.model.state import Row, State

_ON, _OFF, _START, _OFFSET = range(4)


@jitable
def compete(state: State, queue: Row, now: float) -> None:
    """Offers a link or a cell its sources' packets up to now."""
    origin = state.totals[0].origin
    while queue.sources:
        source = state.sources[queue.first_source]
        for number in range(queue.first_source + 1, queue.first_source + queue.sources):
            if state.sources[number].next_at < source.next_at:
                source = state.sources[number]
        at = origin + source.next_at
        if at > now:
            return
        source.packets += 1
        if is_full(state, queue, at):
            source.overflowed += 1
        elif queue.waiting:
            state.slots[queue.tail].followed_by += source.size
            queue.waiting += source.size
        else:
            book(state, queue, at, source.size)
        source.next_at += source.interval
        _skip_times_off(source)


def compete_everywhere(state: State, now: float) -> None:
    """Brings the counts up to now. The cells must have run until then."""
    for number in range(len(state.links)):
        compete(state, state.links[number], now)


def start_sources(state: State) -> None:
    """Each begins at a random point of its cycle, so the load is the mean load from the start."""
    for number in range(len(state.sources)):
        source = state.sources[number]
        source.next_at, source.on_until = source.interval * draw(source.key, _OFFSET, 0), math.inf
        if source.mean_off:
            duty = source.mean_on / (source.mean_on + source.mean_off)
            is_on = draw(source.key, _START, 0) < duty
            source.on_until = _period(source, _ON, source.mean_on) if is_on else 0.0
            _skip_times_off(source)


@jitable
def _skip_times_off(source: Row) -> None:
    while source.next_at >= source.on_until:
        source.periods += 1
        off = _period(source, _OFF, source.mean_off)
        source.next_at += off
        source.on_until += off + _period(source, _ON, source.mean_on)


@jitable
def _period(source: Row, purpose: int, mean: float) -> float:
    return -mean * math.log(1 - draw(source.key, purpose, source.periods))
