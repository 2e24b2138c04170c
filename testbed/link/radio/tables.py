"""The tables that the radio works on.

A *band* is one direction of a cell. A *flow* is one direction of a client's link, or a cell's
multicast, and has the number of its row in the model's table of links. A *carrier* is a part of a
band with a timeline of its own: each flow has one for when it is granted a share, and each band has
one on which the scheduler serves the rest.
"""

from typing import NamedTuple

from testbed.link.model.state import Table, record

NO_ROW = -1
MODELS = ("uma", "umi", "rma", "inh", "textbook")
UMA, UMI, RMA, INH, TEXTBOOK = range(5)
STAYS, CIRCLES, ROAMS, FOLLOWS_A_TRACK = range(4)
CANDIDATES = 32
"""The most flows that the scheduler compares in one slot. More take turns."""

# Powers are in watts. A `block` is a resource block, or the whole band in the textbook model.
BAND = record(
    "frequency wavelength gnb_height gnb_x gnb_y radius nearest farthest antenna_gain "
    "loss_at_1km loss_exponent shadowing k_factor "
    "blocks block_hertz block_noise block_power efficiency peak_rate slot p0 alpha bler_target "
    # The sum of the clients' shares.
    "granted",
    "model fades is_uplink acknowledged transmissions first_mcs last_mcs header "
    # Of each `period` of slots, it has `own_slots` from `first_slot` on.
    "period first_slot own_slots "
    "carrier multicast first_member",
)
# A client's path, and its channel from `since` to `until`. `gain` is linear and without the fade.
# `los_setting` is 1, 0 or NO_ROW. The `*_start`s are its places in the random processes.
TERMINAL = record(
    "start_x start_y heading speed height extra_loss max_power power "
    "since until x y distance path_loss gain block_power travelled pace steady scattered "
    "los_start shadowing_start",
    "band motion first_point last_point los_setting los",
)
# `backlog` is in bytes, and `message` is their first number where they are not packets.
# `average`: proportional fair's served rate, times its carrier's `weight`.
# `backoff`: link adaptation's, as a factor. The `last_*` are what its carrier's `step` gave it.
FLOW = record(
    "backlog message share average backoff eligible_at ready_at active_at "
    "air_seconds joules last_bytes last_seconds last_joules nominal nominal_until head_sent "
    "fade_start",
    "band terminal key carrier next is_queued step "
    "is_recipient next_member blocks_sent block_errors harq_failures "
    # For packets: whether it missed the last transmission, and any part of the first packet.
    "missed spoiled",
)
# A step lasts from `began` to `free_at`, and stands for `stride` slots. `credit` is in blocks.
CARRIER = record(
    "due began free_at stride credit owed weight last_priority", "band is_fair head tail flows step"
)
# A flow that may be served in this slot: by its last report, `rate` bytes on its `widest` blocks.
CANDIDATE = record("priority rate widest blocks snr", "flow")
# What a step sent for one flow. Its bytes come out evenly over the `spread` before it `ends`.
TRANSMISSION = record("bytes begins ends spread air_seconds threshold", "flow slot attempts lost")
MCS = record("order rate threshold")
WAYPOINT = record("time x y travelled")
TOTALS = record("origin", "leaves")


class RadioState(NamedTuple):
    totals: Table
    """A single row."""
    bands: Table
    terminals: Table
    """By node."""
    flows: Table
    carriers: Table
    earliest: Table
    """A tournament tree over the carriers' due times, whose root is row 1."""
    candidates: Table
    transmissions: Table
    mcs: Table
    waypoints: Table
    fading: Table
    shadowing: Table
    """With `fading`: a long sample of each random process, which all clients read at own places."""
