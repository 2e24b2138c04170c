"""Charts whose axes are places: the map of a cell, and the topology."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colorbar import Colorbar

from testbed.results.charts import Chart, Point

_GREY = "#9a9a9a"


def draw_map(axes: Axes, chart: Chart, bar: Axes) -> Colorbar:
    points: dict[str, list[Sequence[Point]]] = defaultdict(list)
    for series in chart.series:
        points[series.kind].append(series.points)
    tracks = [[(point.x, point.y) for point in track] for track in points["track"]]
    axes.add_collection(LineCollection(tracks, colors=_GREY, linewidths=0.6, zorder=1))
    dots = [dot for each in points["dots"] for dot in each]
    area = min(36, max(5, 4000 / max(len(dots), 1)))
    blank = [dot for dot in dots if not math.isfinite(dot.shade)]
    xs, ys = [dot.x for dot in blank], [dot.y for dot in blank]
    axes.scatter(xs, ys, area, "white", edgecolors=_GREY, linewidths=0.5)
    known = [dot for dot in dots if math.isfinite(dot.shade)]
    xs, ys, shades = ([getattr(dot, part) for dot in known] for part in ("x", "y", "shade"))
    # Dark is bad on both maps.
    is_share = chart.shade and chart.shade.percent
    look: dict[str, Any] = (
        {"cmap": "viridis_r", "vmin": 0, "vmax": 1} if is_share else {"cmap": "viridis"}
    )
    shaded = axes.scatter(xs, ys, area, shades, linewidths=0, zorder=2, **look)
    for site in (site for each in points["sites"] for site in each):
        axes.plot(site.x, site.y, "^", color="#b3261e", markersize=8, markeredgecolor="white")
    axes.set_aspect("equal", adjustable="datalim")
    return Colorbar(bar, shaded)


def draw_tree(axes: Axes, chart: Chart, shortened: Callable[[str, int], str]) -> int:
    """Returns its number of rows."""
    nodes: dict[tuple[float, float], str] = {}
    for branch in chart.series:
        axes.plot([p.x for p in branch.points], [p.y for p in branch.points], color=_GREY)
        nodes |= {(point.x, point.y): point.notes["label"] for point in branch.points}
    box = {"boxstyle": "round", "facecolor": "white", "edgecolor": "#332288"}
    for (x, y), label in nodes.items():
        text = "\n".join(shortened(line, 20) for line in label.rsplit("\n", 1))
        axes.text(x, y, text, ha="center", va="center", bbox=box)
    rows = len(chart.series)
    axes.set(xlim=(-0.3, 2.4), ylim=(rows - 0.5, -0.5))
    axes.set_axis_off()
    return rows
