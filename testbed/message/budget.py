"""For `codec.deadline`: the bytes that will arrive in time, judged by the client's last uploads."""

import math
from dataclasses import dataclass, field
from statistics import fmean

from testbed.core.delivery import Timing

_FIRST_RATIO, _LEAST_RATIO = 0.02, 1e-6
_FRAMING_BYTES = 64
_WINDOW = 16
_LONG = 0.25  # Of the deadline. A shorter upload may say more about the delay than the rate.
_FIRST_MARGIN = 0.6
_PRIOR_SPREAD = 0.15  # Of the log of the rate. It counts as one more sample.


@dataclass
class UploadBudget:
    """Takes the log of the goodput to be normal, and bets on a low quantile of it."""

    log_rates: list[float] = field(default_factory=list)
    """Of bytes a second, from the handing over of an upload to its confirmation."""
    probe: float | None = None
    """The last rate, as long as all uploads were short or lost."""
    message: int | None = None
    """The upload whose timing is awaited."""
    limited: bool = False
    """Whether the budget decided its size."""

    def observe(self, sent: Timing | None, deadline: float) -> None:
        if not sent or sent.message != self.message or sent.seconds <= 0:
            return
        self.message, rate = None, sent.size / sent.seconds
        if not sent.whole:
            rate /= 2 if self.log_rates else 4  # All that is known is that it was lower.
        long = sent.seconds >= _LONG * deadline
        if self.log_rates or (long and sent.whole):
            if long or self.limited:
                self.log_rates = [*self.log_rates, math.log(rate)][-_WINDOW:]
        else:
            self.probe = rate

    def ratio_for(self, message: int, deadline: float, fixed: int, raw: int, most: float) -> float:
        """For an upload of `fixed` bytes that no codec shrinks, and `raw` ones that it does."""
        size = self._bytes_within(deadline)
        ratio = _FIRST_RATIO if size is None else (size - fixed - _FRAMING_BYTES) / raw
        self.message, self.limited = message, ratio < most
        return min(max(ratio, _LEAST_RATIO), most)

    def _bytes_within(self, deadline: float) -> float | None:
        """None before the first measurement."""
        if not (count := len(self.log_rates)):
            return self.probe and self.probe * deadline * _FIRST_MARGIN
        mean = fmean(self.log_rates)
        squares = sum((each - mean) ** 2 for each in self.log_rates)
        spread = math.sqrt((_PRIOR_SPREAD**2 + squares) / count)
        # About the 2.5% quantile of a prediction from so few samples.
        low = mean - (2.1 + 2 / count) * spread
        return deadline * math.exp(min(low, self.log_rates[-1]))
