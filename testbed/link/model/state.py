"""The tables that the models work on.

A lane is one direction of one client's link. Client c has lanes 2c (uplink) and 2c + 1
(downlink), and the cell's two directions follow as the last two lanes.
"""

import mmap
from typing import Any, NamedTuple

import numpy as np

Table = np.ndarray[Any, Any]
Row = Any
"""One record of a table. Writing to its fields writes to the table."""

UP, DOWN = 0, 1
EVERY_CLIENT = -1
"""In place of a lane: a broadcast."""
NO_SLOT = -1
INTACT = -1
BEFORE_THE_CLOCK = 1e6
"""Until round 1 starts, its start is taken to be this many seconds away."""

# Fates.
PASSED, LOST, OVERFLOWED, CORRUPTED = range(4)


def record(floats: str = "", integers: str = "") -> np.dtype[Any]:
    fields = [(name, "f8") for name in floats.split()] + [(name, "i8") for name in integers.split()]
    return np.dtype((np.record, fields))


def table(kind: np.dtype[Any], rows: int) -> Table:
    """Zeroed rows that take up memory only once they are used."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    return np.frombuffer(mmap.mmap(-1, max(rows * kind.itemsize, 1), flags), kind, rows)


_MAP_NORESERVE = 0x4000

# Conditions from `start` on. Rates are in bytes a second. The capacity up to a time is `lift`
# plus what the rate or the trace gives, and is `carried` at the start.
PHASE = record(
    "start carried lift rate offset queue loss fade_packets fade_seconds "
    "delay jitter overtake duplicate corrupt",
    "trace_first trace_last may_reorder",
)
LANE = record(
    # `booked`: the capacity that the packets so far have used up or let pass, in bytes.
    "booked last_due expected_drops fade_pace fade_since fade_until fade_draw",
    "first_phase phases key spell faded fade_block fade_step "
    "packets wire_bytes air_bytes overflowed transmitted dropped duplicated corrupted",
)
# What the loss model did, beside what it should do on average. Each lane has a row for
# each model, and the last one counts in seconds.
FADES = record("watched faded expected_faded variance ended expected_ended")
ONE_BY_ONE, IN_PACKETS, IN_SECONDS = range(3)
SLOT = record("offered_at", "size holders next_free broadcast")
# A packet on its way: it reaches its receiver `at`, or first the cell if `to_cell`. It `left`
# the last queue, as byte number `position` of its lane, in that lane's `spell`-th busy spell.
TRIP = record("at left position", "order slot lane to_cell flipped_bit spell")
ENTRY = record(integers="slot lane fate")
TOTALS = record(
    "origin",
    "trips trips_made free_slot slots_made no_room entries "
    "broadcasts broadcast_bytes broadcast_air_bytes "
    "copies_dropped copies_overflowed copies_air_bytes",
)


class State(NamedTuple):
    totals: Table
    """A single row."""
    lanes: Table
    phases: Table
    trace_seconds: Table
    trace_bytes: Table
    """With `trace_seconds`: each trace's capacity so far, as the corners of a rising line."""
    fades: Table
    slots: Table
    """One for each packet that is under way. Whoever drives the model keeps the contents."""
    trips: Table
    """A heap, with the earliest first."""
    journal: Table
    """Each packet's fate, for a capture; empty if there is none. An entry holds its slot."""
