"""Packets in a radio cell: each link's RLC queue, which the radio's scheduler empties.

The radio counts bytes. A packet leaves with its last byte, and is lost if any of its bytes were.
Each function takes the radio apart from the state, so that numba drops its body where that is None.
"""

import math

from testbed.core.compiler import jitable
from testbed.link.model.delivery import log, transmit
from testbed.link.model.event_queue import release
from testbed.link.model.shaper import phase_at
from testbed.link.model.state import LOST, NO_LINK, NO_SLOT, OVERFLOWED, Row, State
from testbed.link.radio.carriers import add_backlog, next_due
from testbed.link.radio.scheduler import decodes, step
from testbed.link.radio.tables import NO_ROW, RadioState

_ROUNDING = 1e-4  # Of a count of bytes.


@jitable
def radio_due(radio: RadioState | None) -> float:
    if radio is None:
        return math.inf
    return next_due(radio)


@jitable
def join_radio(state: State, radio: RadioState | None, slot: int, now: float) -> None:
    if radio is None:
        return
    packet = state.slots[slot]
    link, flow = state.links[packet.link], radio.flows[packet.link]
    band, is_multicast = radio.bands[flow.band], flow.terminal == NO_ROW
    number = link.next_receiver if is_multicast else packet.link
    phase = phase_at(state, state.links[number], now - state.totals[0].origin)
    limit = phase.queue_seconds * band.peak_rate if phase.queue_seconds else phase.queue
    if flow.backlog > max(limit, 2 * packet.size):
        while number != NO_LINK:
            state.links[number].overflowed += 1
            state.links[number].copies_overflowed += is_multicast
            log(state, number, slot, OVERFLOWED)
            number = state.links[number].next_receiver if is_multicast else NO_LINK
        return
    packet.next = NO_SLOT
    packet.holders += 1
    if link.head == NO_SLOT:
        link.head = slot
        link.busy_period += 1
    else:
        state.slots[link.tail].next = slot
    link.tail = slot
    link.waiting += packet.size  # All that it has ever queued, which gives a packet's position.
    packet.position, packet.busy_period = link.waiting, -1 if is_multicast else link.busy_period
    add_backlog(radio, packet.link, now, float(packet.size + band.header))


@jitable
def run_radio(state: State, radio: RadioState | None, now: float) -> None:
    if radio is None:
        return
    while next_due(radio) <= now:
        for place in range(step(radio, radio.earliest[1])):
            _hand_on(state, radio, radio.transmissions[place])


@jitable
def _hand_on(state: State, radio: RadioState, sent: Row) -> None:
    """Passes on the packets whose last byte this transmission carried."""
    link, flow = state.links[sent.flow], radio.flows[sent.flow]
    is_multicast = flow.terminal == NO_ROW
    first = link.next_receiver if is_multicast else sent.flow
    number = first
    while number != NO_LINK and sent.bytes:
        receiver = radio.flows[number]
        receiver.missed = not decodes(radio, number, sent) if is_multicast else sent.lost
        receiver.air_seconds += sent.air_seconds * (is_multicast and receiver.is_recipient)
        number = state.links[number].next_receiver if is_multicast else NO_LINK

    rest = sent.bytes
    while rest > 0 and link.head != NO_SLOT:
        slot = link.head
        needed = state.slots[slot].size + radio.bands[flow.band].header - flow.head_sent
        is_whole = needed <= rest + _ROUNDING or not flow.backlog
        flow.head_sent = 0.0 if is_whole else flow.head_sent + rest
        rest = rest - needed if flow.backlog else max(rest - needed, _ROUNDING)
        left, number = sent.ends - sent.spread * max(rest, 0.0) / sent.bytes, first
        while number != NO_LINK:
            # A bit for each kind of packet, since a client gets both at once.
            receiver, bit = radio.flows[number], 2 if is_multicast else 1
            receiver.spoiled |= bit * receiver.missed
            if is_whole:
                _deliver(state, number, slot, left, receiver.spoiled & bit > 0)
                receiver.spoiled &= ~bit
            number = state.links[number].next_receiver if is_multicast else NO_LINK
        if is_whole:
            link.air_bytes += is_multicast * state.slots[slot].size
            link.head = state.slots[slot].next
            release(state, slot)


@jitable
def _deliver(state: State, number: int, slot: int, left: float, spoiled: bool) -> None:
    if not spoiled:
        transmit(state, number, slot, left)
        return
    link, packet = state.links[number], state.slots[slot]
    is_copy = packet.link != number
    link.air_bytes += packet.size
    link.copies_air_bytes += is_copy * packet.size
    link.dropped += 1
    link.radio_dropped += 1
    link.copies_dropped += is_copy
    log(state, number, slot, LOST)
