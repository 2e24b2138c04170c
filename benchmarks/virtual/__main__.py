"""The virtual clock's accuracy and speed."""

from benchmarks.command import run_parts
from benchmarks.virtual import speed
from benchmarks.virtual.clocks import clocks
from benchmarks.virtual.packets import packets
from benchmarks.virtual.relays import relays

PARTS = [clocks, packets, speed.flower, speed.digits, speed.population, speed.large, relays]

if __name__ == "__main__":
    run_parts("virtual", PARTS, (46, 60, 12))
