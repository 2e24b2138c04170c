"""Between the server and the air: what a base station decides, and what it can measure."""

import math

import msgspec

from testbed.core.events import Event


class Grant(msgspec.Struct, frozen=True, array_like=True):
    """It holds until the client's next grant."""

    client: int
    share: float | None = None
    """Of the band, or of a plain cell's rate, in both directions. None: the scheduler decides."""
    power_dbm: float | None = None
    """None: the client's own."""


class Granted(Event, frozen=True):
    grants: list[Grant]


class ReadChannels(Event, frozen=True):
    """The air answers with ChannelsRead."""


class ChannelState(msgspec.Struct, frozen=True, array_like=True):
    """A client's radio channel at present, if it had the whole band and used its full power."""

    distance: float
    snr_db: float
    """Of the uplink."""
    uplink_rate: float
    downlink_rate: float
    peak_uplink_rate: float = math.inf
    """What the best modulation and coding would carry."""


class ChannelsRead(Event, frozen=True):
    channels: dict[int, ChannelState]
    """For each client that has a radio."""
