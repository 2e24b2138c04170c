"""Random numbers, and the three loss models.

Every draw is a hash of the link's key, its purpose and a count. So a link's n-th packet has the
same outcome in every run with the same seed, whatever the other links and the other effects do.
"""

import math

import numpy as np

from testbed.core.compiler import jitable
from testbed.link.model.state import IN_PACKETS, IN_SECONDS, INDEPENDENT_LOSS, Row, Table

LOSS, JITTER, OVERTAKE, DUPLICATE, CORRUPT, BIT, BURST_STATE, BURST_LENGTH = range(8)
_DRAWS_A_BLOCK = 256


@jitable
def draw(key: int, purpose: int, count: int) -> float:
    """Uniform in [0, 1)."""
    stream = _mix(np.uint64(key) + np.uint64(purpose))
    return float(_mix(stream ^ _mix(np.uint64(count))) >> np.uint64(11)) * 2.0**-53


@jitable
def _mix(value: np.uint64) -> np.uint64:
    """SplitMix64, by Steele, Lea and Flood."""
    value *= np.uint64(0x9E3779B97F4A7C15)
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@jitable
def is_lost(link: Row, phase: Row, seconds: float, losses: Table) -> bool:
    """Whether the link's next packet, sent at this time on the run's clock, is lost."""
    if phase.burst_seconds:
        link.in_burst = _is_in_burst_at(link, phase, seconds, losses[IN_SECONDS])
    else:
        tally = losses[IN_PACKETS if phase.burst_packets else INDEPENDENT_LOSS]
        link.in_burst = _next_is_lost(link, phase, tally)
    return bool(link.in_burst)


@jitable
def _next_is_lost(link: Row, phase: Row, tally: Row) -> bool:
    """A two-state chain that steps once a packet. Independent loss is the chain without memory."""
    loss = phase.loss
    leave = 1 / phase.burst_packets if phase.burst_packets else 1 - loss
    enter = leave * loss / (1 - loss) if phase.burst_packets else loss
    probability = loss if not link.transmitted else 1 - leave if link.in_burst else enter
    lost = draw(link.key, LOSS, link.transmitted) < probability

    memory = max(1 - leave - enter, 0.0)
    tally.watched += 1
    tally.lost += lost
    tally.expected_lost += loss
    tally.variance += loss * (1 - loss) * (1 + memory) / (1 - memory)
    if link.in_burst:
        tally.ended += not lost
        tally.expected_ended += leave
    return lost


@jitable
def _is_in_burst_at(link: Row, phase: Row, seconds: float, tally: Row) -> bool:
    """A two-state chain in time, which does not depend on the traffic.

    It draws its state afresh at random moments, at the pace that gives the mean burst. It also
    does so at the start of each block of time, so a long silence is skipped and not walked.
    """
    loss = phase.loss
    pace = 1 / (phase.burst_seconds * (1 - loss))
    block_seconds = _DRAWS_A_BLOCK / pace
    block = math.floor(seconds / block_seconds)
    if pace != link.burst_pace or not link.burst_block <= block <= link.burst_block + 1:
        link.burst_pace = pace
        link.burst_block = block - 1
        link.burst_until = link.burst_since = block * block_seconds
        link.burst_draw = 1.0
    while link.burst_until <= seconds:
        was_in_burst = link.burst_draw < loss
        if link.burst_until >= (link.burst_block + 1) * block_seconds:
            link.burst_block += 1
            link.burst_step = 0
        count = (link.burst_block << 16) + link.burst_step
        link.burst_step += 1
        link.burst_draw = draw(link.key, BURST_STATE, count)

        lasted = link.burst_until - link.burst_since
        tally.watched += lasted
        tally.expected_lost += lasted * loss
        tally.variance += lasted * lasted * loss * (1 - loss)
        if was_in_burst:
            tally.lost += lasted
            tally.ended += link.burst_draw >= loss
            tally.expected_ended += lasted / phase.burst_seconds

        # The block's own draw is one of its draws, so the random ones come a little slower.
        mean_wait = block_seconds / (_DRAWS_A_BLOCK - 1)
        wait = -mean_wait * math.log(1 - draw(link.key, BURST_LENGTH, count))
        link.burst_since = link.burst_until
        link.burst_until = min(link.burst_until + wait, (link.burst_block + 1) * block_seconds)
    return bool(link.burst_draw < loss)
