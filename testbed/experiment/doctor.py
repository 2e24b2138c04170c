"""What this machine can run, found by trying it."""

import socket
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from testbed.runtime import docker, namespaces
from testbed.transport import congestion

_WANTED_BUFFER = 4 * 2**20


@dataclass(frozen=True)
class Finding:
    topic: str
    fine: bool
    text: str
    """With the fix, where it is not fine."""


def can_run() -> bool:
    return not (namespaces.unsupported_reason() and docker.unsupported_reason())


def examine() -> Iterator[Finding]:
    reason = namespaces.unsupported_reason()
    yield Finding("namespaces", not reason, reason or "This user can make networks.")
    no_docker = docker.unsupported_reason()
    yield Finding("docker (optional)", not no_docker, no_docker or "An engine answers.")
    yield Finding("virtual clock", True, "It needs neither. Write clock: virtual in a scenario.")
    if sys.platform == "linux":
        yield _socket_buffers()
    if not reason:
        yield _netem()
        yield _congestion_controls()
        yield _fastest_link()


def _netem() -> Finding:
    found = _probe("testbed.link.netem.abilities", "kernel_has_netem()").strip() == "True"
    lacking = "The userspace emulator stands in. For the kernel's: sudo modprobe sch_netem"
    return Finding("netem (optional)", found, "The kernel has it." if found else lacking)


def _most(buffer: int) -> int:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.setsockopt(socket.SOL_SOCKET, buffer, 2**30)
        return probe.getsockopt(socket.SOL_SOCKET, buffer) // 2  # The kernel doubles it.


def _socket_buffers() -> Finding:
    limits = {"rmem_max": _most(socket.SO_RCVBUF), "wmem_max": _most(socket.SO_SNDBUF)}
    text = ", ".join(f"{name} is {size // 1024} KiB" for name, size in limits.items()) + "."
    small = [
        f"net.core.{name}={_WANTED_BUFFER}" for name in limits if limits[name] < _WANTED_BUFFER
    ]
    if small:
        text += f" Fast links may overflow them. Raise with: sudo sysctl -w {' '.join(small)}"
    return Finding("socket buffers", not small, text)


def _congestion_controls() -> Finding:
    usable = congestion.usable()
    missing = [name for name in congestion.ALGORITHMS if name not in usable]
    text = f"`tcp` may use {', '.join(usable) or 'none'}."
    if missing:
        text += f" For the rest: sudo modprobe -a {' '.join(f'tcp_{name}' for name in missing)}"
    return Finding("TCP congestion", not missing, text)


def _fastest_link() -> Finding:
    rate = _probe("testbed.link.capacity", "measure()")
    if not rate:
        return Finding("fastest link", False, "The emulator did not start. `testbed run` says why.")
    text = f"The userspace emulator holds {float(rate) / 1e6:,.0f} Mbit/s over all links together."
    return Finding("fastest link", True, text)


def _probe(module: str, expression: str) -> str:
    return namespaces.run_in_new_network(f"from {module} import *; print({expression})").stdout
