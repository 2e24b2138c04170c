"""A metric against rounds, time and bytes, for one run or for cells of repeats."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from operator import itemgetter
from statistics import fmean

from testbed.results import wording
from testbed.results.charts import Axis, Chart, Point, Series, mean_point, spans_decades
from testbed.results.files import Row
from testbed.results.report import captions
from testbed.results.report.page import Figure
from testbed.results.stored import StoredRun
from testbed.results.target import air_bytes

_SQUEEZED = 8
"""On a linear axis, a curve that is this many times shorter than another cannot be read."""

_Spending = Callable[[Sequence[Row]], Iterable[float]]
"""What a run had spent by the end of each of its rounds."""


def transport_of(runs: Sequence[StoredRun]) -> str | None:
    transports = {run.transport for run in runs}
    return transports.pop() if len(transports) == 1 else None


def sends_packets(runs: Sequence[StoredRun]) -> bool:
    return any(run.transport != "ideal" for run in runs)


def counts_energy(runs: Sequence[StoredRun]) -> bool:
    return all(run.summary.get("energy_joules") is not None for run in runs)


def learning_curves(
    cells: Mapping[str, Sequence[StoredRun]], metric: str, suffix: str = ""
) -> Iterator[Figure]:
    runs = [run for cell in cells.values() for run in cell]
    costs: dict[str, tuple[str, _Spending]] = {
        "rounds": ("Round", lambda rows: (row["round"] for row in rows)),
        "time": _total(runs, "Time", itemgetter("seconds"), wording.time_unit),
        "bytes": _total(runs, "Bytes sent, both ways", air_bytes, wording.size_unit),
        "uplink bytes": _total(runs, "Bytes sent on the uplink", _uplink_bytes, wording.size_unit),
    }
    if counts_energy(runs):
        spent = itemgetter("energy_joules")
        costs["energy"] = _total(runs, "Energy of all clients", spent, wording.energy_unit)
    for name, (label, cost) in costs.items():
        curves = {label: _curve(cell, metric, cost) for label, cell in cells.items()}
        # One cell may well spend a hundredth of what another does.
        log = spans_decades((points[-1].x for points in curves.values() if points), _SQUEEZED)
        series = [
            Series(each, [p for p in points if p.x or not log], transport_of(cells[each]))
            for each, points in curves.items()
        ]
        x = Axis(label, log=log, whole=name == "rounds")
        y = captions.metric_axis(metric, [point.y for each in series for point in each.points])
        series = [replace(s, points=[point.clipped(y) for point in s.points]) for s in series]
        stem = f"metric-by-{name.replace(' ', '-')}{suffix}"
        chart = Chart(stem, x, y, series, "not all clients replied")
        yield Figure(f"{y.label} against {name}", chart, _caption(runs, metric, len(cells)))


def _total(
    runs: Sequence[StoredRun],
    label: str,
    of_round: Callable[[Row], float],
    unit_for: Callable[[float], tuple[float, str]],
) -> tuple[str, _Spending]:
    """A running total, in the unit that suits the largest."""
    scale, unit = unit_for(max(sum(map(of_round, run.rounds)) for run in runs))
    return f"{label} ({unit})", lambda rows: accumulate(of_round(row) / scale for row in rows)


def _uplink_bytes(row: Row) -> float:
    return air_bytes(row, ends=("ue",))


def _curve(cell: Sequence[StoredRun], metric: str, cost: _Spending) -> list[Point]:
    """A point a round, at the mean of what the runs had spent by then."""
    by_round: dict[float, list[tuple[float, Row]]] = defaultdict(list)
    for run in cell:
        by_round[-1].append((0, run.details["initial_metrics"]))
        for spent, row in zip(cost(run.rounds), run.rounds, strict=True):
            by_round[row["round"]].append((spent, row))
    points = []
    for repeats in by_round.values():
        spent_by_each, rows = zip(*repeats, strict=True)
        came, asked = _replies(rows, metric)
        values = [math.nan if row.get(metric) is None else row[metric] for row in rows]
        notes = {"replies": came} if asked else {}
        points.append(mean_point(fmean(spent_by_each), values, came < asked, **notes))
    return [point for point in points if not math.isnan(point.y)]


def _replies(rows: Sequence[Row], metric: str) -> tuple[int, int]:
    """How many replies a mean over clients rests on, and how many were asked for."""
    kind = captions.replies_behind(metric)
    came, asked = (
        int(sum(row.get(f"{kind}_{part}", 0) for row in rows)) for part in ("delivered", "expected")
    )
    return came, asked


def _caption(runs: Sequence[StoredRun], metric: str, cells: int) -> str:
    came, asked = _replies([row for run in runs for row in run.rounds], metric)
    caption = f"As the server reported it, in the column {metric}."
    if asked:
        caption = f"Means of {metric} over the clients that replied: {came:,} of {asked:,} in all."
    if any(math.isinf(row.get(metric, 0)) for run in runs for row in run.rounds):
        caption += " Infinite values are not drawn; the CSV holds them."
    return caption + (" Means over the repeats, with 95% intervals." if runs[cells:] else "")
