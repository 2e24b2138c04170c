"""What a figure shows, apart from how it is drawn, and the statistics that go into one."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from testbed.results.files import Row

Kind = Literal["line", "curve", "steps", "floor", "spans", "track", "dots", "sites", "branch"]
_MOST_STEPS = 400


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
    shade: float = math.nan
    """What a dot's colour stands for."""

    def clipped(self, axis: Axis) -> "Point":
        """Student's interval does not know that no cost is below 0, and no share above 1."""
        most = 1.0 if axis.percent else math.inf
        if not (axis.percent or axis.from_zero) or not 0 <= self.y <= most or math.isnan(self.low):
            return self
        return replace(self, low=max(self.low, 0.0), high=min(self.high, most))


@dataclass(frozen=True)
class Series:
    label: str
    points: Sequence[Point]
    transport: str | None = None
    """Gives the series that transport's colour."""
    kind: Kind = "line"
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
    shade: Axis | None = None
    """The colour scale of a map."""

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
            | ({self.shade.label: known(point.shade)} if self.shade else {})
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


def share_axis(label: str) -> Axis:
    return Axis(label, percent=True, from_zero=True, ticks=(0, 0.25, 0.5, 0.75, 1))


def cdf_series(
    label: str,
    finished: Iterable[float],
    total: int,
    transport: str | None,
    rest: str = "timed out",
) -> Series:
    """An empirical CDF, which ends below 100% by the share that did not finish.

    Of many values, it keeps evenly spaced ranks, with the least and the greatest.
    """
    values = sorted(finished)
    ranks = range(len(values), 0, -max(1, len(values) // _MOST_STEPS))
    steps = [Point(values[rank - 1], rank / total) for rank in reversed(ranks)]
    if missing := total - len(values):
        label += f" ({missing}/{total} {rest})"
    return Series(label, [Point(values[0], 0.0), *steps] if values else [], transport, "steps")


def spans_decades(values: Iterable[float], ratio: float = 15) -> bool:
    """Whether a logarithmic axis would show these values better."""
    known = [value for value in values if math.isfinite(value)]
    return bool(known) and min(known) > 0 and max(known) > ratio * min(known)
