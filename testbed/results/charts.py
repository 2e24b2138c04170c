"""What a figure shows, apart from how it is drawn, and the statistics that go into one."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from testbed.results.files import Row


@dataclass(frozen=True)
class Axis:
    label: str
    """With its unit, unless that is per cent."""
    log: bool = False
    percent: bool = False
    """Shows fractions as percentages."""
    whole: bool = False
    """Has ticks at whole numbers only."""
    from_zero: bool = False
    ticks: Sequence[float] = ()


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    low: float = math.nan
    high: float = math.nan
    """The ends of y's 95% interval. In a span, `high` is the x at which it ends."""
    cut_short: bool = False
    """A time-out or the end of the run stopped the count: drawn hollow, and never joined."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """More columns for the figure's CSV."""

    def as_share(self) -> "Point":
        """Student's interval does not know that a share lies between 0 and 1."""
        if not 0 <= self.y <= 1 or math.isnan(self.low):
            return self
        return replace(self, low=max(self.low, 0), high=min(self.high, 1))


@dataclass(frozen=True)
class Series:
    label: str
    points: Sequence[Point]
    transport: str | None = None
    """Gives the series that transport's colour."""
    kind: Literal["line", "steps", "floor", "spans"] = "line"
    floor_of: Sequence[str] = ()
    """The labels of the lines that a floor belongs to."""


@dataclass(frozen=True)
class Chart:
    name: str
    """The stem of its files."""
    x: Axis | None
    """None puts each series' one point on a row of its own, with `y` running to the right."""
    y: Axis
    series: Sequence[Series]
    cut_short_label: str = "with time-outs"
    width: float = 4.4
    """Inches."""

    def rows(self) -> list[Row]:
        def known(value: float) -> float | None:
            return None if math.isnan(value) else value

        return [
            {"series": series.label}
            | ({self.x.label: point.x} if self.x else {})
            | {self.y.label: known(point.y)}
            | (
                {"end": point.high}
                if series.kind == "spans"
                else {"low": known(point.low), "high": known(point.high)}
            )
            | {"cut_short": point.cut_short, **point.notes}
            for series in self.series
            for point in series.points
        ]


def mean_point(x: float, samples: Iterable[float], cut_short: bool = False, **notes: Any) -> Point:
    """The mean of independent samples, with Student's 95% interval if there are two or more."""
    values = [float(value) for value in samples]
    notes = {"runs": len(values), **notes}
    if not values or not all(map(math.isfinite, values)):
        return Point(x, sum(values) if values else math.nan, cut_short=cut_short, notes=notes)
    mean, half = statistics.fmean(values), math.nan
    if len(values) > 1:
        from scipy.special import stdtrit  # Slow to import, and a run's report has no use for it.

        variance = math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1)
        half = float(stdtrit(len(values) - 1, 0.975)) * math.sqrt(variance / len(values))
    return Point(x, mean, mean - half, mean + half, cut_short, notes)


def cdf_series(label: str, finished: Iterable[float], rounds: int, transport: str | None) -> Series:
    """An empirical CDF, which ends below 100% by the share of the rounds that timed out."""
    values = sorted(finished)
    steps = [Point(value, rank / rounds) for rank, value in enumerate(values, start=1)]
    if timeouts := rounds - len(values):
        label += f" ({timeouts}/{rounds} timed out)"
    return Series(label, [Point(values[0], 0.0), *steps] if values else [], transport, "steps")


def spans_decades(values: Iterable[float]) -> bool:
    """Whether a logarithmic axis would show these values better."""
    known = [value for value in values if math.isfinite(value)]
    return bool(known) and min(known) > 0 and max(known) > 15 * min(known)
