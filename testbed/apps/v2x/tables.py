"""Finds the header and the rows in a CSV or Parquet file. Cells stay as they were written."""

import csv
import difflib
import io
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from testbed.apps.common.errors import AppInputError
from testbed.apps.v2x.description import plain

SEPARATORS = ",;\t|"
HEADER_SEARCH_ROWS = 50


@dataclass(frozen=True)
class DataTable:
    source: str
    cells: pd.DataFrame
    """Indexed by row number, as a spreadsheet counts."""
    separator: str = ","

    def find(self, name: str) -> "pd.Series[Any] | None":
        matches = [at for at, title in enumerate(self.cells) if plain(str(title)) == plain(name)]
        if len(matches) > 1:
            raise AppInputError(f"{self.source}: column '{name}' stands twice. Remove one.")
        return self.cells.iloc[:, matches[0]] if matches else None

    def column(self, name: str) -> "pd.Series[Any]":
        if (column := self.find(name)) is not None:
            return column
        titles = {plain(str(title)): title for title in self.cells}
        nearest = difflib.get_close_matches(plain(name), titles, n=1)
        hint = f"The nearest is '{titles[nearest[0]]}'. " if nearest else ""
        raise AppInputError(f"{self.source} has no column '{name}'. {hint}Add or rename it.")


def read_table(path: Path, expected: Collection[str]) -> DataTable:
    """`expected` are column names, by which the header is told from the rows above it."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise AppInputError(f"{path} is a spreadsheet. Save it as CSV (UTF-8).")
    try:
        table = _parquet(path) if path.suffix.lower() == ".parquet" else _csv(path, expected)
    except UnicodeDecodeError:
        raise AppInputError(f"{path} is not UTF-8 text. Save it as CSV (UTF-8).") from None
    except (OSError, pa.ArrowException, csv.Error) as error:
        raise AppInputError(f"{path} cannot be read: {error}") from None
    if table.cells.empty:
        raise AppInputError(f"{path} has no rows below its header.")
    return table


def _parquet(path: Path) -> DataTable:
    cells = pd.read_parquet(path)
    cells = cells.reset_index(drop=not any(cells.index.names), allow_duplicates=True)
    return DataTable(str(path), cells.set_axis(cells.index + 1))


def _csv(path: Path, expected: Collection[str]) -> DataTable:
    with pa.input_stream(path) as stream:
        text = io.TextIOWrapper(stream, "utf-8-sig").read()
    lines = text.split("\n", HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS]
    above, separator, titles = _header(path, lines, expected)
    misfits = []

    def skip_if_blank(row: pa.csv.InvalidRow) -> str:
        misfits.append(row)
        return "error" if row.text.strip(f" \t{separator}") else "skip"

    numbers = [str(number) for number in range(len(titles))]
    try:
        cells = pa.csv.read_csv(
            pa.py_buffer(f"{text}\n".encode()),
            pa.csv.ReadOptions(use_threads=False, skip_rows=above + 1, column_names=numbers),
            pa.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=skip_if_blank,
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(numbers, pa.string())),
        ).to_pandas()
    except pa.ArrowInvalid:
        if not misfits:
            raise
        row = misfits[-1]
        raise AppInputError(
            f"{path}, row {row.number}: it has {row.actual_columns} cells, and the header has "
            f"{row.expected_columns}. Fix or remove the row, and quote cells that hold "
            f"{separator!r}."
        ) from None
    first = above + 2
    cells.index = pd.RangeIndex(first, first + len(cells) + len(misfits)).difference(
        [row.number for row in misfits]
    )
    filled = cells.apply(lambda column: column.str.strip() != "").any(axis="columns")
    return DataTable(str(path), cells[filled].set_axis(titles, axis="columns"), separator)


def _header(
    path: Path, lines: Iterable[str], expected: Collection[str]
) -> tuple[int, str, list[str]]:
    """The line and the separator that give most of the expected names, and its titles."""
    wanted = {plain(name) for name in expected}

    def known(titles: list[str]) -> int:
        return len(wanted.intersection(map(plain, titles)))

    readings = [
        (above, separator, next(csv.reader([line], delimiter=separator), []))
        for above, line in enumerate(lines)
        for separator in SEPARATORS
    ]
    above, separator, titles = max(readings, key=lambda reading: known(reading[2]))
    if not known(titles):
        raise AppInputError(
            f"{path}: none of its first {HEADER_SEARCH_ROWS} rows is a header with columns such "
            f"as {', '.join([*expected][:3])}, between commas, semicolons, tabs or bars."
        )
    return above, separator, [title.strip() for title in titles]
