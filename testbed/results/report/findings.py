"""What a sweep found, in a few sentences."""

import math
from collections.abc import Iterator, Mapping

from testbed.results import wording
from testbed.results.report import labels
from testbed.results.report.grid import Grid, Panel
from testbed.results.report.measures import ROUND_TIME, Cell, Measure, reached, timed_out_rounds
from testbed.scenario.direction import Direction


def findings(
    grid: Grid, cost: Measure, metric: Measure | None, direction: Direction | None
) -> Iterator[str]:
    """Of the first panel: lines are compared at the last x, and a lone line with itself."""
    panel = grid.panels[0]
    if len(panel.lines) > 1:
        x = max(x for line in panel.lines.values() for x in line)
        cells = {label: line[x] for label, line in panel.lines.items() if x in line}
        where = _where(panel, grid.x_labels.get(x))
    else:
        ((label, line),) = panel.lines.items()
        cells = {grid.x_labels.get(x, label): cell for x, cell in line.items()}
        where = _where(panel, None)
    yield _sentence(where, _ranking(cells, cost, lower_wins=True))
    if cost.until_target and (misses := _misses(cells, cost)):
        yield _sentence(where, f"not all runs reached the target, so these are unranked: {misses}")
    if timeouts := _timeouts(cells):
        yield _sentence(where, timeouts)
    if metric:
        yield _sentence(where, _ranking(cells, metric, lower_wins=direction == "minimize"))


def _where(panel: Panel, x_label: str | None) -> str:
    return ", ".join(filter(None, (panel.label, x_label)))


def _sentence(where: str, text: str) -> str:
    return f"At {where}, {text}." if where else f"{labels.capitalised(text)}."


def _ranking(cells: Mapping[str, Cell], measure: Measure, lower_wins: bool) -> str:
    what = measure.title[0].lower() + measure.title[1:]
    means = {label: measure.mean(0, cell) for label, cell in cells.items()}
    whole = {label: p for label, p in means.items() if not (p.cut_short or math.isnan(p.y))}
    ranked = sorted(whole, key=lambda label: whole[label].y, reverse=not lower_wins)
    if not ranked:
        cause = "all had time-outs" if measure is ROUND_TIME else "none has it for all its runs"
        return f"no cell gives a {what}: {cause}"
    best, worst = ranked[0], ranked[-1]
    text = f"{what} is {measure.text(whole[best])} with {best}"
    if len(ranked) == 1:
        return text
    if whole[best].y == whole[worst].y:
        return f"{what} is {measure.text(whole[best])} in each of {len(ranked)} cells"
    text += f", against {measure.text(whole[worst])} with {worst}"
    if whole[best].low <= whole[worst].high and whole[worst].low <= whole[best].high:
        return f"{text}, but their 95% intervals overlap"
    return text


def _misses(cells: Mapping[str, Cell], cost: Measure) -> str:
    means = {label: cost.mean(0, cell) for label, cell in cells.items()}
    return _listed(
        [f"{reached(mean)} did with {label}" for label, mean in means.items() if mean.cut_short]
    )


def _timeouts(cells: Mapping[str, Cell]) -> str:
    return _listed(
        [
            f"{count:,} of {wording.counted(sum(len(run.rounds) for run in cell), 'round')}"
            f" timed out with {label}"
            for label, cell in cells.items()
            if (count := timed_out_rounds(cell))
        ]
    )


def _listed(items: list[str], most: int = 4) -> str:
    return "; ".join(items[:most]) + (f"; and {len(items) - most} more" if items[most:] else "")
