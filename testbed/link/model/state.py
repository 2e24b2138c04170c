"""The tables that the models work on.

The table of links has a row for each of the topology's directed links, under its number. Two rows
for each inner node follow, which are the two directions of its cell.
"""

import mmap
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from testbed.link.settings import LinkKeys

if TYPE_CHECKING:
    from testbed.link.radio.tables import RadioState

Table = np.ndarray[Any, Any]
Row = Any
"""One record of a table. Writing to its fields writes to the table."""

NO_SLOT = NO_LINK = -1
INTACT = -1
BEFORE_THE_CLOCK = 1e6
"""Until round 1 starts, its start is taken to be this many seconds away."""

# What became of a packet.
PASSED, LOST, OVERFLOWED, CORRUPTED = range(4)


def record(floats: str = "", integers: str = "") -> np.dtype[Any]:
    fields = [(name, "f8") for name in floats.split()] + [(name, "i8") for name in integers.split()]
    return np.dtype((np.record, fields))


def table(kind: np.dtype[Any], rows: int, flags: int = 0) -> Table:
    """Zeroed rows that take up memory only once they are used."""
    memory = mmap.mmap(-1, max(rows * kind.itemsize, 1), mmap.MAP_PRIVATE | flags)
    return np.frombuffer(memory, kind, rows)


PLAIN_KEYS = [key for key, field in LinkKeys.model_fields.items() if type(field.default) is float]
# Conditions from `start` on. The capacity up to a time is `lift` plus the bytes that the rate or
# the trace gives, and is `carried` at the start.
PHASE = record(
    "start carried lift byte_rate offset queue queue_seconds burst_packets burst_seconds overtake "
    + " ".join(PLAIN_KEYS),
    "trace_first trace_last may_reorder",
)
LINK = record(
    # `booked`: the capacity that the packets so far have used up or let pass, in bytes.
    # `cap`: the bytes a second of its share of a plain cell, which is in use until `capped_until`.
    "booked cap capped_until last_due expected_drops burst_pace burst_since burst_until burst_draw",
    "first_phase phases key busy_period in_burst burst_block burst_step "
    # A broadcast goes from a cell's row to its `next_receiver`, and on from that one to the next.
    "cell is_uplink next_receiver "
    # A cell's queue is a list of slots, whose first is being sent. The others' bytes are `waiting`.
    # A link in a radio cell has such a queue too, and its radio's flow counts the bytes.
    "head tail waiting on_radio radio_dropped "
    # Its rows in the table of competing sources.
    "first_source sources "
    # A cell's row counts each broadcast once. A link's row counts its copies, also apart.
    "packets wire_bytes air_bytes overflowed dropped transmitted duplicated corrupted "
    "copies_air_bytes copies_overflowed copies_dropped",
)
# What the loss model did, beside what it should do on average. Each link has a row for
# each model, and the last one counts in seconds.
LOSSES = record("watched lost expected_lost variance ended expected_ended")
INDEPENDENT_LOSS, IN_PACKETS, IN_SECONDS = range(3)
# `link` is a cell's row for a broadcast. `next` chains the free slots, and those in a cell's queue.
# There, a packet may be `followed_by` some bytes of competing traffic.
SLOT = record("offered_at queued_at position", "size link holders next busy_period followed_by")
# A source of competing traffic. Its times are since round 1 began.
SOURCE = record("interval mean_on mean_off next_at on_until", "size key periods packets overflowed")
# A delivery is due `at`. The packet `left` the last queue, as byte number `position` of its link,
# in that link's busy period. In a cell's event, only `at`, `slot` and `link` count.
EVENT = record("at left position", "order slot link flipped_bit busy_period")
DELIVERIES, CELL_EVENTS = range(2)
ENTRY = record(integers="slot link outcome")
# `lookahead`: the least time from a cell's event to a delivery that it causes.
TOTALS = record("origin lookahead", "links free_slot slots_made no_room entries")


class State(NamedTuple):
    totals: Table
    """A single row."""
    links: Table
    phases: Table
    trace_seconds: Table
    trace_bytes: Table
    """With `trace_seconds`: each trace's capacity so far, as the corners of a rising line."""
    losses: Table
    slots: Table
    """One for each packet that is under way. Whoever drives the model keeps the contents."""
    events: Table
    """Two event queues: DELIVERIES and CELL_EVENTS."""
    sources: Table
    journal: Table
    """What became of each packet, for a capture; empty without one. An entry holds its slot."""
    radio: "RadioState | None"
    """With None, numba compiles none of the radio's code."""
