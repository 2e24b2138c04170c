"""A trace, whatever file it came from."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Recording:
    """Capacity over one loop, as the corners of a rising line that starts at (0, 0)."""

    seconds: NDArray[np.float64]
    carried: NDArray[np.float64]
    """The bytes that the link can have carried by then."""
    format: str
    units: str
    """How its numbers were taken, in words."""
    rate_window: float | None = None
    """The seconds over which to take a rate, where the line's steps are single packets."""

    @classmethod
    def of(
        cls, lengths: NDArray[np.float64], amounts: NDArray[np.float64], format: str, units: str
    ) -> "Recording":
        """From the seconds and the bytes of intervals that follow one another."""
        with np.errstate(over="ignore"):
            seconds, carried = np.cumsum(np.r_[0, lengths]), np.cumsum(np.r_[0, amounts])
        if not np.isfinite([seconds[-1], carried[-1]]).all():
            raise ValueError("its numbers are too large to be times and rates.")
        if not seconds[-1]:
            raise ValueError("it lasts no time.")
        if not carried[-1]:
            raise ValueError("its rate is 0 throughout. For an outage, write loss: 100%.")
        # Bytes that took no time join the interval before, or at the start the one after.
        last = np.r_[np.diff(seconds) > 0, True] & (seconds > 0)
        return cls(np.r_[0, seconds[last]], np.r_[0, carried[last]], format, units)

    @property
    def mean_rate(self) -> float:
        """Bits a second."""
        return float(8 * self.carried[-1] / self.seconds[-1])

    def rate_range(self) -> tuple[float, float]:
        """The least and the greatest rate, in bits a second."""
        seconds, carried = self.seconds, self.carried
        if self.rate_window:
            # Windows without a corner are taken together, so that a long gap costs nothing.
            window = min(self.rate_window, seconds[-1])
            marks = np.unique(seconds // window)
            seconds = np.union1d(marks, marks + 1) * window
            seconds = seconds[seconds <= self.seconds[-1]]
            carried = np.interp(seconds, self.seconds, self.carried)
        rates = 8 * np.diff(carried) / np.diff(seconds)
        return float(rates.min()), float(rates.max())
