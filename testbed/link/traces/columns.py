"""Finds a table's rows of data, and the columns that hold its rates and times."""

import re
from dataclasses import dataclass

from testbed.core.errors import suggest
from testbed.link.traces import dates, units
from testbed.link.traces.layout import TraceLayout
from testbed.link.traces.table import BadLine, Column, TraceTable, is_comment

_NAMES_A_TIME = re.compile(r"time|date|epoch|elapsed|duration|^(?:ts?|ms|s|sec(?:ond)?s?)\b")
_NAMES_A_ROW = re.compile(r"(?:index|idx|id|no\.?|nr\.?|row|seq\w*|sample|unnamed: 0)?")
_NAMES_A_RATE = re.compile(r"rate|throughput|bandwidth|capacity|speed")
_AFTER_A_CLOCK = re.compile(r"[A-Z]{1,5}|[ap]m|[-+]\d\d:?\d\d|[A-Z][a-z]+/[\w/]+")
_ASK_FOR_COLUMN = "say which column holds the rate, with `column` and `unit`."


@dataclass(frozen=True)
class Log:
    table: TraceTable
    rows: list[int]
    titles: list[tuple[int, str]]
    """The number and the text of each line above the data."""
    names: list[str]
    """Of the columns, with their units where a row below the header gives them."""
    rate: int | None
    """None for a file of times alone, which is Mahimahi's."""
    time: list[int]
    """Several where the date and the clock stand apart, and none for rows without times."""
    holds_durations: bool = False

    def name(self, place: int) -> str:
        return self.names[place] if place < len(self.names) else ""

    def column(self, *places: int) -> Column:
        return self.table.column(self.rows, *places)


def find_columns(table: TraceTable, layout: TraceLayout) -> Log:
    named = [key for key in (layout.column, layout.time, layout.duration) if isinstance(key, str)]
    top = _header_with(table, named[0]) if named else None
    first = table.first_row_of_data(0 if top is None else top + 1)
    rows = [n for n in range(first, len(table.rows)) if not is_comment(table.rows[n])]
    if not rows:
        raise ValueError("it has no rows of numbers. Give a Mahimahi trace, or times and rates.")
    above = table.rows[max(first - 1, 0) if top is None else top : first]
    header, sample = above[0] if above else [], table.rows[rows[0]]
    if table.delimiter == " " and header[:1] == ["#"]:
        above[0] = header = header[1:]
    aligned = len(header) == len(sample) if table.delimiter == " " else len(header) > 1
    if top is not None and table.delimiter == " " and not aligned:
        cause = "its names do not line up with the columns. Give `column` as a number, from 1."
        raise BadLine(table.lines[top], cause)
    width = max(len(sample), len(header) if aligned else 0)
    names = [" ".join(" ".join(row[n : n + 1]) for row in above) for n in range(width)]
    _refuse_ragged_rows(table, rows, width)

    def place(key: str | int | None) -> int | None:
        return None if key is None else _place(header, width, key)

    rate, time = place(layout.column), place(layout.time or layout.duration)
    filled = table.filled_places(rows)
    if time is None and not layout.step:
        time = _time_place(names if aligned else [], filled, rate)
    times = [] if time is None else _with_clock(sample, time, table.delimiter)
    if rate is None:
        rest = [n for n in filled if n not in times]
        if layout.step and rest[1:] and aligned:
            rest = [n for n in rest if not _NAMES_A_TIME.search(_plain(names[n]))] or rest
        if rest[1:]:
            hint = _choices(header if aligned else [], sample)
            if layout.step and table.delimiter == "," and width == 2:
                hint += " If its commas are decimal commas, replace them with points."
            raise ValueError(f"{_ASK_FOR_COLUMN} {hint}")
        rate = rest[0] if rest else None
    if not aligned:  # Its words are all that there is to go by.
        names = [" ".join(header)] * width
    if rate is None and time is not None and _holds_rates(table, rows[0], time, names, layout):
        rate, times = time, []
    if rate in times:
        raise ValueError(f"column {times[0] + 1} cannot hold both the rates and the times.")
    names_a_second = aligned and width > 1 and all(header[:2])
    if rate is None and (not times or names_a_second):
        raise ValueError("none of its rows has a rate.")
    by_name = bool(aligned and times and not layout.time) and "duration" in _plain(names[times[0]])
    titles = [(table.lines[n], " ".join(table.rows[n])) for n in range(first)]
    return Log(table, rows, titles, names, rate, times, bool(layout.duration or by_name))


def _holds_rates(
    table: TraceTable, row: int, place: int, names: list[str], layout: TraceLayout
) -> bool:
    """Of a lone column."""
    name = _plain(names[place])
    in_row = units.rate_unit_in(" ".join(table.rows[row][place:]))
    in_header = len(name.split()) <= 3 and (units.rate_unit_in(name) or _NAMES_A_RATE.search(name))
    return bool(layout.unit or in_row or in_header)


def _time_place(names: list[str], filled: list[int], rate: int | None) -> int | None:
    """The first column, unless the header shows that it is another."""
    others = [place for place in filled if place != rate]
    timed = [place for place in others if names and _NAMES_A_TIME.search(_plain(names[place]))]
    if timed[1:] and timed[0] != others[0]:
        listed = ", ".join(names[place] for place in timed)
        raise ValueError(f"say which column holds the time, with `time`: {listed:.400}.")
    if timed:
        return timed[0]
    if not others or others[0] != filled[0]:
        return None
    counts_rows = names and filled[1:] and _NAMES_A_ROW.fullmatch(_plain(names[others[0]]))
    return None if counts_rows else others[0]


def _with_clock(row: list[str], place: int, delimiter: str) -> list[int]:
    places = [place]
    for after, field in enumerate(row[place + 1 :], start=place + 1):
        so_far = " ".join(row[place:after])
        if dates.has_clock(so_far) and (":" in so_far or ":" not in field):
            belongs = delimiter == " " and bool(_AFTER_A_CLOCK.fullmatch(field))
        else:
            belongs = dates.is_date(so_far) and dates.has_clock(field)
        if not belongs:
            break
        places.append(after)
    return places


def _choices(header: list[str], sample: list[str]) -> str:
    if header:
        return f"Its columns are {', '.join(header):.400}."
    return (
        f"Columns count from 1, and its first row is {', '.join(sample):.200}. For a column of"
        " bytes, give `unit: B`, and the column of their `duration` with its `time_unit`."
    )


def _header_with(table: TraceTable, name: str) -> int:
    first = table.first_row_of_data(0)
    above = range(min(first, len(table.rows) - 1), -1, -1)
    for number in (*above, *range(first, min(100, len(table.rows)))):
        if _plain(name) in map(_plain, table.rows[number]):
            return number
    hint = suggest(name, table.rows[first - 1]) if first else "It has no header: give a number."
    raise ValueError(f"it has no column '{name}'. {hint}")


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name.strip("# ")).casefold()


def _place(header: list[str], width: int, key: str | int) -> int:
    if isinstance(key, int):
        if key > width:
            raise ValueError(f"it has no column {key}: they count from 1 to {width}.")
        return key - 1
    places = [place for place, field in enumerate(header) if _plain(field) == _plain(key)]
    if not places:
        raise ValueError(f"it has no column '{key}'. {suggest(key, header)}")
    if len(places) > 1:
        raise ValueError(f"{len(places)} columns are called '{key}'. Give the number of one.")
    return places[0]


def _refuse_ragged_rows(table: TraceTable, rows: list[int], width: int) -> None:
    """Between spaces, an empty cell would move all that follow it."""
    for number in rows:
        row = table.rows[number]
        if any(row[width:]) or (table.delimiter == " " and 1 < len(row) < width):
            cause = f"it has {len(row)} fields, where the first row has {width}."
            raise BadLine(table.lines[number], cause)
