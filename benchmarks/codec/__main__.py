"""The codec beside NNCodec."""

from benchmarks.codec import loops, sampling, size, speed, tools
from benchmarks.command import run_parts

PARTS = [
    size.size,
    speed.speed,
    speed.footprint,
    tools.tools,
    loops.digits,
    loops.cifar,
    sampling.sampling,
]

if __name__ == "__main__":
    run_parts("codec", PARTS, (52, 24, 8), resumes=True)
