"""For a ServerApp or a policy: what a base station knows of the clients, and what it decides.

Outside the testbed's server there are no clients, and an assignment does nothing.
"""

from collections.abc import Mapping
from typing import Any, Protocol

from testbed.control.allocation import Allocation
from testbed.control.selection import Selection
from testbed.control.ue import UE

__all__ = ["UE", "Allocation", "Selection", "assign", "clients", "release"]


class Listener(Protocol):
    def clients(self) -> dict[int, UE]: ...

    def assign(self, node_id: int, bandwidth: object, power: object, codec: object) -> None: ...

    def release(self, node_id: int) -> None: ...


listener: Listener | None = None
"""Set in the server's process."""


def clients() -> dict[int, UE]:
    """By node id, each client that is up, as of now."""
    return listener.clients() if listener else {}


def assign(
    node_id: int,
    *,
    bandwidth: float | str | None = None,
    power: str | None = None,
    codec: Mapping[str, Any] | None = None,
) -> None:
    """Sets a client's share of the band, its transmit power, or options of its uplink's codec.

    Each holds for the requests that follow, until it is assigned again or released.
    Raises InputError for what the scenario cannot give.
    """
    if listener:
        listener.assign(node_id, bandwidth, power, codec)


def release(node_id: int) -> None:
    """Undoes all that was assigned to a client."""
    if listener:
        listener.release(node_id)
