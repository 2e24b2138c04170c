"""The CSV and JSON files of a results folder. A reader never finds one half written."""

import csv
import io
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from testbed.core.text import escaped, guarded

FORMAT = 1

Row = Mapping[str, Any]

_ROWS_AT_ONCE = 1000
_INFINITIES = {math.inf: "Infinity", -math.inf: "-Infinity"}  # Strict JSON has no such numbers.

csv.field_size_limit(2**31 - 1)  # An app's error can list every tensor of its model.


def replace_file(path: Path, content: bytes) -> None:
    with _draft_of(path) as draft:
        draft.write_bytes(content)


def write_json(path: Path, value: object) -> None:
    """Strict JSON: NaN and the infinities become null."""
    try:
        content = msgspec.json.encode(value)
    except UnicodeEncodeError:
        content = msgspec.json.encode(escaped(msgspec.to_builtins(value)))
    replace_file(path, msgspec.json.format(content, indent=2) + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    return msgspec.json.decode(path.read_bytes(), type=dict[str, Any])


def write_csv(path: Path, rows: Sequence[Row], first_columns: Sequence[str] = ()) -> None:
    columns = _columns_of(rows, first_columns)
    write_lines(path, [columns, *(map(row.get, columns) for row in rows)])


def write_lines(path: Path, lines: Iterable[Iterable[object]]) -> None:
    replace_file(path, _lines(lines))


def read_csv(path: Path) -> Iterator[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        yield from csv.reader(file)


class GrowingTable:
    """A CSV file that takes rows as they happen, and new columns whenever they appear."""

    def __init__(self, path: Path, columns: Sequence[str], rows: Sequence[Row] = ()) -> None:
        self._path = path
        self.columns = _columns_of(rows, columns)
        write_csv(path, rows, self.columns)

    def append(self, rows: Sequence[Row]) -> None:
        if not rows:
            return
        columns = _columns_of(rows, self.columns)
        if columns != self.columns:
            self._widen(columns)
        size = self._path.stat().st_size
        try:
            with self._path.open("ab") as file:
                file.write(_lines(map(row.get, columns) for row in rows))
        except OSError:
            os.truncate(self._path, size)  # A full disk takes part of a row.
            raise

    def replace(self, rows: Iterable[Row]) -> None:
        """Holds few of the rows in memory at a time."""
        with _draft_of(self._path) as path:
            draft, rest = GrowingTable(path, self.columns), iter(rows)
            while batch := list(islice(rest, _ROWS_AT_ONCE)):
                draft.append(batch)
        self.columns = draft.columns

    def _widen(self, columns: list[str]) -> None:
        blanks = [""] * (len(columns) - len(self.columns))
        old = islice(read_csv(self._path), 1, None)
        replace_file(self._path, _lines([columns]) + _joined(row + blanks for row in old))
        self.columns = columns


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` if all goes well."""
    draft = path.with_name(f".{path.name}.new")
    try:
        yield draft
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def _columns_of(rows: Iterable[Row], first: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*first, *(name for row in rows for name in row)]))


def _lines(rows: Iterable[Iterable[object]]) -> bytes:
    return _joined(map(guarded, row) for row in rows)


def _joined(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


def metrics_to_json(metrics: Mapping[str, float]) -> dict[str, float | str]:
    """Python's `float` and JavaScript's `Number` read these spellings. NaN is written as null."""
    return {name: _INFINITIES.get(value, value) for name, value in metrics.items()}


def metrics_from_json(metrics: Mapping[str, float | str | None]) -> dict[str, float | None]:
    return {name: None if value is None else float(value) for name, value in metrics.items()}
