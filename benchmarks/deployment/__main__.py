"""The runtime beside a stock Flower deployment, and over a long run."""

from benchmarks.command import run_parts
from benchmarks.deployment import parts

if __name__ == "__main__":
    run_parts("deployment", [parts.compare, parts.soak], (62, 20, 10))
