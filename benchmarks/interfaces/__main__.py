"""Each interface on small and large inputs."""

from benchmarks.command import run_parts
from benchmarks.interfaces import parts
from benchmarks.interfaces.features import features
from benchmarks.interfaces.interrupts import interrupts

PARTS = [
    parts.models,
    parts.clients,
    parts.links,
    parts.files,
    parts.mod,
    parts.containers,
    features,
    interrupts,
]

if __name__ == "__main__":
    run_parts("interfaces", PARTS, (44, 70, 14))
