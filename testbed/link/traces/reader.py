"""The three kinds of trace file: Mahimahi's, throughput logs, and CSV drive tests."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from testbed.core.errors import suggest
from testbed.core.units import parse_rate, parse_seconds
from testbed.link.traces.recording import Recording
from testbed.link.traces.table import MISSING, BadLine, Column, Numbers, Table

MAX_FILE_BYTES = 32 * 10**6
_MAHIMAHI_PACKET_BYTES = 1500
_USUAL_UNIT = "Mbit"
_ONLY_WHOLE_NUMBERS = re.compile(r"(?:\d+\n)++")
_LONGEST_LIKELY_STEP = 100  # Rows further apart than this many "seconds" are probably in ms.
_FIRST_EPOCH_IN_MS = 1e11
_RATE_UNIT = re.compile(r"(?<![a-z])[kmg]?(?:bit/?s?|bps|b/s|bytes?/s)(?![a-z])", re.IGNORECASE)
# A title such as "Walk of 30 min in the US" names no unit.
_TIME_UNIT = re.compile(
    r"(?<![a-z\d])(?<!\d )(?!(?<= )(?-i:US))"
    r"(?:ms|us|s|sec|min|(?:milli)?seconds|minutes)(?![a-z])",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Layout:
    """What the scenario says about the file's columns."""

    column: str | None = None
    time: str | None = None
    unit: str | None = None
    time_unit: str | None = None


def read_trace(file: Path, layout: Layout) -> Recording:
    """Raises ValueError, with the file, the line and the cause."""
    try:
        return _read_version(file, file.stat().st_mtime_ns, layout)
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}.") from None
    except ValueError as error:
        raise ValueError(f"{file}{',' if isinstance(error, BadLine) else ':'} {error}") from None


@cache
def _read_version(file: Path, modified: int, layout: Layout) -> Recording:
    if file.stat().st_size > MAX_FILE_BYTES:
        raise ValueError("it is larger than 32 MB. Cut out the part that the run will play.")
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError("it is not UTF-8 text. Unpack it, or save it as CSV in UTF-8.")
    if layout == Layout() and _ONLY_WHOLE_NUMBERS.fullmatch(text):  # Five times as fast as a table.
        moments = text.split()
        return _from_mahimahi(Column(range(1, len(moments) + 1), moments, decimal_commas=False))
    return _from_table(Table.of(text), layout)


def _from_table(table: Table, layout: Layout) -> Recording:
    if not table.rows:
        raise ValueError("it is empty. Give a Mahimahi trace, or times and rates.")
    first = _row_after_header(table, layout.column) if layout.column else table.first_row_of_data()
    rows = [
        number
        for number in range(len(table.rows) if first is None else first, len(table.rows))
        if not table.rows[number][0].startswith("#")
    ]
    if not rows:
        raise ValueError("it has no rows of numbers. Give a Mahimahi trace, or times and rates.")
    header = table.rows[first - 1] if first else []
    if layout.column:
        places = [_place(header, layout.time) if layout.time else 0, _place(header, layout.column)]
        _refuse_long_rows(table, rows, max(len(header), len(table.rows[rows[0]])))
        return _from_rates(table, rows, places, [header[place] for place in places], layout)

    places = [place for place, field in enumerate(table.rows[rows[0]]) if field]
    if len(places) > 2 or layout.time:
        hint = f" Its columns are {', '.join(header)[:400]}." if header else " Add a header row."
        raise ValueError(f"say which column holds the rate, with `column` and `unit`.{hint}")
    with_rates = sum(any(table.rows[row][places[0] + 1 :]) for row in rows)
    if len(places) == 1 and not layout.unit and 2 * with_rates < len(rows):
        _refuse_long_rows(table, rows, places[0] + 1)
        return _from_mahimahi(table.column(rows, places[0]))
    places = [*places, places[0] + 1][:2]
    _refuse_long_rows(table, rows, places[1] + 1)
    if table.delimiter == " " or len(header) <= places[1]:  # Words may not line up with columns.
        names = [" ".join(header)] * 2
    else:
        names = [header[place] for place in places]
        if "time" in names[1].lower() and "time" not in names[0].lower():
            places, names = places[::-1], names[::-1]
    _refuse_stray_units(table, rows[0], names, layout)
    return _from_rates(table, rows, places, names, layout)


def _refuse_stray_units(table: Table, first: int, names: list[str], layout: Layout) -> None:
    """Only the row above the numbers is the header, so a unit further up would go unheeded."""
    has_time_unit = layout.time_unit or _unit_in(names[0], _TIME_UNIT)
    has_unit = layout.unit or _unit_in(names[1], _RATE_UNIT)
    for line, row in zip(table.lines[:first], table.rows, strict=False):
        time_unit, unit = (_unit_in(" ".join(row), units) for units in (_TIME_UNIT, _RATE_UNIT))
        if not has_unit and unit and parse_rate(f"1 {unit}") != parse_rate(f"1 {_USUAL_UNIT}"):
            raise BadLine(line, f"it names {unit}, outside the rates' header. Add `unit`.")
        if not has_time_unit and time_unit and parse_seconds(f"1 {time_unit}") < 1:
            raise BadLine(
                line, f"it names {time_unit}, outside the times' header. Add `time_unit`."
            )


def _row_after_header(table: Table, column: str) -> int:
    for number, row in enumerate(table.rows[:100]):
        if _plain(column) in map(_plain, row):
            return number + 1
    first = table.first_row_of_data()
    hint = suggest(column, table.rows[first - 1]) if first else "It has no header row."
    raise ValueError(f"it has no column '{column}'. {hint}")


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name.lstrip("# ")).casefold()


def _place(header: list[str], name: str) -> int:
    places = [place for place, field in enumerate(header) if _plain(field) == _plain(name)]
    if not places:
        raise ValueError(f"it has no column '{name}'. {suggest(name, header)}")
    if len(places) > 1:
        raise ValueError(f"{len(places)} columns are called '{name}'. Rename all but one.")
    return places[0]


def _refuse_long_rows(table: Table, rows: list[int], width: int) -> None:
    for number in rows:
        if len(table.rows[number]) > width and any(table.rows[number][width:]):
            cause = f"it has {len(table.rows[number])} fields, where the first row has {width}."
            raise BadLine(table.lines[number], cause)


def _from_mahimahi(column: Column) -> Recording:
    """Each line is a millisecond in which one packet may go. The last one ends the loop."""
    moments = column.numbers()
    hint = "A file of one column must list milliseconds, as Mahimahi's do; rates need their times."
    if (fractions := np.flatnonzero(moments % 1)).size:
        raise column.fault(fractions[0], f"is not a whole number. {hint}")
    _refuse_going_back(column, moments, hint)
    loop = moments[-1]
    if not loop:
        raise column.fault(-1, "ends the trace, which so lasts no time.")
    starts, packets = np.unique(moments % loop, return_counts=True)
    after = np.cumsum(packets) * float(_MAHIMAHI_PACKET_BYTES)
    before = after - packets * _MAHIMAHI_PACKET_BYTES
    return Recording(
        seconds=np.r_[0, np.column_stack((starts, starts + 1)).ravel(), loop] / 1000,
        carried=np.r_[0, np.column_stack((before, after)).ravel(), after[-1]],
        format="Mahimahi",
        units="ms",
        rate_window=1,
    )


def _from_rates(
    table: Table, rows: list[int], places: list[int], names: list[str], layout: Layout
) -> Recording:
    """A rate holds until the next row's time, and the last one for a usual step."""
    unit = layout.unit or _unit_in(names[1], _RATE_UNIT) or (None if layout.column else _USUAL_UNIT)
    if not unit:
        raise ValueError(f"say what '{layout.column}' is measured in, such as `unit: kbit`.")
    written = table.column(rows, places[1]).texts
    known = [row for row, text in zip(rows, written, strict=True) if text.lower() not in MISSING]
    if not known:
        raise ValueError("none of its rows has a rate.")
    rates = table.column(known, places[1]).numbers() * parse_rate(f"1 {unit}") / 8
    time_unit = layout.time_unit or _unit_in(names[0], _TIME_UNIT)
    seconds = _seconds(table.column(known, places[0]), time_unit)

    starts, group = np.unique(seconds, return_inverse=True)
    rates = np.bincount(group, rates) / np.bincount(group)
    if not rates.any():
        raise ValueError("its rate is 0 throughout. For an outage, write loss: 100%.")
    ends = np.r_[starts[1:], starts[-1] + (np.median(np.diff(starts)) if len(starts) > 1 else 1)]
    return Recording(np.r_[0, ends], np.r_[0, np.cumsum(rates * (ends - starts))], "table", unit)


def _unit_in(name: str, units: re.Pattern[str]) -> str | None:
    """As in 'time_ms' or 'rate (kbit/s)'."""
    found = units.search(_RATE_UNIT.sub("", name) if units is _TIME_UNIT else name)
    return found[0].rstrip("/").replace("BPS", "bps").replace("B/S", "B/s") if found else None


def _seconds(column: Column, unit: str | None) -> Numbers:
    if column.holds_dates():
        seconds = column.dates()
    else:
        numbers = column.numbers()
        steps = np.diff(np.unique(numbers))
        far_apart = steps.size and np.median(steps) >= _LONGEST_LIKELY_STEP
        if not unit and (far_apart or numbers[0] > _FIRST_EPOCH_IN_MS):
            raise column.fault(-1, "may not be in seconds. Add `time_unit: ms` or `time_unit: s`.")
        seconds = (numbers - numbers[0]) * parse_seconds(f"1 {unit or 's'}")
    _refuse_going_back(column, seconds, "Sort the rows by time, and keep to one recording.")
    return seconds


def _refuse_going_back(column: Column, times: Numbers, mend: str) -> None:
    if (steps := np.flatnonzero(np.diff(times) < 0)).size:
        earlier = column.texts[steps[0]]
        raise column.fault(steps[0] + 1, f"comes after {earlier!r}: time runs backwards. {mend}")
