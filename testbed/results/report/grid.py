"""How a sweep's runs are laid out: one key along x, a few lines, and a panel for the rest."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

from testbed.core.units import parse_rate, parse_seconds, parse_size, split_quantity
from testbed.results import wording
from testbed.results.charts import Axis, spans_decades
from testbed.results.report import labels
from testbed.results.stored import StoredRun
from testbed.results.styles import MAX_SERIES

T = TypeVar("T")

_MAX_ROWS = 24
_MAX_TICKS = 9
_LEAST_TICK_GAP = 0.1
"""As a share of the axis."""
_UNITS: dict[str, Callable[[Any], float]] = {
    "ms": lambda value: parse_seconds(value) * 1e3,
    "Mbit/s": lambda value: parse_rate(value) / 1e6,
    "MB": lambda value: parse_size(value) / 1e6,
}

Line = dict[float, list[StoredRun]]
"""The repeats at each x, in order of x. Without a key along x, the only x is 0."""


@dataclass(frozen=True)
class Panel:
    label: str
    lines: dict[str, Line]


@dataclass(frozen=True)
class Grid:
    key: str | None
    """The key along x. None if no key's values are numbers."""
    axis: Axis | None
    x_labels: dict[float, str]
    panels: list[Panel]


def lay_out(runs: Sequence[StoredRun]) -> Grid:
    values: dict[str, dict[Any, None]] = defaultdict(dict)
    for run in runs:
        for key, value in run.values.items():
            values[key][value] = None
    varied = [key for key in values if len(values[key]) > 1]
    scales = {
        key: scale
        for key in sorted(varied, key=lambda key: (key != "link.loss", -len(values[key])))
        if key != "seed"
        and all(key in run.values for run in runs)
        and (scale := _scale(list(values[key])))
    }
    x_key = next(iter(scales), None)
    unit, position = scales[x_key] if x_key else ("", {})
    # Seeds are repeats, however they were asked for.
    others = [key for key in varied if key not in (x_key, "seed")]
    others.sort(key=lambda key: (key != "transport", key in scales))
    in_legend = _legend_keys(runs, others) if x_key else others

    panels: dict[str, dict[str, Line]] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for run in runs:
        panel = label_of(run, [key for key in others if key not in in_legend])
        line = _line_label(run, in_legend)
        panels[panel][line][position[run.values[x_key]] if x_key else 0].append(run)
    return Grid(
        key=x_key,
        axis=_axis(x_key, unit, sorted(position.values())) if x_key else None,
        x_labels={x: _phrase(x_key or "", value) for value, x in position.items()},
        panels=[
            panel
            for label, lines in panels.items()
            for panel in _split(label, lines, MAX_SERIES if x_key else _MAX_ROWS)
        ],
    )


def label_of(run: StoredRun, keys: Sequence[str]) -> str:
    return ", ".join(_phrase(key, run.values[key]) for key in keys if key in run.values)


def in_even_parts(items: Sequence[T], most: int) -> list[Sequence[T]]:
    """So that no figure is left with a line or two."""
    parts = math.ceil(len(items) / most)
    ends = [len(items) * part // parts for part in range(1, parts + 1)]
    return [items[start:end] for start, end in pairwise([0, *ends])]


def _phrase(key: str, value: Any) -> str:
    text = _shown(key, value)
    return text if key == "transport" else f"{labels.key(key)} {text}"


def _line_label(run: StoredRun, keys: Sequence[str]) -> str:
    return run.labelled(", ".join(filter(None, (run.case, label_of(run, keys)))) or run.transport)


def _legend_keys(runs: Sequence[StoredRun], keys: list[str]) -> list[str]:
    """As many of the keys as a legend has room for; without cases, at least the first."""
    fewest = 0 if any(run.case for run in runs) else 1
    for count in range(len(keys), fewest, -1):
        if len({_line_label(run, keys[:count]) for run in runs}) <= MAX_SERIES:
            return keys[:count]
    return keys[:fewest]


def _split(label: str, lines: dict[str, Line], most: int) -> list[Panel]:
    ordered = [(name, dict(sorted(line.items()))) for name, line in lines.items()]
    if len(ordered) <= most:
        return [Panel(label, dict(ordered))]
    return [
        Panel(f"{label}, part {part}".lstrip(", "), dict(some))
        for part, some in enumerate(in_even_parts(ordered, most), start=1)
    ]


def _scale(values: list[Any]) -> tuple[str, dict[Any, float]] | None:
    """The unit and each value's place on an axis, if the values are quantities of one kind."""
    try:
        quantities = [split_quantity(value, "", signed=True) for value in values]
    except ValueError:
        return None
    units = {unit for number, unit in quantities if number}
    if len(units) == 1:
        return units.pop(), {v: float(n) for v, (n, _) in zip(values, quantities, strict=True)}
    for unit, parse in _UNITS.items():
        try:
            return unit, {value: parse(value) for value in values}
        except ValueError:
            continue
    return None


def _axis(key: str, unit: str, xs: list[float]) -> Axis:
    unit = f"{unit}/s" if unit.lower().endswith("bit") else unit
    log = spans_decades(xs) and xs[len(xs) // 2] < xs[-1] / 3
    label = labels.capitalised(labels.key(key))
    return Axis(
        f"{label} ({unit})" if unit and not _is_share(key) else label,
        log=log,
        percent=_is_share(key),
        whole=all(x.is_integer() for x in xs) and not _is_share(key),
        ticks=xs if _have_room(xs, log) else (),
    )


def _have_room(xs: list[float], log: bool) -> bool:
    """Whether a tick at each value leaves their labels apart."""
    places = [math.log(x) for x in xs] if log else xs
    least = _LEAST_TICK_GAP * (places[-1] - places[0])
    return len(xs) <= _MAX_TICKS and all(b - a >= least for a, b in pairwise(places))


def _is_share(key: str) -> bool:
    return not key.startswith("config.") and key.rpartition(".")[2] in ("loss", "share")


def _shown(key: str, value: Any) -> str:
    if _is_share(key) and isinstance(value, int | float):
        return wording.percent(value)
    return "none" if value is None else str(value)
