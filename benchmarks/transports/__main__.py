"""The transports beside their floors and their peers.

The parts from `first` to `extreme` run on the virtual clock, and the others on real sockets.
There, figures are medians from round 2 on, with round 1 in brackets.
Bytes and time are multiples of the floor.
"""

from benchmarks.command import run_parts
from benchmarks.transports import floors, parts
from benchmarks.transports.changing import changing
from benchmarks.transports.sharing import sharing

PARTS = [
    floors.first,
    floors.later,
    floors.far,
    floors.jitter,
    floors.crowd,
    floors.traces,
    floors.untuned,
    floors.extreme,
    parts.large,
    parts.small,
    parts.hard,
    parts.cell,
    parts.broadcast,
    parts.multicast,
    parts.fastest,
    parts.rivals,
    parts.baselines,
    changing,
    sharing,
]

if __name__ == "__main__":
    run_parts("transports", PARTS, (34, 76, 10))
