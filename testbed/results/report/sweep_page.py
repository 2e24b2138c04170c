"""The report of a sweep, or of several folders compared."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from testbed.results import wording
from testbed.results.charts import Axis, Chart, Point, Series, cdf_series, share_axis, spans_decades
from testbed.results.report import captions, measures
from testbed.results.report.client_figures import participation
from testbed.results.report.curves import (
    counts_energy,
    learning_curves,
    sends_packets,
    transport_of,
)
from testbed.results.report.findings import findings
from testbed.results.report.grid import Grid, Line, Panel, in_even_parts, label_of, lay_out
from testbed.results.report.measures import Cell, Measure
from testbed.results.report.page import Figure, Page, Section, Table
from testbed.results.report.tables import trace_table
from testbed.results.stored import StoredRun
from testbed.results.styles import MAX_SERIES
from testbed.scenario.direction import direction_of
from testbed.scenario.study import Target

_MAX_PANELS = 6
_SAME_FLOOR = 0.03
_MARKS = {
    " to ": "An interval that was clipped, at 0 or at 100%, is given by its ends.",
    ">": "> A lower bound: runs that did not reach the target count to their end.",
    "*": "* Includes rounds that the time-out cut short, or a mean over only some clients.",
}


def compose(title: str, runs: Sequence[StoredRun], target: Target | None) -> Page:
    done = [run for run in runs if run.summary["status"] == "completed" and run.rounds]
    warnings = list(_warnings(runs, done))
    trouble = Section("Runs that need a look", tables=_trouble(runs))
    if not done:
        return Page(title, ["No run has completed a round."], warnings, [trouble])
    grid = lay_out(done)
    metric = captions.metric_worth_showing(done, target)
    final = measures.final_metric(metric, done) if metric else None
    aims = measures.to_target(target, counts_energy(done)) if target else []
    shown = [
        *aims,
        measures.ROUND_TIME,
        *([measures.GNB_PACKETS, measures.UE_PACKETS] if sends_packets(done) else []),
        measures.AIR_BYTES,
        *([measures.ENERGY] if counts_energy(done) else []),
        *([final] if final else []),
    ]
    trained = any(run.summary["updates"]["expected"] for run in done)
    if grid.panels[_MAX_PANELS:]:
        warnings.append(
            f"Figures are drawn for {_MAX_PANELS} of the grid's {len(grid.panels)} slices."
            " The table of means and sweep.csv cover all."
        )
    sections = []
    for number, panel in enumerate(grid.panels[:_MAX_PANELS], start=1):
        suffix = f"-{number}" if grid.panels[1:] else ""
        heading = f": {panel.label}" if panel.label else ""
        drawn = [*shown, measures.DELIVERED] if trained else shown
        means = [_means(grid, panel, measure, suffix) for measure in drawn]
        sections.append(Section(f"Means{heading}", means, setting=panel.label))
        for place, (label, cells) in enumerate(_close_ups(grid, panel), start=1):
            figures = list(_round_by_round(cells, metric, f"{suffix}-{place}"))
            where = ", ".join(filter(None, (panel.label, label)))
            sections.append(
                Section(f"Round by round{where and ': '}{where}", figures, setting=where)
            )
    sections += [
        Section("All cells", tables=[_table(grid, shown)]),
        trouble,
        Section("Traces", tables=trace_table(done)),
        Section("Settings", tables=[captions.provenance_table(done)]),
    ]
    aimed_at = target.direction if target and target.metric == metric else None
    found = list(findings(grid, shown[0], final, aimed_at or direction_of(metric or "")))
    if target:
        found.append(f"The target is {captions.goal(target)}.")
    found += captions.scoring(done)
    return Page(title, found, warnings, sections, captions.changed_settings(done))


def _warnings(runs: Sequence[StoredRun], done: Sequence[StoredRun]) -> Iterator[str]:
    total = wording.counted(len(runs), "run")
    if unfaithful := sum(not run.summary["fidelity"]["ok"] for run in done):
        yield f"{unfaithful:,} of {total} did not hold the link or the compute time that was asked."
    yield from captions.earlier_counting(done)
    if changed := _changed_inputs(done):
        yield f"The runs did not all have the same version of {', '.join(changed)}."
    statuses = Counter(run.summary["status"] for run in runs)
    for status, what in (("failed", "failed"), ("interrupted", "did not finish")):
        if statuses[status]:
            yield f"{statuses[status]:,} of {total} {what}, and the figures leave them out."


def _changed_inputs(runs: Sequence[StoredRun]) -> list[str]:
    """The apps, plugins and traces that were edited between one run and another."""
    hashes: dict[str, set[str]] = defaultdict(set)
    for run in runs:
        if inputs := run.summary["inputs"]:
            for name, digest in ({run.scenario["app"]: inputs["app"]} | inputs["files"]).items():
                hashes[name].add(digest)
    return [name for name, digests in hashes.items() if len(digests) > 1]


def _trouble(runs: Sequence[StoredRun]) -> list[Table]:
    rows = []
    for run in runs:
        summary = run.summary
        notes = [*summary.get("fidelity", {}).get("notes", ()), *summary.get("notices", ())]
        if text := " ".join(filter(None, (summary.get("error"), *notes))):
            cell = ", ".join(filter(None, (run.case, label_of(run, list(run.values)))))
            rows.append((cell, summary["status"], text, run.folder.name))
    return [Table(["Cell", "Status", "What happened", "Folder"], rows)] if rows else []


def _means(grid: Grid, panel: Panel, measure: Measure, suffix: str) -> Figure:
    series = []
    for label, line in panel.lines.items():
        transport = transport_of([run for cell in line.values() for run in cell])
        series.append(Series(label, [measure.mean(x, cell) for x, cell in line.items()], transport))
        if floor := _floor(measure, line):
            series.append(Series(f"floor of {label}", floor, kind="floor", floor_of=[label]))
    if grid.axis:
        series = [each for each in series if each.kind != "floor"] + _distinct_floors(series)
    wide = measure.axis.from_zero and spans_decades(p.y for each in series for p in each.points)
    y = replace(measure.axis, log=wide and not measure.axis.percent)
    chart = Chart(measure.name + suffix, grid.axis, y, series, measure.cut_short_label)
    repeats = {len(cell) for line in panel.lines.values() for cell in line.values()}
    method = f"Means of {wording.spans(repeats)} runs, with 95% intervals."
    if repeats == {1}:
        method = "One run a point, so there are no intervals."
    caption = [measure.caption, method]
    if any(point.cut_short for each in series for point in each.points):
        caption.append(measure.cut_short_caption)
    if any(each.kind == "floor" for each in series):
        caption.append(captions.FLOOR)
    return Figure(measure.title, chart, " ".join(caption))


def _floor(measure: Measure, line: Line) -> list[Point]:
    floors = {x: measure.floor(cell) for x, cell in line.items()} if measure.floor_column else {}
    return [Point(x, floor) for x, floor in floors.items() if not math.isnan(floor)]


def _distinct_floors(series: Sequence[Series]) -> list[Series]:
    """Lines that carry the same bytes over the same link share one floor."""
    kept: list[Series] = []
    floors = [each for each in series if each.kind == "floor"]
    for floor in sorted(floors, key=lambda each: -len(each.points)):
        for place, other in enumerate(kept):
            if _covers(other, floor):
                kept[place] = replace(other, floor_of=[*other.floor_of, *floor.floor_of])
                break
        else:
            kept.append(floor)
    return kept


def _covers(floor: Series, other: Series) -> bool:
    heights = {point.x: point.y for point in floor.points}
    return all(
        math.isclose(heights.get(point.x, math.nan), point.y, rel_tol=_SAME_FLOOR)
        for point in other.points
    )


def _close_ups(grid: Grid, panel: Panel) -> Iterator[tuple[str, dict[str, Cell]]]:
    """Sets of cells to compare: the lines at the ends and the middle of x, or a line's own xs."""
    xs = sorted({x for line in panel.lines.values() for x in line})
    if grid.axis and len(panel.lines) == 1:
        (line,) = panel.lines.values()
        yield "", {line[x][0].labelled(grid.x_labels[x]): line[x] for x in _spread(xs, MAX_SERIES)}
        return
    for x in _spread(xs, 1 if grid.panels[1:] else 3):
        cells = [(label, line[x]) for label, line in panel.lines.items() if x in line]
        for some in in_even_parts(cells, MAX_SERIES):
            yield grid.x_labels.get(x, ""), dict(some)


def _spread(xs: list[float], count: int) -> list[float]:
    if count == 1:
        return [xs[len(xs) // 2]]
    return sorted({xs[round(step * (len(xs) - 1) / (count - 1))] for step in range(count)})


def _round_by_round(cells: dict[str, Cell], metric: str | None, suffix: str) -> Iterator[Figure]:
    columns = [(measures.ROUND_TIME, "seconds")]
    if sends_packets([run for cell in cells.values() for run in cell]):
        columns += [(measures.GNB_PACKETS, "gnb_packets"), (measures.UE_PACKETS, "ue_packets")]
    for measure, column in columns:
        series = [_cdf(label, cell, column) for label, cell in cells.items()]
        x = Axis(measure.axis.label, spans_decades(p.x for each in series for p in each.points))
        y = share_axis("Share of rounds")
        caption = "All rounds of all repeats. A curve ends below 100% by the share that timed out."
        chart = Chart(f"{measure.name}-cdf{suffix}", x, y, series)
        yield Figure(f"{measure.title}: distribution", chart, caption)
    if metric:
        yield from learning_curves(cells, metric, suffix)
    yield from participation(cells, suffix)


def _cdf(label: str, cell: Cell, column: str) -> Series:
    rounds = [row for run in cell for row in run.rounds]
    finished = (row[column] for row in rounds if not row["timeouts"])
    return cdf_series(label, finished, len(rounds), transport_of(cell))


def _table(grid: Grid, shown: Sequence[Measure]) -> Table:
    rows = []
    for panel in grid.panels:
        for label, line in panel.lines.items():
            for x, cell in line.items():
                means = [measure.mean(x, cell) for measure in shown]
                counts = means[0].notes
                unfinished = counts["updates_unfinished"]
                rows.append(
                    [
                        ", ".join(filter(None, (panel.label, label, grid.x_labels.get(x)))),
                        len(cell),
                        f"{counts['rounds_timed_out']:,} of {counts['rounds']:,}",
                        f"{counts['updates_delivered']:,} of {counts['updates_expected']:,}"
                        + (f", {unfinished:,} unfinished" if unfinished else ""),
                        *map(_entry, shown, means),
                    ]
                )
    titles = [measure.title for measure in shown]
    entries = [str(entry) for row in rows for entry in row[-len(shown) :]]
    notes = [note for mark, note in _MARKS.items() if any(mark in entry for entry in entries)]
    return Table(
        ["Cell", "Runs", "Rounds timed out", "Updates delivered", *titles],
        rows,
        " ".join(["Means ± half the 95% interval.", *notes]),
    )


def _entry(measure: Measure, mean: Point) -> str:
    starred = mean.cut_short and not measure.until_target  # That one says so in words.
    return measure.text(mean) + (" *" if starred else "")
