"""Selection, allocation, upload deadlines, asynchrony and over-the-air sums, beside baselines.

Each figure is a mean over 5 seeds with its 95% interval. All are in virtual time, so they do not
depend on the machine. The command resumes where it was stopped.
"""

from benchmarks.command import run_parts
from benchmarks.control import parts

PARTS = [parts.selection, parts.allocation, parts.deadline, parts.asynchrony, parts.over_the_air]

if __name__ == "__main__":
    run_parts("control", PARTS, (62, 26, 14), resumes=True)
