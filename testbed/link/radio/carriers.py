"""The carriers' timelines and queues of flows: when each steps next, and who waits on it."""

import math

from testbed.core.compiler import jitable
from testbed.link.model.state import Row
from testbed.link.radio.tables import NO_ROW, TEXTBOOK, RadioState

_LEAST_SCHEDULED = 0.02  # For acknowledgements, even when the whole band is granted.
_IDLE_SECONDS = 0.02  # After this pause, a client has to ask before it may send.
_REQUEST_PERIOD, _GRANT_SLOTS = 0.01, 4


@jitable
def next_due(radio: RadioState) -> float:
    return float(radio.carriers[radio.earliest[1]].due)


@jitable
def set_due(radio: RadioState, number: int, due: float) -> None:
    carriers, tree = radio.carriers, radio.earliest
    carriers[number].due = due
    place = (radio.totals[0].leaves + number) >> 1
    while place:
        left, right = tree[2 * place], tree[2 * place + 1]
        tree[place] = left if carriers[left].due <= carriers[right].due else right
        place >>= 1


@jitable
def slot_at(band: Row, seconds: float) -> int:
    """The band's first own slot that starts at this time or later. It counts only its own."""
    periods, rest = divmod(math.ceil(seconds / band.slot - 1e-4), band.period)
    return int(periods * band.own_slots + min(max(rest - band.first_slot, 0), band.own_slots))


@jitable
def slot_start(band: Row, slot: int) -> float:
    periods, rest = divmod(slot, band.own_slots)
    return float((periods * band.period + band.first_slot + rest) * band.slot)


@jitable
def start_after(band: Row, origin: float, at: float) -> float:
    """When the band can next begin to send. The textbook model has no grid of slots."""
    if band.model == TEXTBOOK or at == math.inf:
        return at
    return origin + slot_start(band, slot_at(band, at - origin))


@jitable
def share_of(radio: RadioState, number: int) -> float:
    """A carrier's part of its band. Shares that add up to more than all shrink in proportion."""
    band = radio.bands[radio.carriers[number].band]
    if number == band.carrier:
        return float(max(1 - band.granted, _LEAST_SCHEDULED))
    return float(radio.flows[number].share / max(band.granted, 1.0))


@jitable
def append(radio: RadioState, carrier: Row, number: int) -> None:
    radio.flows[number].next = NO_ROW
    if carrier.head == NO_ROW:
        carrier.head = number
    else:
        radio.flows[carrier.tail].next = number
    carrier.tail = number


@jitable
def add_backlog(radio: RadioState, number: int, now: float, size: float) -> None:
    flow, origin = radio.flows[number], radio.totals[0].origin
    flow.backlog += size
    if flow.is_queued:
        return
    band = radio.bands[flow.band]
    if band.is_uplink and band.model != TEXTBOOK and now - flow.active_at > _IDLE_SECONDS:
        request = math.ceil((now - origin) / _REQUEST_PERIOD) * _REQUEST_PERIOD
        flow.eligible_at = origin + request + _GRANT_SLOTS * band.slot
    _enqueue(radio, number, now)


@jitable
def set_share(radio: RadioState, number: int, now: float, share: float) -> None:
    """Gives a flow a carrier of its own, or with 0 gives it back to the scheduler."""
    flow = radio.flows[number]
    was_queued, home = flow.is_queued, number if share else radio.bands[flow.band].carrier
    if was_queued:
        wake(radio, flow.carrier, now)
    flow.share, flow.nominal_until = share, -math.inf
    if home != flow.carrier:
        if was_queued:
            _remove(radio, number)
        flow.carrier = home
        if was_queued:
            _enqueue(radio, number, now)


@jitable
def wake(radio: RadioState, number: int, now: float) -> None:
    """Something has changed, so a step that stands for many slots ends now."""
    carrier = radio.carriers[number]
    if carrier.stride > 1 and carrier.free_at > now:
        unused = min((carrier.free_at - now) / (carrier.free_at - carrier.began), 1.0)
        member = carrier.head
        while member != NO_ROW:
            flow = radio.flows[member]
            if flow.step == carrier.step:
                flow.backlog += unused * flow.last_bytes
                flow.air_seconds -= unused * flow.last_seconds
                flow.joules -= unused * flow.last_joules
                flow.ready_at = now
            member = flow.next
        carrier.free_at = now
    carrier.stride = 1
    band, origin = radio.bands[carrier.band], radio.totals[0].origin
    set_due(radio, number, start_after(band, origin, max(now, carrier.free_at)))


@jitable
def _enqueue(radio: RadioState, number: int, now: float) -> None:
    flow = radio.flows[number]
    carrier = radio.carriers[flow.carrier]
    wake(radio, flow.carrier, now)
    append(radio, carrier, number)
    carrier.flows += 1
    flow.is_queued, flow.step = True, NO_ROW


@jitable
def _remove(radio: RadioState, number: int) -> None:
    carrier = radio.carriers[radio.flows[number].carrier]
    member, carrier.head = carrier.head, NO_ROW
    while member != NO_ROW:
        following = radio.flows[member].next
        if member != number:
            append(radio, carrier, member)
        member = following
    carrier.flows -= 1
