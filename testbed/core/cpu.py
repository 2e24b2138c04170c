"""How long this machine has kept a thread from running."""

from pathlib import Path

_STATISTICS = Path("/proc/thread-self/schedstat")  # Some kernels are built without it.


def waited_for_cpu() -> float:
    """The seconds that the calling thread has spent ready to run, with no CPU free."""
    return int(_STATISTICS.read_bytes().split()[1]) / 1e9 if _STATISTICS.exists() else 0.0
