"""A trace file as rows of fields, and its columns as numbers."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from testbed.link.traces.units import RATE_UNIT, is_rate

Numbers = NDArray[np.float64]

MISSING = frozenset(("", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none"))
# A number, perhaps with a unit of rate, a date of digits, or anything with a clock in it.
_VALUE = re.compile(
    rf"[-+]?[.,]?\d[-+\d.,_/'eTZ\s]*(?:{RATE_UNIT.pattern})?|[^:]*\d:\d\d.*", re.IGNORECASE
)
_DAMAGED = re.compile(r"[-+]?inf(?:inity)?|#[A-Z/0]+[!?]|#N/A", re.IGNORECASE)
_TOTAL = re.compile(r"(?:grand )?total|sum|mean|average|avg|median|min|max", re.IGNORECASE)
_SPACED_DECIMAL_COMMAS = re.compile(r"\d+(,\d+)?( +[-\d]+(,\d+)?)+")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}([,.]\d{3})+(?!\d)")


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

    def numbers(self, signed: bool = False) -> Numbers:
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
        if not signed and (bad := np.flatnonzero(values < 0)).size:
            raise self.fault(bad[0], "is negative.")
        return values

    def only(self, indices: list[int]) -> "Column":
        lines, texts = [self.lines[n] for n in indices], [self.texts[n] for n in indices]
        return replace(self, lines=lines, texts=texts)

    def refuse_going_back(self, times: Numbers, fix: str) -> None:
        if (steps := np.flatnonzero(np.diff(times) < 0)).size:
            earlier = self.texts[steps[0]]
            raise self.fault(steps[0] + 1, f"comes after {earlier!r}: time runs backwards. {fix}")


@dataclass(frozen=True)
class TraceTable:
    """The lines of a file that are not blank."""

    lines: list[int]
    rows: list[list[str]]
    delimiter: str

    @classmethod
    def of(cls, text: str) -> "TraceTable":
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

    def first_row_of_data(self, start: int) -> int:
        """The first that has values where the last rows have them, or else the number of rows."""
        shapes = (
            (len(row), tuple(n for n, field in enumerate(row) if _VALUE.fullmatch(field)))
            for row in reversed(self.rows[start:][-200:])
            if not is_comment(row)
        )
        common = Counter(shape for shape in shapes if shape[1]).most_common(1)
        for (width, places), _ in common:
            for number, row in enumerate(self.rows[start:], start):
                held = [n < len(row) and _VALUE.fullmatch(row[n]) for n in places]
                # A title may begin with a number too, but is not as wide as the data.
                fits = (
                    len(row) == width or all(held) or (row[1:] and all(map(_VALUE.fullmatch, row)))
                )
                if held[0] and fits and not is_comment(row):
                    return self._with_damaged_rows(number, start, places[0])
        return len(self.rows)

    def _with_damaged_rows(self, first: int, start: int, place: int) -> int:
        """A row that is data but for the cell in `place` is no header."""
        data = self.rows[first]
        while first > start and len(row := self.rows[first - 1]) == len(data):
            cell = row[place]
            spoilt = row[1:] and re.search(r"(?:^| )\d[\W\d]*$", cell) and not is_comment(row)
            alike = all(_kind(row[n]) == _kind(data[n]) for n in range(len(row)) if n != place)
            if not (alike and (spoilt or cell.lower() in MISSING or _DAMAGED.fullmatch(cell))):
                break
            first -= 1
        return first

    def filled_places(self, rows: list[int]) -> list[int]:
        """The columns in use, without those of words alone, such as units and remarks."""
        sample = [self.rows[n] for n in rows[:: len(rows) // 200 + 1]]
        places = {
            n
            for row in sample
            for n, text in enumerate(row)
            if text and (text.lower() in MISSING or re.search(r"\d", text))
        }
        return sorted(places)

    def refuse_totals(self, rows: list[int]) -> None:
        """Where no column holds a time, a spreadsheet's last row could pass for data."""
        if _TOTAL.fullmatch(label := self.rows[rows[-1]][0].rstrip(":")):
            raise BadLine(self.lines[rows[-1]], f"{label!r} is no measurement. Remove this row.")

    def column(self, rows: list[int], *places: int) -> Column:
        """Neighbouring places are joined."""
        texts = [" ".join(self.rows[n][places[0] : places[-1] + 1]) for n in rows]
        return Column([self.lines[n] for n in rows], texts, decimal_commas=self.delimiter == ";")


def is_comment(row: list[str]) -> bool:
    return row[0].startswith("#") and not _DAMAGED.fullmatch(row[0])


def _kind(field: str) -> tuple[bool, bool]:
    return bool(_VALUE.fullmatch(field)), is_rate(field)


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
        return float(text.replace("−", "-"))
    except ValueError:
        return np.nan
