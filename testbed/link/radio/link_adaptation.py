"""What a band carries for one client: the choice of blocks and coding, errors, and HARQ.

The textbook model has none of these, and carries Shannon's rate.
"""

import math

from testbed.core.compiler import jitable
from testbed.link.model.loss import draw
from testbed.link.model.state import Row, Table
from testbed.link.radio.channel import fade, mean_snr
from testbed.link.radio.nr import ELEMENTS, block_error_rate, choose_mcs, transport_block_size
from testbed.link.radio.tables import TEXTBOOK

REPORT_SLOTS = 8
"""The age of the channel report that a choice goes by."""
HARQ_SLOTS = 8
"""From a transmission to its repeat."""
_OUTAGE = 0.25  # A client is not served this far below the slowest coding's threshold.
_BACKOFF_STEP = 10**0.05  # The outer loop's 0.5 dB for each error.
_BLOCK_ERROR = 16  # A purpose of random draws, beside those of the loss models.


@jitable
def usable_blocks(mcs: Table, band: Row, terminal: Row, blocks: float, gain: float) -> float:
    """A weak client puts its power into so few blocks that the second slowest coding works."""
    if band.model == TEXTBOOK or not band.is_uplink:
        return blocks
    most = terminal.power * terminal.gain * gain / band.block_noise
    return float(math.floor(max(min(most / mcs[band.first_mcs + 1].threshold, blocks), 1.0)))


@jitable
def slot_bytes(mcs: Table, band: Row, blocks: float, snr: float) -> float:
    """Before errors and the rounding to a block size. 0 in an outage."""
    if band.model == TEXTBOOK:
        bits = band.block_hertz * band.slot * math.log1p(snr) / math.log(2)
    elif snr < _OUTAGE * mcs[band.first_mcs].threshold:
        bits = 0.0
    else:
        coding = mcs[choose_mcs(mcs, band, snr)]
        bits = ELEMENTS * coding.order * coding.rate
    return float(blocks * bits * band.efficiency / 8)


@jitable
def steady_bytes(mcs: Table, band: Row, terminal: Row, blocks: float, gain: float) -> float:
    """What a slot carries on up to so many blocks, under a fade that is known."""
    blocks = usable_blocks(mcs, band, terminal, blocks, gain)
    return slot_bytes(mcs, band, blocks, gain * mean_snr(band, terminal, blocks))


@jitable
def block_bytes(band: Row, coding: Row, blocks: float) -> float:
    bits = transport_block_size(ELEMENTS * blocks, coding.order, coding.rate)
    return float(bits * band.efficiency / 8)


@jitable
def fails(flow: Row, slot: int, attempt: int, snr: float, threshold: float) -> bool:
    """The draw depends on the slot alone, so both clocks lose the same ones."""
    return draw(flow.key, _BLOCK_ERROR, slot * 16 + attempt) < block_error_rate(snr, threshold)


@jitable
def failed_attempts(
    fading: Table, band: Row, terminal: Row, flow: Row, sent: Row, blocks: float, seconds: float
) -> int:
    """HARQ with Chase combining, in which the attempts' SNRs add up."""
    snr, combined = mean_snr(band, terminal, blocks), 0.0
    for attempt in range(band.transmissions):
        at = seconds + attempt * harq_seconds(band)
        combined += snr * fade(fading, band, terminal, flow, at)
        if not fails(flow, sent.slot, attempt, combined, sent.threshold):
            return attempt
    return int(band.transmissions)


@jitable
def harq_seconds(band: Row) -> float:
    return float(max(HARQ_SLOTS, band.period) * band.slot)


@jitable
def adapt(band: Row, flow: Row, choice: int, failed: bool) -> None:
    """The outer loop, which settles where the target's share of first attempts fails.

    It stops at either end of the table, where going on would only slow its return.
    """
    if failed and choice > band.first_mcs:
        flow.backoff *= _BACKOFF_STEP
    elif not failed and choice < band.last_mcs:
        flow.backoff /= _BACKOFF_STEP ** (band.bler_target / (1 - band.bler_target))
