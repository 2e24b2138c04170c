"""The congestion controls that a modem's TCP can have on this kernel."""

import errno
import socket

ALGORITHMS = ("bbr", "cubic", "reno")
"""From the best on a lossy link to the worst."""
_TCP_CONGESTION = 13  # The socket module has the name only on Linux.


def select(tcp: socket.socket, algorithm: str) -> None:
    tcp.setsockopt(socket.IPPROTO_TCP, _TCP_CONGESTION, algorithm.encode())


def usable() -> list[str]:
    """A modem administers its own network, so it may also use those that this user may not."""
    found = []
    with socket.socket() as probe:
        for algorithm in ALGORITHMS:
            try:
                select(probe, algorithm)
            except OSError as error:
                if error.errno != errno.EPERM:
                    continue
            found.append(algorithm)
    return found


def refusal(algorithm: str) -> str:
    return (
        f"this kernel does not offer {algorithm}. Load it with `sudo modprobe tcp_{algorithm}`, "
        f"or choose {' or '.join(usable()) or 'another transport'}."
    )
