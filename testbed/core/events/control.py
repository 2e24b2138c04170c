"""From the server to the air: what a base station decides."""

import msgspec

from testbed.core.events import Event


class Grant(msgspec.Struct, frozen=True, array_like=True):
    """It holds until the client's next grant."""

    client: int
    share: float | None = None
    """Of the band, or of a plain cell's rate, in both directions. None: the scheduler decides."""
    power_dbm: float | None = None
    """None: the client's own."""
    asked: bool = False
    """Whether a request to it is open."""


class Granted(Event, frozen=True):
    grants: list[Grant]
