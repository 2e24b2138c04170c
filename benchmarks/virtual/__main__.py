"""The virtual clock's accuracy and speed."""

from benchmarks.command import run_parts
from benchmarks.virtual.packets import packets

if __name__ == "__main__":
    run_parts("virtual", [packets], (46, 60, 16))
