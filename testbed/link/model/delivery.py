"""What becomes of a packet once it has been sent: loss, delay and damage."""

from testbed.core.compiler import jitable
from testbed.link.model import loss
from testbed.link.model.event_queue import has_room, push
from testbed.link.model.loss import draw, is_lost
from testbed.link.model.shaper import phase_at
from testbed.link.model.state import CORRUPTED, DELIVERIES, INTACT, LOST, PASSED, State

_IP_HEADER_BITS = 160


@jitable
def transmit(state: State, number: int, slot: int, left: float) -> None:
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
        log(state, number, slot, LOST)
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
    log(state, number, slot, PASSED if flipped_bit == INTACT else CORRUPTED)


@jitable
def log(state: State, number: int, slot: int, outcome: int) -> None:
    totals = state.totals[0]
    if totals.entries < len(state.journal):
        entry = state.journal[totals.entries]
        entry.slot, entry.link, entry.outcome = slot, number, outcome
        totals.entries += 1
        state.slots[slot].holders += 1
