"""Charts to SVG and PDF files, each with its CSV.

Margins are computed here, because Matplotlib's layout engines draw a figure twice.
"""

import io
import math
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from testbed.results.charts import Axis, Chart, Point, Series
from testbed.results.drawing_maps import draw_map, draw_tree
from testbed.results.files import replace_file, write_csv
from testbed.results.styles import FLOOR_COLOUR, SPAN_COLOURS, LineStyle, styles_for

Legend = list[tuple[Artist, str]]

# Inches.
_LEFT, _RIGHT, _BOTTOM, _TOP, _PLOT_HEIGHT = 0.72, 0.22, 0.48, 0.1, 2.1
_LEGEND_ROW, _LEGEND_HANDLE, _CHARACTER, _ROW = 0.18, 0.55, 0.072, 0.24
_NODE_ROW, _BAR_MARGIN = 0.5, 0.9
_MAX_MARKERS = 25
_SETTINGS: dict[Any, Any] = {
    "font.size": 9,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "text.usetex": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "savefig.bbox": None,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_drawing = threading.RLock()  # Matplotlib's settings are global.


@contextmanager
def _styled(name: str) -> Iterator[None]:
    settings: dict[Any, Any] = _SETTINGS | {"svg.hashsalt": name}
    with _drawing, matplotlib.rc_context(settings), warnings.catch_warnings():
        # An SVG holds text, which the viewer's own fonts will show.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class _StyledFigure(Figure):
    """Matplotlib reads some settings only on saving, such as the PDF fonts that journals take."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with _styled(str(self.get_label())):
            super().savefig(*arguments, **options)


def draw(chart: Chart) -> Figure:
    with _styled(chart.name):
        return _draw(chart)


def save(chart: Chart, folder: Path, pdf: bool = False) -> str:
    """Writes NAME.svg, NAME.csv and, if asked, NAME.pdf. Returns the <svg> element."""
    folder.mkdir(parents=True, exist_ok=True)
    write_csv(folder / f"{chart.name}.csv", chart.rows(), ["series"])
    svg = io.StringIO()
    figure = draw(chart)
    figure.savefig(svg, format="svg", metadata=_NO_METADATA)
    if pdf:
        figure.savefig(folder / f"{chart.name}.pdf")
    element = "<svg" + svg.getvalue().partition("<svg")[2]
    replace_file(folder / f"{chart.name}.svg", element.encode())
    return element


def _draw(chart: Chart) -> Figure:
    figure = _StyledFigure()
    figure.set_label(chart.name)
    axes = figure.add_axes((0, 0, 1, 1))
    left, right, height, legend, bar = _LEFT, _RIGHT, _PLOT_HEIGHT, Legend(), None
    if any(series.kind == "branch" for series in chart.series):
        left, height = _RIGHT, _NODE_ROW * draw_tree(axes, chart, _shortened)
    elif chart.x and chart.shade:
        right, bar = _BAR_MARGIN, figure.add_axes((0, 0, 1, 1))
        height = chart.width - left - right
        draw_map(axes, chart, bar)
        _set_axis(axes, "x", chart.x)
        _set_axis(axes, "y", chart.y)
        _set_axis(bar, "y", replace(chart.shade, from_zero=False))
    elif chart.x is None:
        legend = _draw_rows(axes, chart.series)
        longest = max(len(label.get_text()) for label in axes.get_yticklabels())
        left, height = 0.2 + _CHARACTER * longest, _ROW * (len(axes.get_yticks()) + 1)
        _set_axis(axes, "x", chart.y)
    else:
        spans = any(series.kind == "spans" for series in chart.series)
        legend = (_draw_spans if spans else _draw_lines)(axes, chart.series)
        _set_axis(axes, "x", chart.x)
        _set_axis(axes, "y", chart.y)
        if spans:
            axes.invert_yaxis()
    if any(point.cut_short for series in chart.series for point in series.points):
        hollow = Line2D([], [], linestyle="", marker="o", **_hollow("#444444"))
        legend.append((hollow, chart.cut_short_label))
    whole = _BOTTOM + height + _TOP + _add_legend(figure, legend, chart.width)
    figure.set_size_inches(chart.width, whole)
    plot_width = chart.width - left - right
    axes.set_position(
        (left / chart.width, _BOTTOM / whole, plot_width / chart.width, height / whole)
    )
    if bar:
        bar.set_position(
            (1 - (right - 0.1) / chart.width, _BOTTOM / whole, 0.12 / chart.width, height / whole)
        )
    return figure


def _draw_lines(axes: Axes, all_series: Sequence[Series]) -> Legend:
    legend: Legend = []
    measured = [series for series in all_series if series.kind != "floor"]
    for series, style in zip(measured, styles_for(measured), strict=True):
        points = series.points
        (line,) = axes.plot(
            [point.x for point in points],
            [math.nan if point.cut_short else point.y for point in points],
            color=style.colour,
            marker=style.marker,
            dashes=style.dashes,
            markevery=_marked(series),
            drawstyle="steps-post" if series.kind == "steps" else "default",
        )
        _draw_extras(axes, points, style)
        legend.append((line, series.label))
    floors = [series for series in all_series if series.kind == "floor"]
    for series in floors:
        xs, ys = [point.x for point in series.points], [point.y for point in series.points]
        marker = "_" if len(xs) == 1 else ""
        (line,) = axes.plot(xs, ys, ":", color=FLOOR_COLOUR, linewidth=1.1, marker=marker, ms=14)
    return [*legend, (line, floors[0].label.partition(" of ")[0])] if floors else legend


def _marked(series: Series) -> slice:
    count = len(series.points)
    if series.kind in ("steps", "curve"):
        return slice(count // 2, None, max(1, count // 2 - 1 + count % 2))
    return slice(None, None, max(1, math.ceil(count / _MAX_MARKERS)))


def _draw_extras(axes: Axes, points: Sequence[Point], style: LineStyle) -> None:
    """Intervals, and the points that were cut short."""
    bounded = [point for point in points if not math.isnan(point.low)]
    xs, lows, highs = ([getattr(p, part) for p in bounded] for part in ("x", "low", "high"))
    if len(bounded) > _MAX_MARKERS:
        axes.fill_between(xs, lows, highs, color=style.colour, alpha=0.2, linewidth=0)
    elif bounded:
        axes.vlines(xs, lows, highs, color=style.colour, linewidth=1)
    if short := [point for point in points if point.cut_short]:
        xs, ys = [point.x for point in short], [point.y for point in short]
        axes.plot(xs, ys, linestyle="", marker=style.marker, **_hollow(style.colour))


def _draw_rows(axes: Axes, all_series: Sequence[Series]) -> Legend:
    """A floor belongs to the row before it."""
    measured = [series for series in all_series if series.kind != "floor"]
    styles = styles_for(measured)
    legend: Legend = []
    row = -1
    for series in all_series:
        row += series.kind != "floor"
        style = styles[row]
        for point in series.points:
            if series.kind == "floor":
                (mark,) = axes.plot(point.y, row, "|", color=FLOOR_COLOUR, markersize=10)
                legend = [(mark, "floor")]
                continue
            axes.plot([point.low, point.high], [row, row], color=style.colour)
            look = _hollow(style.colour) if point.cut_short else {"color": style.colour}
            axes.plot(point.y, row, marker=style.marker, **look)
    axes.set_yticks(range(len(measured)), [_shortened(series.label, 26) for series in measured])
    axes.set_ylim(len(measured) - 0.4, -0.6)
    return legend


def _draw_spans(axes: Axes, all_series: Sequence[Series]) -> Legend:
    """Each series has its own strip of a row, so that position tells them apart too."""
    legend: Legend = []
    strip = 0.8 / len(all_series)
    for place, (series, colour) in enumerate(zip(all_series, SPAN_COLOURS, strict=False)):
        top = place * strip - 0.4
        boxes = [
            [(x, span.y + top + down) for x, down in _corners(span, strip)]
            for span in series.points
        ]
        fills = ["white" if span.cut_short else colour for span in series.points]
        axes.add_collection(
            PolyCollection(boxes, facecolors=fills, edgecolors=colour, linewidths=0.6)
        )
        legend.append((Patch(color=colour), series.label))
    axes.grid(False, axis="y")
    axes.autoscale_view()
    return legend


def _corners(span: Point, height: float) -> list[tuple[float, float]]:
    return [(span.x, 0), (span.high, 0), (span.high, height), (span.x, height)]


def _hollow(colour: str) -> dict[str, Any]:
    return {"markerfacecolor": "white", "markeredgecolor": colour, "markersize": 6}


def _set_axis(axes: Axes, which: str, spec: Axis) -> None:
    axis = axes.xaxis if which == "x" else axes.yaxis
    label = f"{spec.label} (%)" if spec.percent and "%" not in spec.label else spec.label
    settings: dict[str, Any] = {f"{which}label": _shortened(label, 48 if which == "x" else 34)}
    if spec.log and axis.get_minpos() < math.inf:
        settings[f"{which}scale"] = "log"
    axes.set(**settings)
    axis.set_minor_locator(ticker.NullLocator())
    low, high = sorted(axis.get_view_interval())
    log = axis.get_scale() == "log"
    if log and high > 5 * low:
        steps = (1,) if high > 1000 * low else (1, 3) if high > 50 * low else (1, 2, 5)
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=7))
    else:
        whole = {"integer": spec.whole, "min_n_ticks": 1 if spec.whole else 2}
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10], **whole))
        if spec.from_zero and not log:
            top = max(axis.get_data_interval()[1], 0) or 1
            axes.set(**{f"{which}lim": (0, 1.06 * (1 if spec.percent else top))})
    if spec.ticks:
        axis.set_major_locator(ticker.FixedLocator(spec.ticks))
    axis.set_major_formatter(lambda value, _: _tick_text(value, spec.percent))


def _tick_text(value: float, percent: bool) -> str:
    if percent:
        return f"{round(value * 100, 6) + 0:g}"
    for scale, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= scale:
            return f"{value / scale:.5g}{suffix}"
    return f"{round(value, 12) + 0:.5g}"


def _add_legend(figure: Figure, legend: Legend, width: float) -> float:
    """Above the plot, where it hides nothing. Returns its height."""
    legend = [(handle, _shortened(label, 50)) for handle, label in legend if label]
    if not legend:
        return 0
    handles, labels = zip(*legend, strict=True)
    column = _LEGEND_HANDLE + _CHARACTER * max(map(len, labels))
    rows = math.ceil(len(labels) / max(1, int(width / column)))
    figure.legend(
        handles,
        labels,
        loc="upper center",
        ncols=math.ceil(len(labels) / rows),
        frameon=False,
        borderaxespad=0,
        labelspacing=0.4,
        columnspacing=1,
        handlelength=2.4,
        handletextpad=0.5,
    )
    return rows * _LEGEND_ROW + 0.06


def _shortened(text: str, length: int) -> str:
    text = "".join(character if character.isprintable() else " " for character in text)
    half = length // 2
    return text if len(text) <= length else f"{text[: half - 1]}…{text[-half:]}"
