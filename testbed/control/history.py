"""What the server has measured of one client, from its own requests and their replies."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from testbed.control.ue import transfer_seconds
from testbed.core.delivery import Measured


@dataclass(slots=True)
class _Rate:
    """It comes from the latest message that was not much shorter than the one before."""

    value: float | None = None
    size: int = 0
    share: float = 1.0
    """Of the cell, when it was measured."""
    assigned: bool = False

    def at(self, share: float) -> float | None:
        """Unless a share was assigned, the client's own link may have been the limit."""
        scale = share / self.share
        return self.value and self.value * (scale if self.assigned else min(scale, 1.0))


@dataclass(slots=True)
class History:
    asked: int = 0
    missed: int = 0
    last_round: int = 0
    seconds: float | None = None
    compute_seconds: float | None = None
    other_seconds: float | None = None
    """What the rates leave unexplained of the last update's time: computing, and delay."""
    upload_bytes: int | None = None
    download_bytes: int | None = None
    loss: float | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    uplink: _Rate = field(default_factory=_Rate)
    downlink: _Rate = field(default_factory=_Rate)

    def measure(self, measured: Measured, share: float, assigned: bool) -> None:
        """Takes the timings of any request and its reply."""
        received, sent, estimate = measured.received, measured.sent, measured.estimate
        if estimate.loss is not None:
            self.loss = estimate.loss
        if received and received.seconds > 0 and 2 * received.size >= self.uplink.size:
            rate = 8 * received.size / received.seconds
            self.uplink = _Rate(rate, received.size, share, assigned)
        if sent and sent.seconds > 0 and 2 * sent.size >= self.downlink.size:
            # The time to the confirmation holds a round trip, which the estimate leaves out.
            rate = (estimate.rate or 0) * (1 - (estimate.loss or 0)) or 8 * sent.size / sent.seconds
            self.downlink = _Rate(rate, sent.size, share, assigned)

    def updated(self, seconds: float, metrics: Mapping[str, float], measured: Measured) -> None:
        self.seconds, self.metrics, self.missed = seconds, metrics, 0
        received, sent = measured.received, measured.sent
        self.other_seconds = seconds
        if received and sent:
            # The confirmation and the reply's first packet have come the same way.
            self.compute_seconds = max(received.began - sent.ended, 0.0)
            self.upload_bytes = received.size
            sending = transfer_seconds(received.size, self.uplink.value)
            sending += transfer_seconds(sent.size, self.downlink.value)
            self.other_seconds = max(seconds - sending, self.compute_seconds)

    def gave_up(self, seconds: float) -> None:
        self.seconds = seconds
        self.missed += 1
