"""One step of a carrier: whom it serves, on which blocks, and what gets through.

Proportional fair serves first the flow whose rate now is highest over its average rate. Round
robin serves the flow that has waited longest. Blocks that a flow cannot use go to the next.

A step is one slot. But where flows are whole messages, a slot stands for a `stride` of many, so
that a message takes about the same number of steps at any size.
"""

import math

from testbed.core.compiler import jitable
from testbed.link.model.state import Row
from testbed.link.radio import link_adaptation as link
from testbed.link.radio.carriers import append, set_due, share_of, slot_at, slot_start, start_after
from testbed.link.radio.channel import fade, mean_snr, transmit_power, update
from testbed.link.radio.nr import choose_mcs
from testbed.link.radio.tables import CANDIDATES, NO_ROW, TEXTBOOK, RadioState

_WINDOW_SLOTS = 1000  # Of proportional fair's average, and at least CANDIDATES steps a flow.
_HEAD_START = 1.05  # Of a flow that returns. With an average of 0 it would starve the others.
_STEPS_A_MESSAGE = 8192  # If it is alone. One of many gets at least 1 / CANDIDATES of these.
_NARROW_SHARE = 1 / 16  # A share below this is one of many too, and gets down to an eighth.
_MOST_SLOTS = 1e12
_SLOWEST_STRIDE = 64  # A stride is no longer than at this part of the peak rate.
_HIGHEST_FADE = 8.0
_RLC_SECONDS = 0.03  # From HARQ's giving up until RLC has asked for the bytes again.
_EMPTY = 1e-6


@jitable
def step(radio: RadioState, number: int) -> int:
    """Runs the carrier at its due time. Returns how many `transmissions` it has listed."""
    carrier, origin = radio.carriers[number], radio.totals[0].origin
    band, now = radio.bands[carrier.band], carrier.due
    width = share_of(radio, number) * band.blocks
    is_nr, slot = band.model != TEXTBOOK, slot_at(band, now - origin)
    whole = max(min(math.floor(carrier.credit + width), math.ceil(width - _EMPTY)), 1)
    offered = float(whole) if is_nr else width
    carrier.step += 1
    count, stride, wake_at = _list_candidates(radio, carrier, now, width, offered)

    served, free, used = 0, offered, 0.0
    while served < count and free > 0:
        candidate = _take_best(radio, served, count)
        candidate.blocks = min(candidate.blocks, free)
        sent = radio.transmissions[served]
        sent.flow, sent.slot, sent.begins = candidate.flow, slot, now
        if is_nr:
            used += _send_block(radio, band, candidate, sent)
        else:
            sent.bytes, sent.lost, sent.attempts = candidate.rate, False, 1
        if sent.bytes:  # A message ends in a step of its own.
            needed = min(radio.flows[sent.flow].backlog / sent.bytes, _MOST_SLOTS)
            stride = min(stride, math.ceil(needed) - 1.0)
        free -= candidate.blocks
        served += 1
    stride = max(float(math.floor(stride)), 1.0) if wake_at <= now else 1.0

    carrier.began, carrier.stride, slots = now, stride, stride
    if is_nr:
        # Repeats take their blocks from the next slots, and a narrow share waits for a whole one.
        credit = min(carrier.credit + width - used, 1 - _EMPTY)
        skipped = max(math.ceil((1 - credit) / width - _EMPTY) - 1, 0)
        carrier.credit = credit + skipped * width
        carrier.free_at = origin + slot_start(band, slot + (1 + skipped) * int(stride))
    else:
        # It ends on a whole slot, so that the steps of all carriers fall together.
        position = (now - origin) / band.slot
        slots -= position - math.floor(position + 1e-4)
        carrier.free_at = now + slots * band.slot
    for place in range(served):
        _book(radio, carrier, radio.candidates[place], radio.transmissions[place], slots)
    if served and number != band.carrier and band.multicast != NO_ROW:
        _share_with_multicast(radio, number, band)
    _requeue(radio, carrier, served, count)
    due = max(carrier.free_at, wake_at) if carrier.flows else math.inf
    set_due(radio, number, start_after(band, origin, due))
    return served


@jitable
def decodes(radio: RadioState, number: int, sent: Row) -> bool:
    """Whether a client's downlink gets a multicast transmission, which nothing repeats."""
    flow, seconds = radio.flows[number], sent.begins - radio.totals[0].origin
    snr = _downlink_snr(radio, flow, seconds, 0.0)
    if radio.bands[flow.band].model == TEXTBOOK:
        return bool(snr >= sent.threshold > 0)
    return not link.fails(flow, sent.slot, 0, snr, sent.threshold)


@jitable
def _list_candidates(
    radio: RadioState, carrier: Row, now: float, width: float, blocks: float
) -> tuple[int, float, float]:
    """Takes flows off the queue. Returns their count, the stride, and when any can be served."""
    band, count, stride, wake_at = radio.bands[carrier.band], 0, math.inf, math.inf
    steps = _STEPS_A_MESSAGE / min(max(carrier.flows, 1), CANDIDATES)
    steps *= min(max(width / band.blocks / _NARROW_SHARE, 1 / 8), 1.0)
    is_alone = carrier.flows == 1
    for _ in range(carrier.flows):
        if count == CANDIDATES:
            break
        number = carrier.head
        flow, candidate = radio.flows[number], radio.candidates[count]
        carrier.head = flow.next
        if flow.backlog < _EMPTY:  # Its message was given up.
            _leave(carrier, flow, now)
            continue
        candidate.flow = number
        retry_at = _assess(radio, band, flow, candidate, now, blocks)
        wake_at = min(wake_at, retry_at)
        if not flow.message:
            stride = 1.0
        elif retry_at <= now:
            held = _slots_held(radio, band, flow, now) if is_alone else 0.0
            stride = min(stride, max(_slots_needed(radio, band, flow, width) / steps, held))
        elif retry_at < math.inf:
            stride = min(stride, (retry_at - now) / band.slot)
        if not candidate.rate:
            append(radio, carrier, number)
            continue
        candidate.priority = -count
        candidate.widest = candidate.blocks
        if carrier.is_fair:
            if flow.step == NO_ROW:
                _start_average(carrier, band, flow, candidate.rate, now)
            candidate.priority = candidate.rate * carrier.weight / flow.average
        count += 1
    return count, stride, wake_at


@jitable
def _slots_needed(radio: RadioState, band: Row, flow: Row, width: float) -> float:
    """By the whole message, alone on this width. A stride must not depend on the slot's luck."""
    terminal = radio.terminals[flow.terminal]
    if terminal.until != flow.nominal_until:
        blocks = width if band.model == TEXTBOOK else float(math.ceil(width))
        slowest = blocks / band.blocks * band.peak_rate * band.slot / _SLOWEST_STRIDE
        flow.nominal = max(link.steady_bytes(radio.mcs, band, terminal, blocks, 1.0), slowest)
        flow.nominal_until = terminal.until
    return float(flow.message / flow.nominal)


@jitable
def _slots_held(radio: RadioState, band: Row, flow: Row, now: float) -> float:
    """For how long a message's slots will all be alike, so that there is nothing to sample."""
    terminal = radio.terminals[flow.terminal]
    if band.model != TEXTBOOK or (terminal.pace and terminal.scattered):
        return 0.0
    return float(min((radio.totals[0].origin + terminal.until - now) / band.slot, _MOST_SLOTS))


@jitable
def _assess(
    radio: RadioState, band: Row, flow: Row, candidate: Row, now: float, blocks: float
) -> float:
    """Fills in what the flow's last report promises. Returns when to look at it again."""
    origin, candidate.rate = radio.totals[0].origin, 0.0
    if flow.eligible_at > now + 1e-7:
        return float(flow.eligible_at)
    seconds, age = now - origin, 0.0 if band.model == TEXTBOOK else link.REPORT_SLOTS * band.slot
    if flow.terminal == NO_ROW:
        candidate.blocks, candidate.snr = blocks, _weakest_snr(radio, band, seconds, age)
        # With no recipient in reach it is sent all the same, and lost.
        candidate.rate = link.slot_bytes(radio.mcs, band, blocks, candidate.snr or 1.0)
        return now
    terminal = radio.terminals[flow.terminal]
    update(radio, terminal, seconds)
    gain = fade(radio.fading, band, terminal, flow, seconds - age)
    candidate.blocks = link.usable_blocks(radio.mcs, band, terminal, blocks, gain / flow.backoff)
    candidate.snr = gain * mean_snr(band, terminal, candidate.blocks)
    candidate.rate = link.slot_bytes(radio.mcs, band, candidate.blocks, candidate.snr)
    if not candidate.rate and not (
        terminal.pace
        and terminal.scattered
        and link.steady_bytes(radio.mcs, band, terminal, blocks, _HIGHEST_FADE)
    ):
        return float(origin + terminal.until)  # No fade can end this outage.
    return now


@jitable
def _downlink_snr(radio: RadioState, flow: Row, seconds: float, age: float) -> float:
    band, terminal = radio.bands[flow.band], radio.terminals[flow.terminal]
    update(radio, terminal, seconds)
    return mean_snr(band, terminal, 1.0) * fade(radio.fading, band, terminal, flow, seconds - age)


@jitable
def _weakest_snr(radio: RadioState, band: Row, seconds: float, age: float) -> float:
    """Among a multicast's recipients that can decode anything, or 0 if none can."""
    least = 0.0 if band.model == TEXTBOOK else radio.mcs[band.first_mcs].threshold
    weakest, member = math.inf, band.first_member
    while member != NO_ROW:
        flow = radio.flows[member]
        snr = _downlink_snr(radio, flow, seconds, age) if flow.is_recipient else 0.0
        if snr > least:
            weakest = min(weakest, snr)
        member = flow.next_member
    return weakest if weakest < math.inf else 0.0


@jitable
def _start_average(carrier: Row, band: Row, flow: Row, rate: float, now: float) -> None:
    if now - flow.active_at > _WINDOW_SLOTS * band.slot:
        flow.average = 0.0
    flow.average = max(flow.average, carrier.weight * rate / (_HEAD_START * carrier.last_priority))
    flow.step = 0


@jitable
def _take_best(radio: RadioState, first: int, count: int) -> Row:
    """Moves the best of the remaining candidates to `first`."""
    candidates, best = radio.candidates, first
    for place in range(first + 1, count):
        if candidates[place].priority > candidates[best].priority:
            best = place
    if best != first:
        candidates[CANDIDATES] = candidates[first]
        candidates[first] = candidates[best]
        candidates[best] = candidates[CANDIDATES]
    return candidates[first]


@jitable
def _send_block(radio: RadioState, band: Row, candidate: Row, sent: Row) -> float:
    """Settles a transport block's whole fate at once. Returns the blocks that it has used up."""
    flow = radio.flows[sent.flow]
    choice = choose_mcs(radio.mcs, band, candidate.snr / flow.backoff)
    coding = radio.mcs[choice]
    each = link.slot_bytes(radio.mcs, band, 1.0, coding.threshold)
    candidate.blocks = min(candidate.blocks, math.ceil(1.05 * flow.backlog / each))
    sent.bytes, sent.threshold = link.block_bytes(band, coding, candidate.blocks), coding.threshold
    sent.lost, sent.attempts = False, 1
    if flow.terminal != NO_ROW:
        terminal, seconds = radio.terminals[flow.terminal], sent.begins - radio.totals[0].origin
        failed = link.failed_attempts(
            radio.fading, band, terminal, flow, sent, candidate.blocks, seconds
        )
        link.adapt(band, flow, choice, failed > 0)
        sent.lost, sent.attempts = failed == band.transmissions, min(failed + 1, band.transmissions)
        flow.blocks_sent += 1
        flow.block_errors += failed > 0
        flow.harq_failures += sent.lost
        if sent.lost and (band.acknowledged or flow.message):
            sent.bytes = 0.0  # They stay in the queue.
    return float(candidate.blocks * sent.attempts)


@jitable
def _book(radio: RadioState, carrier: Row, candidate: Row, sent: Row, slots: float) -> None:
    flow, band = radio.flows[sent.flow], radio.bands[carrier.band]
    offered, on_air = sent.bytes * slots, band.slot * slots * sent.attempts
    sent.bytes = min(offered, flow.backlog)
    if band.model == TEXTBOOK:
        on_air *= sent.bytes / offered
        sent.ends = carrier.free_at = sent.begins + on_air
        sent.spread, sent.threshold = on_air, candidate.snr
    else:
        sent.ends = sent.begins + band.slot + (sent.attempts - 1) * link.harq_seconds(band)
        sent.ends += _RLC_SECONDS if sent.lost and band.acknowledged else 0.0
        sent.spread = 0.0
    sent.ends = flow.ready_at = max(sent.ends, flow.ready_at)  # RLC hands packets on in order.
    sent.air_seconds = on_air
    flow.backlog -= sent.bytes
    flow.step, flow.last_bytes, flow.last_seconds = carrier.step, sent.bytes, on_air
    flow.air_seconds += on_air
    if band.is_uplink:
        flow.last_joules = on_air * transmit_power(radio.terminals[flow.terminal], candidate.blocks)
        flow.joules += flow.last_joules
    if carrier.is_fair:
        # Times the number of flows, so that averages keep their scale as flows come and go.
        rate = candidate.rate * candidate.blocks / candidate.widest * carrier.flows
        flow.average += carrier.weight * rate / _window(carrier)


@jitable
def _window(carrier: Row) -> float:
    """In steps."""
    return float(max(_WINDOW_SLOTS / carrier.stride, CANDIDATES * carrier.flows))


@jitable
def _share_with_multicast(radio: RadioState, number: int, band: Row) -> None:
    """A multicast goes on its recipients' shares, so it pauses for as long as they use them."""
    multicast, flows = radio.carriers[band.multicast], radio.flows
    if number == band.multicast:
        pause = math.floor(multicast.owed / band.slot) * band.slot
        multicast.owed -= pause
        multicast.free_at += pause
    elif multicast.flows:
        part = radio.candidates[0].blocks / band.blocks / flows[band.multicast].share
        multicast.owed += part * radio.transmissions[0].air_seconds


@jitable
def _requeue(radio: RadioState, carrier: Row, served: int, count: int) -> None:
    """Under round robin, those that were not served keep their places at the front."""
    for place in range(count - 1, served - 1, -1):
        number = radio.candidates[place].flow
        if carrier.is_fair or carrier.head == NO_ROW:
            append(radio, carrier, number)
        else:
            radio.flows[number].next, carrier.head = carrier.head, number
    for place in range(served):
        flow = radio.flows[radio.candidates[place].flow]
        if flow.backlog < _EMPTY:
            _leave(carrier, flow, carrier.free_at)
        else:
            append(radio, carrier, radio.candidates[place].flow)
    if carrier.is_fair and served:
        _age_averages(radio, carrier)


@jitable
def _age_averages(radio: RadioState, carrier: Row) -> None:
    """In place of shrinking every average, it lets what is added to them grow."""
    carrier.last_priority = min(radio.candidates[0].priority, _HIGHEST_FADE)
    carrier.weight *= 1 + 1 / _window(carrier)
    if carrier.weight > 1e100:
        band = radio.bands[carrier.band]
        member = band.first_member
        while member != NO_ROW:
            radio.flows[member].average /= carrier.weight
            member = radio.flows[member].next_member
        if band.multicast != NO_ROW:
            radio.flows[band.multicast].average /= carrier.weight
        carrier.weight = 1.0


@jitable
def _leave(carrier: Row, flow: Row, now: float) -> None:
    flow.backlog, flow.is_queued, flow.active_at = 0.0, False, now
    carrier.flows -= 1
