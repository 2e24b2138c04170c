"""A packet's way through the air. The cell stands next to the server:

uplink:    the client's queue and rate, the cell's queue and rate, loss, delay
downlink:  the cell's queue and rate, the client's queue and rate, loss, delay
"""

from testbed.link.compiler import jitable
from testbed.link.model import chance
from testbed.link.model.agenda import claim, next_time, pop, push, release
from testbed.link.model.chance import draw, is_lost
from testbed.link.model.shaper import NEVER, book, phase_at
from testbed.link.model.state import (
    CORRUPTED,
    DOWN,
    EVERY_CLIENT,
    INTACT,
    LOST,
    NO_SLOT,
    OVERFLOWED,
    PASSED,
    UP,
    State,
)

_IP_HEADER_BITS = 160


@jitable
def offer(state: State, now: float, lane: int, size: int) -> int:
    """Takes an IP packet. Returns the slot to keep it in, or NO_SLOT if there is no need."""
    totals = state.totals[0]
    client_lanes = len(state.lanes) - 2
    has_room = totals.trips + 2 * client_lanes < len(state.trips) // 2
    slot = claim(state) if has_room else NO_SLOT
    if slot == NO_SLOT:
        totals.no_room += 1
        return NO_SLOT
    packet = state.slots[slot]
    packet.offered_at, packet.size, packet.broadcast = now, size, lane == EVERY_CLIENT

    first, stop, direction = lane, lane + 1, lane & 1
    if lane == EVERY_CLIENT:
        first, stop, direction = DOWN, client_lanes, DOWN
        totals.broadcasts += 1
        totals.broadcast_bytes += size
    cell = state.lanes[client_lanes + direction]
    if cell.phases and direction == DOWN:
        now = book(state, cell, now, size)
    copied_before = totals.copies_air_bytes
    for number in range(first, stop, 2):
        own = state.lanes[number]
        own.packets += 1
        own.wire_bytes += size
        left = NEVER if now == NEVER else book(state, own, now, size)
        if cell.phases and direction == UP and left != NEVER:
            trip = push(state, left, slot)
            trip.lane, trip.to_cell, trip.position, trip.spell = number, 1, own.booked, own.spell
        else:
            _transmit(state, number, slot, left, own.booked, own.spell)
    if totals.copies_air_bytes > copied_before:
        totals.broadcast_air_bytes += size
    release(state, slot)
    return slot if packet.holders else NO_SLOT


@jitable
def is_due(state: State, now: float) -> bool:
    """Whether the earliest trip has reached its receiver by now. If so, pop it and release it."""
    while next_time(state) <= now:
        if not state.trips[0].to_cell:
            return True
        trip = pop(state)
        cell = state.lanes[len(state.lanes) - 2 + UP]
        left = book(state, cell, trip.at, state.slots[trip.slot].size)
        _transmit(state, trip.lane, trip.slot, left, trip.position, trip.spell)
        release(state, trip.slot)
    return False


@jitable
def _transmit(
    state: State, number: int, slot: int, left: float, position: float, spell: int
) -> None:
    """Decides the fate of a packet that leaves the last queue at `left`, or found one full."""
    totals, lane, packet = state.totals[0], state.lanes[number], state.slots[slot]
    if left == NEVER:
        lane.overflowed += 1
        totals.copies_overflowed += packet.broadcast
        _log(state, number, slot, OVERFLOWED)
        return
    lane.air_bytes += packet.size
    totals.copies_air_bytes += packet.broadcast * packet.size
    phase = phase_at(state, lane, left - totals.origin)
    lost = is_lost(lane, phase, left - totals.origin, state.fades[number])
    key, count = lane.key, lane.transmitted
    lane.transmitted += 1
    lane.expected_drops += phase.loss
    if lost:
        lane.dropped += 1
        totals.copies_dropped += packet.broadcast
        _log(state, number, slot, LOST)
        return

    due = left
    if not (phase.overtake and draw(key, chance.OVERTAKE, count) < phase.overtake):
        due += phase.delay
        if phase.jitter:
            due += phase.jitter * (2 * draw(key, chance.JITTER, count) - 1)
        if not phase.may_reorder:
            due = max(due, lane.last_due)
        lane.last_due = due
    flipped_bit = INTACT
    if phase.corrupt and draw(key, chance.CORRUPT, count) < phase.corrupt:
        bits = packet.size * 8 - _IP_HEADER_BITS
        flipped_bit = _IP_HEADER_BITS + int(draw(key, chance.BIT, count) * bits)
        lane.corrupted += 1
    twice = phase.duplicate > 0 and draw(key, chance.DUPLICATE, count) < phase.duplicate
    lane.duplicated += twice
    for _ in range(1 + twice):
        trip = push(state, due, slot)
        trip.lane, trip.to_cell, trip.flipped_bit = number, 0, flipped_bit
        trip.left, trip.position, trip.spell = left, position, spell
    _log(state, number, slot, PASSED if flipped_bit == INTACT else CORRUPTED)


@jitable
def _log(state: State, number: int, slot: int, fate: int) -> None:
    totals = state.totals[0]
    if totals.entries < len(state.journal):
        entry = state.journal[totals.entries]
        entry.slot, entry.lane, entry.fate = slot, number, fate
        totals.entries += 1
        state.slots[slot].holders += 1
