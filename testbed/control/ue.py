"""One client, or user equipment (UE), as the server knows it at one moment."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

Rates = Callable[[float], tuple[float | None, float | None]]
"""From a share of the band to the uplink's and the downlink's rate."""


@dataclass(frozen=True)
class UE:
    """None stands for what is not known, or not yet."""

    node_id: int
    client: int
    """Its number in the scenario and the results."""
    uplink_rate: float | None = None
    """Bits a second: what a radio gives on the whole band, or else what was last measured."""
    downlink_rate: float | None = None
    loss: float | None = None
    """The share of the downlink's packets that the transport has found lost."""
    snr_db: float | None = None
    """Of the uplink, at full power on the whole band, without the fast fade."""
    fade_db: float | None = None
    """What the fast fade adds to that at this moment."""
    distance: float | None = None
    compute_seconds: float | None = None
    """From the arrival of its last training request to the start of the reply."""
    seconds: float | None = None
    """From its last training request to the reply, or to when the server gave up."""
    upload_bytes: float = 0
    """Of its last update; before it has sent one, of the others'."""
    download_bytes: float = 0
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Of its last update, such as `num-examples`."""
    asked: int = 0
    """How often it was asked to train."""
    missed: int = 0
    """How many of the latest of those requests, in a row, brought no update."""
    last_round: int = 0
    """In which it was last asked to train."""
    _rates: Rates | None = field(default=None, repr=False, compare=False)
    _fixed_seconds: float = field(default=0.0, repr=False)

    def seconds_with(self, share: float = 1.0) -> float | None:
        """How long it would take from request to reply, on this share of the band or the cell."""
        if self._rates is None:
            return None
        up, down = self._rates(share)
        sending = transfer_seconds(self.upload_bytes, up)
        return self._fixed_seconds + sending + transfer_seconds(self.download_bytes, down)


def transfer_seconds(size: float, rate: float | None) -> float:
    """A rate stays unknown while messages are too short to take any time."""
    return 0.0 if rate is None else 8 * size / rate if rate else math.inf
