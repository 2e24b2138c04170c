"""A packet's way over one link. The cell stands next to the parent:

uplink:    the link's queue and rate, the cell's queue and rate, loss, delay
downlink:  the cell's queue and rate, the link's queue and rate, loss, delay

A link sends in order, so it knows on arrival when a packet will leave. A cell is shared, so it
holds its packets, and `_schedule` picks the next one each time that it has sent one. A
radio cell takes the place of both rates (`radio_cell.py`).
"""

from testbed.core.compiler import jitable
from testbed.link.model.delivery import log, transmit
from testbed.link.model.event_queue import claim, first_time, pop, push, release
from testbed.link.model.radio_cell import join_radio, radio_due, run_radio
from testbed.link.model.shaper import book, is_full
from testbed.link.model.state import (
    CELL_EVENTS,
    DELIVERIES,
    INTACT,
    NO_LINK,
    NO_SLOT,
    OVERFLOWED,
    Row,
    State,
)
from testbed.link.model.traffic import compete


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
    if link.on_radio:
        join_radio(state, state.radio, slot, now)
    elif state.links[link.cell].phases and not link.is_uplink:
        if link.cap:
            _keep_to_share(state, slot, now)
        else:
            _join_cell(state, slot, now)
    else:
        _join_links(state, slot, now, False)
    release(state, slot)
    return slot if packet.holders else NO_SLOT


@jitable
def run_cells(state: State, now: float) -> None:
    """Handles the cells' events up to now, each at its own time."""
    run_radio(state, state.radio, now)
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
                transmit(state, packet.link, event.slot, event.at)
            else:
                _join_links(state, event.slot, event.at, False)
            release(state, event.slot)  # For the cell's queue.
        release(state, event.slot)


@jitable
def next_time(state: State) -> float:
    """Nothing is delivered before this time, so the cells' events can wait until then."""
    in_a_cell = min(first_time(state.events[CELL_EVENTS]), radio_due(state.radio))
    through_a_cell = in_a_cell + state.totals[0].lookahead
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
def _keep_to_share(state: State, slot: int, now: float) -> None:
    """Holds a downlink packet back from the cell, so that its link takes no more than its cap."""
    packet = state.slots[slot]
    link = state.links[packet.link]
    if _is_over(state, link, now):
        _join_links(state, slot, now, True)
    else:
        at = _book_share(link, now, packet.size)
        push(state, state.events[CELL_EVENTS], at, slot, packet.link)


@jitable
def _is_over(state: State, link: Row, now: float) -> bool:
    """A capped link may queue for as long as its cell does."""
    phase = state.phases[state.links[link.cell].first_phase]
    return bool(link.capped_until - now > phase.queue / phase.byte_rate)


@jitable
def _book_share(link: Row, now: float, size: int) -> float:
    link.capped_until = max(link.capped_until, now) + size / link.cap
    return float(link.capped_until)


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
        is_capped = link.cap > 0 and link.is_uplink
        if (
            overflowed_cell
            or is_full(state, link, now)
            or (is_capped and _is_over(state, link, now))
        ):
            link.overflowed += 1
            link.copies_overflowed += is_copy
            log(state, number, slot, OVERFLOWED)
        else:
            taken = True
            left = book(state, link, now, packet.size)
            if is_capped:
                left = max(left, _book_share(link, now, packet.size))
            packet.position, packet.busy_period = link.booked, link.busy_period
            if link.is_uplink and state.links[link.cell].phases:
                push(state, state.events[CELL_EVENTS], left, slot, number)
            else:
                transmit(state, number, slot, left)
        number = link.next_receiver if is_copy else NO_LINK
    if is_copy and taken:
        state.links[packet.link].air_bytes += packet.size
