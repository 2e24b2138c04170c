"""The codec beside its rivals. The longest jobs are in `python -m benchmarks.codec.jobs`."""

from benchmarks.codec import authors, jobs, sampling, size, speed, tools
from benchmarks.command import run_parts

PARTS = [
    size.size,
    speed.speed,
    speed.small,
    speed.threads,
    speed.footprint,
    tools.tools,
    authors.authors,
    jobs.digits,
    jobs.cifar,
    sampling.sampling,
]

if __name__ == "__main__":
    run_parts("codec", PARTS, (52, 24, 8), resumes=True)
