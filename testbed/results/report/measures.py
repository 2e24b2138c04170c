"""What is measured of each run of a sweep, and its mean over a cell's repeats."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from testbed.results import wording
from testbed.results.charts import Axis, Point, mean_point
from testbed.results.report import captions, labels
from testbed.results.stored import StoredRun
from testbed.results.target import air_bytes, spent_until
from testbed.scenario.study import Target

_REPLY_COUNTS = [
    f"{replies}_{part}"
    for replies in ("updates", "evaluations")
    for part in ("expected", "delivered")
]

NOT_REACHED = "not reached"

Cell = Sequence[StoredRun]
"""The repeats of one combination of values."""


def timed_out_rounds(cell: Cell) -> int:
    return sum(row["timeouts"] > 0 for run in cell for row in run.rounds)


@dataclass(frozen=True)
class Measure:
    name: str
    title: str
    axis: Axis
    caption: str
    of_run: Callable[[StoredRun], float]
    show: Callable[[float], str]
    cut_short: Callable[[StoredRun], bool] = lambda run: timed_out_rounds([run]) > 0
    cut_short_label: str = "with time-outs"
    cut_short_caption: str = (
        "A hollow point includes rounds that the time-out cut short, so the true cost is higher."
    )
    floor_column: str | None = None
    until_target: bool = False
    """Then a run that was cut short never reached the target, and the mean is a lower bound."""

    def mean(self, x: float, cell: Cell) -> Point:
        cut_short = sum(map(self.cut_short, cell))
        point = mean_point(
            x,
            map(self.of_run, cell),
            cut_short > 0,
            runs_cut_short=cut_short,
            rounds=sum(len(run.rounds) for run in cell),
            rounds_timed_out=timed_out_rounds(cell),
            updates_unfinished=sum(run.unfinished_updates for run in cell),
            **{
                name: int(sum(row[name] for run in cell for row in run.rounds))
                for name in _REPLY_COUNTS
            },
        )
        if self.until_target and cut_short:  # Nothing limits the true cost from above.
            return replace(point, low=math.nan, high=math.nan)
        return point.clipped(self.axis)

    def floor(self, cell: Cell) -> float:
        floors = [row[self.floor_column or ""] for run in cell for row in run.rounds]
        known = [floor for floor in floors if not math.isnan(floor)]
        return fmean(known) if known else math.nan

    def text(self, point: Point) -> str:
        if math.isnan(point.y):
            return "unknown"
        if self.until_target and point.cut_short:
            if point.notes["runs_cut_short"] == point.notes["runs"]:
                return NOT_REACHED
            return f"> {self.show(point.y)} ({reached(point)} reached)"
        clipped = point.low == 0 or (self.axis.percent and point.high == 1)
        if clipped and point.low < point.high:
            return f"{self.show(point.y)} ({self.show(point.low)} to {self.show(point.high)})"
        spread = f" ± {self.show(point.high - point.y)}" if point.high > point.y else ""
        return f"{self.show(point.y)}{spread}"


def reached(point: Point) -> str:
    """How many runs behind a cost to the target got there, such as '1 of 3'."""
    runs = point.notes["runs"]
    return f"{runs - point.notes['runs_cut_short']:,} of {runs:,}"


def _a_round(column: str) -> Callable[[StoredRun], float]:
    return lambda run: fmean(row[column] for row in run.rounds)


def _megabytes(count: float) -> str:
    return wording.size(count * 1e6)


def _delivered(run: StoredRun) -> float:
    updates = run.summary["updates"]
    ended = updates["expected"] - run.unfinished_updates
    return updates["delivered"] / ended if ended else math.nan


ROUND_TIME = Measure(
    "round-time",
    "Round time",
    Axis("Round time (s)", from_zero=True),
    captions.ROUND_TIME,
    _a_round("seconds"),
    wording.duration,
    floor_column="floor_seconds",
)
GNB_PACKETS = Measure(
    "gnb-packets",
    "Packets from the server",
    Axis("Packets a round, server", from_zero=True),
    "All that the server offered to the link.",
    _a_round("gnb_packets"),
    wording.number,
    floor_column="floor_gnb_packets",
)
UE_PACKETS = replace(
    GNB_PACKETS,
    name="ue-packets",
    title="Packets from the clients",
    axis=Axis("Packets a round, all clients", from_zero=True),
    caption="All that the clients together offered to the link.",
    of_run=_a_round("ue_packets"),
    floor_column="floor_ue_packets",
)
AIR_BYTES = Measure(
    "bytes",
    "Bytes a round",
    Axis("Sent a round, both ways (MB)", from_zero=True),
    "IP packets with their headers, with lost ones, and without those that overflowed a queue.",
    lambda run: fmean(map(air_bytes, run.rounds)) / 1e6,
    _megabytes,
)
ENERGY = Measure(
    "energy",
    "Energy a round",
    Axis("Energy a round (J)", from_zero=True),
    "Of all clients together.",
    _a_round("energy_joules"),
    wording.energy,
)
DELIVERED = Measure(
    "delivered",
    "Updates delivered",
    Axis("Updates delivered", percent=True, from_zero=True),
    "The share of the training replies that the server got in time, without those that were"
    " still under way at the end.",
    _delivered,
    lambda share: f"{share:.0%}",
    cut_short=lambda _: False,
)


def final_metric(metric: str, runs: Cell) -> Measure:
    """The last round's value. A mean over only some of the clients is marked."""
    replies = captions.replies_behind(metric)

    def last(run: StoredRun) -> float:
        return run.rounds[-1].get(metric, math.nan)

    def incomplete(run: StoredRun) -> bool:
        row = run.rounds[-1]
        return bool(replies) and row[f"{replies}_delivered"] < row[f"{replies}_expected"]

    source = "the mean over the clients that replied" if replies else "as the server evaluated it"
    return Measure(
        "metric",
        f"Final {labels.metric(metric)}",
        captions.metric_axis(metric, [last(run) for run in runs]),
        f"The last round's {metric}, {source}. A cell in which a run gave no number is left out.",
        last,
        lambda value: wording.metric_value(metric, value),
        incomplete,
        "not all clients replied",
        "A hollow point lacks some clients' replies; the figure's CSV counts them.",
    )


def to_target(target: Target, with_energy: bool) -> list[Measure]:
    """A run that never got there counts with all that it spent, as a lower bound."""

    def missed(run: StoredRun) -> bool:
        return not spent_until(run.rounds, target)

    def seconds(run: StoredRun) -> float:
        spent = spent_until(run.rounds, target)
        return spent.seconds if spent else run.summary["seconds"]

    def megabytes(run: StoredRun) -> float:
        spent = spent_until(run.rounds, target)
        return spent.air_bytes / 1e6 if spent else AIR_BYTES.of_run(run) * len(run.rounds)

    def joules(run: StoredRun) -> float:
        spent = spent_until(run.rounds, target)
        return (spent.energy_joules or 0.0) if spent else run.summary["energy_joules"]

    costs = [
        ("time-to-target", "Time to target", "Time to target (s)", seconds, wording.duration),
        ("bytes-to-target", "Bytes to target", "Sent to target (MB)", megabytes, _megabytes),
    ]
    if with_energy:
        label = "Energy to target (J)"
        costs.append(("energy-to-target", "Energy to target", label, joules, wording.energy))
    caption = f"Until the first round with {captions.goal(target)}."
    return [
        Measure(
            name,
            title,
            Axis(label, from_zero=True),
            caption,
            of_run,
            show,
            missed,
            "lower bound: a run missed the target",
            "A hollow point is a lower bound: it includes runs that never got there, counted to"
            " their end.",
            until_target=True,
        )
        for name, title, label, of_run, show in costs
    ]
