"""A table of rates or bytes, with times, with durations, or with a row at every step."""

import re
from dataclasses import dataclass, replace

import numpy as np

from testbed.core.units import format_seconds
from testbed.link.traces import dates, units
from testbed.link.traces.columns import Log, find_columns
from testbed.link.traces.layout import TraceLayout
from testbed.link.traces.mahimahi import from_mahimahi
from testbed.link.traces.recording import Recording
from testbed.link.traces.table import MISSING, BadLine, Column, Numbers, TraceTable

_USUAL_UNIT = "Mbit/s"
# A log of seconds and Mbit/s stays within these. Beyond them, its units must be stated.
_USUAL_STEPS = (0.0009, 100)
_USUAL_RATES = (0.001, 10_000)
_FIRST_EPOCH, _FIRST_EPOCH_IN_MS = 1e8, 1e11
_SPREADSHEET_DAYS = (30_000, 80_000)  # 1982 to 2119
_FIGURE = re.compile(r"\d ?[A-Za-z]+")  # The title "On a 500 kbps plan" gives the rates no unit.
_ASK_FOR_UNIT = "`unit`, such as `unit: kbit` or `unit: Mbit`, or `unit: B` for bytes in each row"


@dataclass(frozen=True)
class _Times:
    seconds: Numbers
    """Each row's time, or with a step or durations, its length."""
    words: str
    starts_at_zero: bool = False
    usual: bool = False


class _Open(ValueError):
    """The times need a key that the scenario lacks."""


def from_table(table: TraceTable, layout: TraceLayout) -> Recording:
    if not table.rows:
        raise ValueError("it is empty. Give a Mahimahi trace, or times and rates.")
    log = find_columns(table, layout)
    if (place := log.rate) is None:
        layout.refuse_keys("a Mahimahi trace", but="time_unit" * (layout.time_unit == "ms"))
        return from_mahimahi(log.column(*log.time))
    if log.time and not log.holds_durations:
        log = replace(log, rows=[log.rows[n] for n in _known(log.column(place))])
    cells = log.column(place)
    known = _known(cells)
    values, in_rows = _values(cells.only(known), log.column(place + 1).only(known))
    unit = layout.unit or units.rate_unit_in(_FIGURE.sub("", log.name(place)))
    try:
        times = _times(log, layout)
    except _Open as error:
        also = "" if unit or in_rows else f" Give also the rates' {_ASK_FOR_UNIT}."
        raise ValueError(f"{error}{also}") from None
    if not (unit or in_rows):
        _refuse_unusual(log, place, values, times, layout)
    used = list(dict.fromkeys(in_rows or [unit or _USUAL_UNIT]))
    values = values * [units.bytes_in(each) for each in in_rows or used]
    are_rates = units.is_rate(used[0])
    if layout.step or log.holds_durations:
        seconds, amounts = _back_to_back(times.seconds, known, values, are_rates)
    else:
        seconds, amounts = _intervals(times, values, are_rates, layout.covers)
    shown = " and ".join(units.rate_unit_in(each) or each for each in used)
    words = f"{'rates' if are_rates else 'amounts'} in {shown} from column {place + 1}"
    return Recording.of(seconds, amounts, "throughput log", f"{words}, {times.words}")


def _known(cells: Column) -> list[int]:
    known = [n for n, text in enumerate(cells.texts) if text.lower() not in MISSING]
    if not known:
        raise ValueError("none of its rows has a rate.")
    return known


def _values(cells: Column, beside: Column) -> tuple[Numbers, list[str]]:
    """The numbers, and each one's unit if the rows name it, in the same cell or in the next."""
    if not any(map(units.rate_unit_in, (cells.texts[0], beside.texts[0]))):
        return cells.numbers(), []
    numbers, names = [], []
    for index, (text, after) in enumerate(zip(cells.texts, beside.texts, strict=True)):
        own = units.RATE_UNIT.search(text)
        if not units.is_rate(name := text[own.start() :] if own else after):
            raise cells.fault(index, "has no unit of rate, where the first row has one.")
        numbers.append(text.removesuffix(name).strip())
        names.append(units.rate_unit_in(name) or name)
    return replace(cells, texts=numbers).numbers(), names


def _refuse_unusual(
    log: Log, place: int, rates: Numbers, times: _Times, layout: TraceLayout
) -> None:
    """Mbit/s is assumed of a log of two columns with plain seconds, and of nothing else."""
    for line, text in log.titles:
        if (unit := units.rate_unit_in(text)) not in (None, _USUAL_UNIT):
            raise BadLine(line, f"it names {unit}, outside the rates' header. Add `unit`.")
    typical = np.median(rates[rates > 0]) if rates.any() else 1
    likely = _USUAL_RATES[0] <= typical < _USUAL_RATES[1]
    two_columns = len(log.table.filled_places(log.rows)) == 2 and not layout.column
    if not (times.usual and likely and two_columns) or units.names_a_size(log.name(place)):
        raise ValueError(f"it does not say what its rates are measured in. Give {_ASK_FOR_UNIT}.")


def _times(log: Log, layout: TraceLayout) -> _Times:
    if layout.step:
        log.table.refuse_totals(log.rows)
        lengths = np.full(len(log.rows), layout.step)
        return _Times(lengths, f"a row every {format_seconds(layout.step)}")
    if not log.time:
        raise _Open("its rows have no times. Give `step`, such as `step: 1s`, or name a `time`.")
    column, where = log.column(*log.time), f"from column {log.time[0] + 1}"
    unit = layout.time_unit or units.time_unit_in(log.name(log.time[0]))
    if log.holds_durations:
        if not unit:
            raise _Open("say what its durations are measured in, such as `time_unit: ms`.")
        log.table.refuse_totals(log.rows)
        return _Times(column.numbers() * units.SECONDS_IN[unit], f"durations in {unit} {where}")
    covered = f"each row covering the time {layout.covers or 'before'} it"
    if dates.is_date(column.texts[0]):
        times = _Times(dates.seconds_of(column), f"clock times {where}, {covered}")
    else:
        numbers = column.numbers()
        step = _usual_step(numbers)
        unit = unit or _evident_time_unit(log, column, numbers[0], step)
        usual = unit == "s" and _USUAL_STEPS[0] <= step < _USUAL_STEPS[1]
        # A log that begins one step after 0 has measured that first step too.
        from_zero = 0 < numbers[0] <= 1.5 * step and layout.covers != "after"
        seconds = (numbers - (0 if from_zero else numbers[0])) * units.SECONDS_IN[unit]
        times = _Times(
            seconds.round(3) if unit == "days" else seconds,
            f"times in {unit} {where}, {covered}",
            starts_at_zero=from_zero,
            usual=usual and numbers[0] < _FIRST_EPOCH,
        )
    column.refuse_going_back(times.seconds, "Sort the rows by time, and keep to one recording.")
    if len(log.rows) > 1 and times.seconds[0] == times.seconds[-1]:
        raise _Open("all its rows have the same time. Give `time`, `duration` or `step`.")
    return times


def _usual_step(times: Numbers) -> float:
    steps = np.diff(np.unique(times))
    return float(np.median(steps)) if steps.size else 1.0


def _evident_time_unit(log: Log, column: Column, first: float, step: float) -> str:
    for line, text in log.titles:
        if (unit := units.time_unit_in(text)) and units.SECONDS_IN[unit] < 1:
            raise BadLine(line, f"it names {unit}, outside the times' header. Add `time_unit`.")
    may_be_days = _SPREADSHEET_DAYS[0] < first < _SPREADSHEET_DAYS[1] and step < 0.05
    if may_be_days and step < _USUAL_STEPS[0]:
        return "days"
    if may_be_days or step < _USUAL_STEPS[0]:
        fix = "Add `time_unit: days` for a spreadsheet's dates, or `time_unit: s`."
    elif step >= _USUAL_STEPS[1] or first > _FIRST_EPOCH_IN_MS:
        fix = "Add `time_unit: ms`, `time_unit: us` or `time_unit: s`."
    else:
        return "s"
    raise _Open(column.fault(-1, f"may not be in seconds. {fix}"))


def _back_to_back(
    lengths: Numbers, known: list[int], values: Numbers, are_rates: bool
) -> tuple[Numbers, Numbers]:
    """The length and the bytes of each row. One without a value has the rate of the next."""
    if not are_rates and len(known) == len(lengths):
        return lengths, values
    if not are_rates:
        values = np.divide(values, lengths[known], np.zeros_like(values), where=lengths[known] > 0)
    following = np.searchsorted(known, np.arange(len(lengths))).clip(max=len(known) - 1)
    return lengths, values[following] * lengths


def _intervals(
    times: _Times, values: Numbers, are_rates: bool, covers: str | None
) -> tuple[Numbers, Numbers]:
    """The length and the bytes of each. Rows of one time are one interval."""
    marks, group = np.unique(times.seconds, return_inverse=True)
    values = np.bincount(group, values) / (np.bincount(group) if are_rates else 1)
    if times.starts_at_zero:
        lengths = np.diff(marks, prepend=0)
    elif covers == "after" or len(marks) == 1:
        lengths = np.r_[np.diff(marks), _usual_step(marks)]
    else:  # As in Pensieve's simulator, the first row only starts the clock.
        lengths, values = np.diff(marks), values[1:]
    return lengths, values * lengths if are_rates else values
