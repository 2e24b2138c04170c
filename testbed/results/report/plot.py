"""One of a report's figures, changed to suit a paper."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from testbed.core.errors import InputError, suggest
from testbed.results.charts import Chart, Series
from testbed.results.report.page import Page

Lines = Sequence[str] | Mapping[str, str]

# Inches, as in IEEE's two-column journals.
_WIDTHS = {"column": 3.5, "page": 7.16}
_LEAST_WIDTH, _MOST_WIDTH = 2, 40


def choose_chart(page: Page, name: str | None) -> Chart:
    """A sweep's names end in numbers, which may be left out where only one figure fits."""
    charts = {f.chart.name: f.chart for section in page.sections for f in section.figures}
    if not charts:
        raise InputError("These results have no figures, since no run completed a round.")
    if name is None or name in charts:
        return charts[name or next(iter(charts))]
    fitting = [each for each in charts if each.rstrip("-0123456789") == name]
    if len(fitting) == 1:
        return charts[fitting[0]]
    known = ", ".join(_told_apart(page, fitting) or charts)
    raise InputError(f"figure: there is no '{name}'. Choose from: {known}.")


def _told_apart(page: Page, names: Sequence[str]) -> list[str]:
    """Each name with its setting, and with its lines where the setting does not tell."""
    found = [
        (figure.chart, section.setting)
        for section in page.sections
        for figure in section.figures
        if figure.chart.name in names
    ]
    settings = Counter(setting for _, setting in found)
    described = []
    for chart, setting in found:
        words = [setting] if setting else []
        if not setting or settings[setting] > 1:
            first, *others = _lines_of(chart)
            words.append(f"lines '{first}' to '{others[-1]}'" if others else f"line '{first}'")
        described.append(f"{chart.name} ({', '.join(words)})")
    return described


def _lines_of(chart: Chart) -> dict[str, Series]:
    return {each.label: each for each in chart.series if each.kind != "floor"}


def restyled(
    chart: Chart,
    lines: Lines | None,
    xlabel: str | None,
    ylabel: str | None,
    width: str | float | None,
) -> Chart:
    x, y = chart.x, chart.y
    if x is None:  # The values run to the right.
        ylabel = xlabel if ylabel is None else ylabel
    elif xlabel is not None:
        x = replace(x, label=xlabel)
    if ylabel is not None:
        y = replace(y, label=ylabel)
    series = chart.series if lines is None else _chosen(chart, lines)
    return replace(chart, x=x, y=y, series=series, width=_inches(width or chart.width))


def _chosen(chart: Chart, lines: Lines) -> list[Series]:
    """In the order asked, each followed by its floor."""
    known = _lines_of(chart)
    wanted = [lines] if isinstance(lines, str) else lines
    if not wanted:
        raise InputError(f"lines: name at least one of: {', '.join(known)}.")
    chosen = []
    for asked in wanted:
        label = _label_for(str(asked), known)
        shown = lines[asked] if isinstance(lines, Mapping) else label
        chosen.append(replace(known[label], label=shown))
        chosen += [each for each in chart.series if label in each.floor_of and each not in chosen]
    return chosen


def _label_for(asked: str, known: Collection[str]) -> str:
    """A bare value, such as 'round-robin', stands for the one label that has it."""
    if asked in known:
        return asked
    value = re.compile(rf"(^| ){re.escape(asked)}($|, | \()")
    fitting = [label for label in known if value.search(label)]
    if not fitting:
        raise InputError(f"lines: the figure has no '{asked}'. {suggest(asked, known)}")
    if fitting[1:]:
        choices = ", ".join(f"'{label}'" for label in fitting)
        raise InputError(f"lines: '{asked}' fits several lines. Choose from: {choices}.")
    return fitting[0]


def _inches(width: str | float) -> float:
    inches = _WIDTHS.get(width, 0) if isinstance(width, str) else width
    if not _LEAST_WIDTH <= inches <= _MOST_WIDTH:
        raise InputError(
            f"width: write 'column', 'page', or inches from {_LEAST_WIDTH} to {_MOST_WIDTH},"
            f" not {width!r}."
        )
    return inches
