"""A trace file as rows of fields, and its columns as numbers and times."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

MISSING = frozenset(("", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none"))
_STARTS_AS_NUMBER = re.compile(r"[-+]?[.,]?\d")
_SPACED_DECIMAL_COMMAS = re.compile(r"\d+(,\d+)? +[-\d]+(,\d+)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([,.]\d{3})+(?!\d)")
_DATES = ("%Y.%m.%d_", "%Y/%m/%d ", "%d/%m/%Y ", "%m/%d/%Y ", "%d.%m.%Y ", "%d-%m-%Y ", "")
_CLOCKS = ("%H:%M:%S", "%H:%M:%S.%f", "%I:%M:%S %p", "%H.%M.%S")


class BadLine(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


@dataclass(frozen=True)
class Column:
    lines: Sequence[int]
    texts: list[str]
    decimal_commas: bool
    """Whether 1,234 is known to be a little over 1, as it is between semicolons."""

    def fault(self, index: int, cause: str) -> BadLine:
        return BadLine(self.lines[index], f"{self.texts[index]!r:.40} {cause}")

    def numbers(self) -> Numbers:
        texts = self.texts
        commas, points = ([n for n, text in enumerate(texts) if mark in text] for mark in ",.")
        unusual = points if self.decimal_commas else commas
        if unusual and all(_THOUSANDS.match(texts[index]) for index in unusual):
            cause = "may have a thousands separator. Save the file with commas and plain numbers."
            raise self.fault(unusual[0], cause)
        if commas and points:
            raise self.fault(unusual[0], "is in a column with both decimal commas and points.")
        if commas:
            texts = [text.replace(",", ".") for text in texts]
        values = np.fromiter(map(_number, texts), np.float64, len(texts))
        if (bad := np.flatnonzero(~np.isfinite(values))).size:
            raise self.fault(bad[0], "is not a number.")
        if (bad := np.flatnonzero(values < 0)).size:
            raise self.fault(bad[0], "is negative.")
        return values

    def holds_dates(self) -> bool:
        return bool(re.search(r":|\d[-/_]\d", self.texts[0]))

    def dates(self) -> Numbers:
        """Seconds since the first of them."""
        readings: list[list[float]] = []
        for form in (None, *(date + clock for date in _DATES for clock in _CLOCKS)):
            readings.append([])
            with suppress(ValueError):
                readings[-1].extend(_moment(text, form) for text in self.texts)
        furthest = max(map(len, readings))
        if furthest < len(self.texts):
            raise self.fault(furthest, "is not understood as a time. Write 2024-03-31 14:05:09.")
        elapsed = [np.array(one) - one[0] for one in readings if len(one) == furthest]
        if (differing := np.flatnonzero(elapsed[0] != elapsed[-1])).size:
            raise self.fault(differing[0], "may have the day or the month first. Write 2024-03-31.")
        return elapsed[0]


@dataclass(frozen=True)
class Table:
    """The lines of a file that are not blank."""

    lines: list[int]
    rows: list[list[str]]
    delimiter: str

    @classmethod
    def of(cls, text: str) -> "Table":
        lines = text.split("\n")
        delimiter = _delimiter(lines)
        numbers, rows = [], []
        reader = csv.reader([*lines, ""], delimiter=delimiter, skipinitialspace=True)
        last_line = 0
        try:
            for row in reader:
                if row and reader.line_num > len(lines):  # The blank line that was added is in it.
                    raise BadLine(last_line + 1, "a quote opens here and never closes.")
                last_line = reader.line_num
                fields = [field.strip() for field in row]
                if any(fields):
                    numbers.append(last_line)
                    rows.append(
                        [field for field in fields if field] if delimiter == " " else fields
                    )
        except csv.Error as error:
            raise BadLine(reader.line_num, f"{error}. Look for a stray quote above.") from None
        return cls(numbers, rows, delimiter)

    def first_row_of_data(self) -> int | None:
        """Titles and headers start with a word."""
        starts = (next(filter(None, row)) for row in self.rows)
        return next((n for n, start in enumerate(starts) if _STARTS_AS_NUMBER.match(start)), None)

    def column(self, rows: list[int], place: int) -> Column:
        texts = [self.rows[n][place] if place < len(self.rows[n]) else "" for n in rows]
        return Column([self.lines[n] for n in rows], texts, decimal_commas=self.delimiter == ";")


def _delimiter(lines: list[str]) -> str:
    """From the lines with digits near the end, which are past any title."""
    sample = [line.strip() for line in lines[-1000:] if re.search(r"\d", line)] or lines[:1]
    for delimiter in ";\t|,":
        if 2 * sum(delimiter in line for line in sample) > len(sample):
            spaced = delimiter == "," and _SPACED_DECIMAL_COMMAS.fullmatch(sample[-1])
            return " " if spaced else delimiter
    return " "


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def _moment(text: str, form: str | None) -> float:
    moment = datetime.strptime(text, form) if form else datetime.fromisoformat(text)
    # Never the local zone, whose change to summer time would add an hour.
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
