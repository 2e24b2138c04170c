"""A packet's way over one link. The cell stands next to the parent:

uplink:    the link's queue and rate, the cell's queue and rate, loss, delay
downlink:  the cell's queue and rate, the link's queue and rate, loss, delay

A link sends in order, so it knows on arrival when a packet will leave. A cell is shared, so it
holds its packets, and `_schedule` picks the next one each time that it has sent one.
"""

from testbed.core.compiler import jitable
from testbed.link.model import loss
from testbed.link.model.event_queue import claim, first_time, has_room, pop, push, release
from testbed.link.model.loss import draw, is_lost
from testbed.link.model.shaper import book, is_full, phase_at
from testbed.link.model.state import (
    CELL_EVENTS,
    CORRUPTED,
    DELIVERIES,
    INTACT,
    LOST,
    NO_LINK,
    NO_SLOT,
    OVERFLOWED,
    PASSED,
    State,
)
from testbed.link.model.traffic import compete

_IP_HEADER_BITS = 160


@jitable
def offer(state: State, now: float, number: int, size: int) -> int:
    """Takes an IP packet for a link, or for a cell's downlink to broadcast.

    Returns the slot to keep it in, or NO_SLOT if there is no need.
    """
    run_cells(state, now)
    slot = claim(state)
    if slot == NO_SLOT:
        state.totals[0].no_room += 1
        return NO_SLOT
    packet, link = state.slots[slot], state.links[number]
    packet.offered_at, packet.size, packet.link = now, size, number
    link.packets += 1
    link.wire_bytes += size
    if state.links[link.cell].phases and not link.is_uplink:
        _join_cell(state, slot, now)
    else:
        _join_links(state, slot, now, False)
    release(state, slot)
    return slot if packet.holders else NO_SLOT


@jitable
def run_cells(state: State, now: float) -> None:
    """Handles the cells' events up to now, each at its own time."""
    events = state.events[CELL_EVENTS]
    while first_time(events) <= now:
        event = pop(events)
        packet, link = state.slots[event.slot], state.links[event.link]
        if event.link != link.cell:
            _join_cell(state, event.slot, event.at)
        else:
            compete(state, link, event.at)
            link.head = packet.next
            _schedule(state, event.link)
            if link.is_uplink:
                _transmit(state, packet.link, event.slot, event.at)
            else:
                _join_links(state, event.slot, event.at, False)
            release(state, event.slot)  # For the cell's queue.
        release(state, event.slot)


@jitable
def next_time(state: State) -> float:
    """Nothing is delivered before this time, so the cells' events can wait until then."""
    through_a_cell = first_time(state.events[CELL_EVENTS]) + state.totals[0].lookahead
    return float(min(first_time(state.events[DELIVERIES]), through_a_cell))


def offer_one(state: State, now: float, number: int, size: int) -> tuple[int, float]:
    """For callers in Python, which also need the next deadline."""
    return offer(state, now, number, size), next_time(state)


def take_one(state: State, now: float, due_by: float) -> tuple[int, int, float, int, float]:
    """The slot, link, time and flipped bit of a packet that is due, and the next deadline."""
    run_cells(state, now)
    if first_time(state.events[DELIVERIES]) > due_by:
        return NO_SLOT, NO_LINK, now, INTACT, next_time(state)
    event = pop(state.events[DELIVERIES])
    release(state, event.slot)
    return event.slot, event.link, event.at, event.flipped_bit, next_time(state)


@jitable
def _join_cell(state: State, slot: int, now: float) -> None:
    packet = state.slots[slot]
    number = state.links[packet.link].cell
    cell = state.links[number]
    compete(state, cell, now)
    if is_full(state, cell, now):
        _join_links(state, slot, now, True)
        return
    packet.queued_at, packet.next, packet.followed_by = now, NO_SLOT, 0
    packet.holders += 1
    cell.waiting += packet.size
    if cell.head == NO_SLOT:
        cell.head = slot
        _schedule(state, number)
    else:
        state.slots[cell.tail].next = slot
    cell.tail = slot


@jitable
def _schedule(state: State, number: int) -> None:
    """Starts a cell's next transmission: first come, first served."""
    cell = state.links[number]
    if cell.head != NO_SLOT:
        packet = state.slots[cell.head]
        cell.waiting -= packet.size + packet.followed_by
        left = book(state, cell, packet.queued_at, packet.size)
        cell.booked += packet.followed_by
        push(state, state.events[CELL_EVENTS], left, cell.head, number)


@jitable
def _join_links(state: State, slot: int, now: float, overflowed_cell: bool) -> None:
    """Gives the packet to its link, or a copy to each link of a broadcast."""
    packet = state.slots[slot]
    is_copy = packet.link >= state.totals[0].links
    number = state.links[packet.link].next_receiver if is_copy else packet.link
    taken = False
    while number != NO_LINK:
        link = state.links[number]
        compete(state, link, now)
        if overflowed_cell or is_full(state, link, now):
            link.overflowed += 1
            link.copies_overflowed += is_copy
            _log(state, number, slot, OVERFLOWED)
        else:
            taken = True
            left = book(state, link, now, packet.size)
            packet.position, packet.busy_period = link.booked, link.busy_period
            if link.is_uplink and state.links[link.cell].phases:
                push(state, state.events[CELL_EVENTS], left, slot, number)
            else:
                _transmit(state, number, slot, left)
        number = link.next_receiver if is_copy else NO_LINK
    if is_copy and taken:
        state.links[packet.link].air_bytes += packet.size


@jitable
def _transmit(state: State, number: int, slot: int, left: float) -> None:
    """Decides what becomes of a packet that leaves the last queue at `left`."""
    totals, link, packet = state.totals[0], state.links[number], state.slots[slot]
    is_copy = packet.link != number
    link.air_bytes += packet.size
    link.copies_air_bytes += is_copy * packet.size
    phase = phase_at(state, link, left - totals.origin)
    lost = is_lost(link, phase, left - totals.origin, state.losses[number])
    key, count = link.key, link.transmitted
    link.transmitted += 1
    link.expected_drops += phase.loss
    if lost:
        link.dropped += 1
        link.copies_dropped += is_copy
        _log(state, number, slot, LOST)
        return

    due = left
    if not (phase.overtake and draw(key, loss.OVERTAKE, count) < phase.overtake):
        due += phase.delay
        if phase.jitter:
            due += phase.jitter * (2 * draw(key, loss.JITTER, count) - 1)
        if not phase.may_reorder:
            due = max(due, link.last_due)
        link.last_due = due
    flipped_bit = INTACT
    if phase.corrupt and draw(key, loss.CORRUPT, count) < phase.corrupt:
        bits = packet.size * 8 - _IP_HEADER_BITS
        flipped_bit = _IP_HEADER_BITS + int(draw(key, loss.BIT, count) * bits)
        link.corrupted += 1
    twice = phase.duplicate > 0 and draw(key, loss.DUPLICATE, count) < phase.duplicate
    link.duplicated += twice
    if not has_room(state.events[DELIVERIES], 2):
        totals.no_room += 1
        return
    for _ in range(1 + twice):
        event = push(state, state.events[DELIVERIES], due, slot, number)
        event.left, event.flipped_bit = left, flipped_bit
        event.position, event.busy_period = packet.position, packet.busy_period
    _log(state, number, slot, PASSED if flipped_bit == INTACT else CORRUPTED)


@jitable
def _log(state: State, number: int, slot: int, outcome: int) -> None:
    totals = state.totals[0]
    if totals.entries < len(state.journal):
        entry = state.journal[totals.entries]
        entry.slot, entry.link, entry.outcome = slot, number, outcome
        totals.entries += 1
        state.slots[slot].holders += 1
