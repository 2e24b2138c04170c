"""When packets really went out, beside when the model wanted them to."""

from typing import NamedTuple

from testbed.core.compiler import jitable
from testbed.link.model.state import EVENT, Row, Table, record, table
from testbed.link.userspace.wire import BATCH

LATE_SECONDS = 0.005
_LONG_BUSY_SECONDS = 0.05  # Over less than this, batching blurs a measured rate.

# In a busy period the link's queue never runs empty, so it shows the link's rate.
_LINK = record(
    "delay_sum lateness_sum worst_lateness full_bytes full_seconds modelled_seconds "
    "first_position first_left first_sent last_position last_left last_sent",
    "delivered late busy_period",
)
# `behind`: the time in which some packet was more than LATE_SECONDS overdue.
# `batched_cpu`: the CPU time that it took to send the `batched` packets.
_PUMP = record(
    "behind behind_until batched_cpu ring_empty_at last_arrival wakes_left woke_at",
    "cursor refused batched",
)


class Timing(NamedTuple):
    pump: Table
    """A single row."""
    links: Table
    batch: Table
    """The events of the packets that are being sent."""


def new_timing(links: int) -> Timing:
    return Timing(table(_PUMP, 1), table(_LINK, links), table(EVENT, BATCH))


@jitable
def note_delivery(timing: Timing, event: Row, sent: float) -> None:
    link, pump = timing.links[event.link], timing.pump[0]
    lateness = sent - event.at
    link.delivered += 1
    link.delay_sum += sent - event.left
    link.lateness_sum += lateness
    link.worst_lateness = max(link.worst_lateness, lateness)
    if lateness > LATE_SECONDS:
        link.late += 1
        pump.behind += sent - max(event.at + LATE_SECONDS, pump.behind_until)
        pump.behind_until = sent
    if event.busy_period > link.busy_period:
        end_busy_period(link)
        link.busy_period = event.busy_period
        link.first_position, link.first_left, link.first_sent = event.position, event.left, sent
    if event.busy_period == link.busy_period:
        link.last_position, link.last_left, link.last_sent = event.position, event.left, sent


@jitable
def end_busy_period(link: Row) -> None:
    if link.last_left - link.first_left >= _LONG_BUSY_SECONDS:
        link.full_bytes += link.last_position - link.first_position
        link.modelled_seconds += link.last_left - link.first_left
        link.full_seconds += link.last_sent - link.first_sent
