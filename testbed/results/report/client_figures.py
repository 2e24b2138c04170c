"""How a run's clients differed: in time, energy and taking part."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from testbed.results.charts import (
    Axis,
    Chart,
    Point,
    Series,
    cdf_series,
    share_axis,
    spans_decades,
)
from testbed.results.report.curves import transport_of
from testbed.results.report.page import Figure
from testbed.results.stored import ARRIVED, StoredRun

_LEAST_CLIENTS = 8
"""With fewer, the timeline shows each."""


def distributions(run: StoredRun) -> Iterator[Figure]:
    if run.scenario["clients"] >= _LEAST_CLIENTS:
        yield from _times(run)
        yield from _energy(run)
    yield from participation({"": [run]})


def participation(cells: Mapping[str, Sequence[StoredRun]], suffix: str = "") -> Iterator[Figure]:
    """A Lorenz curve, unless every client delivered as often as every other."""
    counts = {
        label: [run.details.get("participation", {}).get("delivered", ()) for run in cell]
        for label, cell in cells.items()
    }
    if all(len(set(each)) < 2 for repeats in counts.values() for each in repeats):
        return
    series = [
        Series(label, _lorenz(repeats), transport_of(cells[label]), "curve")
        for label, repeats in counts.items()
    ]
    series.append(Series("even", [Point(0, 0), Point(1, 1)], kind="floor"))
    x, y = share_axis("Clients, least active first"), share_axis("Their share of the updates")
    caption = (
        "The further a curve sags below the diagonal, the more of the"
        " delivered updates came from a few clients."
    )
    yield Figure("Participation", Chart(f"participation{suffix}", x, y, series), caption)


def _lorenz(repeats: Iterable[Sequence[int]], steps: int = 100) -> list[Point]:
    xs = np.linspace(0, 1, steps + 1)
    totals = [np.cumsum([0, *sorted(counts)]) for counts in repeats if any(counts)]
    curves = [np.interp(xs, np.linspace(0, 1, len(each)), each / each[-1]) for each in totals]
    return list(map(Point, xs.tolist(), np.mean(curves, axis=0).tolist())) if curves else []


def _times(run: StoredRun) -> Iterator[Figure]:
    requests, replies = (
        {
            (row["message"], row["client"]): row
            for row in run.transfers
            if (row["kind"], row["direction"]) == ("train", direction)
        }
        for direction in ("downlink", "uplink")
    )
    downloads, uploads = (
        {key: row for key, row in rows.items() if row["outcome"] in ARRIVED}
        for rows in (requests, replies)
    )
    computed = [replies[key]["start"] - downloads[key]["end"] for key in downloads.keys() & replies]
    steps = {
        "download": ([row["end"] - row["start"] for row in downloads.values()], len(requests)),
        "compute": (computed, len(downloads)),
        "upload": ([row["end"] - row["start"] for row in uploads.values()], len(replies)),
    }
    series = [
        cdf_series(label, seconds, begun, None, "cut short")
        for label, (seconds, begun) in steps.items()
        if begun
    ]
    if series:
        x = Axis("Time (s)", spans_decades(p.x for each in series for p in each.points))
        chart = Chart("client-times", x, share_axis("Share that took no longer"), series)
        yield Figure(
            "Times of the clients", chart, "All training requests. Compute includes the codec."
        )


def _energy(run: StoredRun) -> Iterator[Figure]:
    series = []
    for label, column in (("computing", "compute_joules"), ("radio", "radio_joules")):
        joules: dict[float, float] = defaultdict(float)
        for row in run.clients:
            if row.get(column, 0) > 0:
                joules[row["client"]] += row[column]
        series += [cdf_series(label, joules.values(), len(joules), None)] if joules else []
    if series:
        x = Axis("Energy (J)", spans_decades(p.x for each in series for p in each.points))
        chart = Chart("client-energy", x, share_axis("Clients that spent no more"), series)
        yield Figure("Energy of the clients", chart, "Over the whole run, of those that spent any.")
