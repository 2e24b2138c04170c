"""Reads tracks from a table, or from the floating car data (FCD) that SUMO writes."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from xml.parsers import expat

import numpy as np

from testbed.link.traces.layout import MAX_FILE_BYTES, TOO_LARGE
from testbed.link.traces.table import BadLine, Column, Numbers, TraceTable, is_comment
from testbed.link.traces.units import SECONDS_IN, time_unit_in

Waypoints = Numbers
"""Rows of time, x and y, in seconds and metres."""

_HEADERS = {
    "time": re.compile(r"(?:timestep_)?(?:t|time|timestamp|seconds|s)(?:[\W_].*)?"),
    "x": re.compile(r"(?:(?:vehicle|pos|position)[\W_]?)?x(?:[\W_].*)?"),
    "y": re.compile(r"(?:(?:vehicle|pos|position)[\W_]?)?y(?:[\W_].*)?"),
    "id": re.compile(r"(?:(?:vehicle|client)[\W_]?)?id|client|vehicle"),
}
_LENGTH_UNIT = re.compile(r"[xy][\W_]+([a-z]+)\W*$")
_METRES_IN = {"km": 1000, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "m": 1, "metres": 1, "meters": 1}
_LATEST_SECONDS = 1e11  # Milliseconds since 1970 are above this, and seconds below.
_NO_HEADER = (
    "no row names the columns time, x and y. Add such a header, with seconds and metres; "
    "latitude and longitude have to be projected first."
)


def read_tracks(file: Path) -> dict[str, Waypoints]:
    """By id, in order of appearance. Raises ValueError, with the file, the line and the cause."""
    try:
        return _read_version(file, file.stat().st_mtime_ns)
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}.") from None
    except ValueError as error:
        raise ValueError(f"{file}{',' if isinstance(error, BadLine) else ':'} {error}") from None


@cache
def _read_version(file: Path, modified: int) -> dict[str, Waypoints]:
    if file.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(TOO_LARGE)
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError("it is not UTF-8 text. Unpack it, or save it as CSV in UTF-8.")
    ids, columns, scales = (_from_fcd if text.lstrip().startswith("<") else _from_table)(text)
    if not ids:
        raise ValueError("it holds no position.")
    points = np.column_stack([column.numbers(signed=True) for column in columns]) * scales
    if (late := np.flatnonzero(points[:, 0] > _LATEST_SECONDS)).size:
        raise columns[0].fault(late[0], "cannot be in seconds. Write its unit, as in time (ms).")
    points[:, 0] -= points[:, 0].min()
    rows = defaultdict(list)
    for row, name in enumerate(ids):
        rows[name].append(row)
    return {name: _in_order(points[own], columns[0].only(own)) for name, own in rows.items()}


def _in_order(points: Waypoints, times: Column) -> Waypoints:
    times.refuse_going_back(points[:, 0], "Sort the rows by time, or give each track an id.")
    steps = np.diff(points, axis=0, prepend=np.full((1, 3), -math.inf))
    if (jumps := np.flatnonzero((steps[:, 0] == 0) & steps.any(axis=1))).size:
        raise times.fault(jumps[0], "has two positions. Remove one, or give each track an id.")
    return points[steps[:, 0] > 0]


def _from_table(text: str) -> tuple[list[str], list[Column], list[float]]:
    table = TraceTable.of(text)
    headers = ((n, _places(row)) for n, row in enumerate(table.rows))
    header, places = next(((n, p) for n, p in headers if {"time", "x", "y"} <= set(p)), (0, {}))
    if not places:
        raise ValueError(_NO_HEADER)
    names = table.rows[header]
    rows = list(_rows_of_data(table, header, places))
    if rows:
        table.refuse_totals(rows)
    ids = table.column(rows, places["id"]).texts if "id" in places else [""] * len(rows)
    scales = [SECONDS_IN[time_unit_in(names[places["time"]]) or "s"]]
    for axis in "xy":
        unit = _LENGTH_UNIT.search(name := names[places[axis]].lower())
        if unit and unit[1] not in (*_METRES_IN, "pos", "position"):
            raise BadLine(table.lines[header], f"{name!r} is in an unknown unit. Use metres.")
        scales.append(_METRES_IN.get(unit[1], 1) if unit else 1)
    return ids, [table.column(rows, places[key]) for key in ("time", "x", "y")], scales


def _places(row: list[str]) -> dict[str, int]:
    """The first column for each header."""
    names = [(place, name.lstrip("# ").lower()) for place, name in enumerate(row)][::-1]
    return {key: n for key, form in _HEADERS.items() for n, name in names if form.fullmatch(name)}


def _rows_of_data(table: TraceTable, header: int, places: dict[str, int]) -> Iterator[int]:
    names = table.rows[header]
    for number, row in enumerate(table.rows[header + 1 :], header + 1):
        if any(row[len(names) :]) and not is_comment(row):
            cause = "it has more fields than the header. Write numbers with a point for decimals."
            raise BadLine(table.lines[number], cause)
        # SUMO's table has a row with only the time for a step without vehicles.
        is_empty_step = names[places["time"]].startswith("timestep") and sum(map(bool, row)) == 1
        if row != names and not is_comment(row) and not is_empty_step:
            yield number


def _from_fcd(text: str) -> tuple[list[str], list[Column], list[float]]:
    if re.search(r'<fcd-output\.geo value="true"', text):
        raise ValueError("it holds degrees. Run SUMO without --fcd-output.geo.")
    parser, step = expat.ParserCreate(), {"time": ""}
    lines: list[int] = []
    fields: dict[str, list[str]] = {key: [] for key in ("id", "time", "x", "y")}

    def read(tag: str, attributes: dict[str, str]) -> None:
        if tag == "timestep":
            step["time"] = attributes.get("time", "")
        elif tag in ("vehicle", "person", "container") and step["time"]:
            lines.append(parser.CurrentLineNumber)
            for key, texts in fields.items():
                texts.append(step.get(key) or attributes.get(key, ""))

    parser.StartElementHandler = read
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        cause = f"{expat.ErrorString(error.code)}. Give SUMO's whole --fcd-output file."
        raise BadLine(error.lineno, cause) from None
    ids = fields.pop("id")
    return ids, [Column(lines, texts, False) for texts in fields.values()], [1, 1, 1]
