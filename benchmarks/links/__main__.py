"""The emulator, measured with standard tools."""

from benchmarks.command import run_parts
from benchmarks.links import accuracy, scale

PARTS = [accuracy.rates, accuracy.delays, accuracy.trace, accuracy.speed, scale.growth]

if __name__ == "__main__":
    run_parts("links", PARTS, (48, 50, 16))
