"""Turns a table's cells into numbers, text and times, however they are spelled."""

import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from testbed.apps.common.errors import AppInputError
from testbed.apps.v2x.description import Description, Feature
from testbed.apps.v2x.tables import DataTable

Column: TypeAlias = "pd.Series[Any]"

MAX_TEXT = 200
MAX_NUMBER = 1e15
GAPS = ("", "-", "–", "—", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>")
DOTTED_TIME = "%Y.%m.%d_%H.%M.%S"  # as G-NetTrack writes it
SPREADSHEET_EPOCH = pd.Timestamp("1899-12-30", tz="UTC")
CLOCK = r"\d:\d\d|\dT\d{4}"
ZONE = r"(?::\d\d|T\d{4,6})(?:[.,]\d+)?\s*(?:Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?)$"


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+)"
    return rf"[+-]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"


NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def read_features(
    table: DataTable, features: Sequence[Feature], description: Description
) -> pd.DataFrame:
    """A column a feature: floats with NaN for a gap, or text with "" for one."""
    numeric = {f.name: table.column(f.name) for f in features if isinstance(f.kind, int)}
    spelled = {name: _spelled(cells) for name, cells in numeric.items() if _is_text(cells)}
    mark = _decimal_mark(table, spelled)
    columns = {}
    for feature in features:
        name = feature.name
        if feature.is_text:
            columns[name] = read_text(table, name)
        elif feature.kind == "time":
            moments = read_times(table, name, description.timezone).dt
            columns[name] = (moments.hour * 100 + moments.minute).astype(float)
        else:
            values = _numbers(table, spelled[name], mark) if name in spelled else numeric[name]
            values = values.astype(float).reindex(table.cells.index)
            _refuse(table, values[values.abs() >= MAX_NUMBER], f"is not below {MAX_NUMBER:g}")
            columns[name] = values.mask(values.isin(description.missing.get(name, [])))
    return pd.DataFrame(columns)


def has_values(rows: pd.DataFrame, features: Sequence[Feature]) -> Column:
    """Which rows have more than gaps in these features."""
    values = rows[[feature.name for feature in features]]
    return (values.notna() & (values != "")).any(axis="columns")


def read_text(table: DataTable, name: str) -> Column:
    """In lower case, with "" for a gap."""
    cells = table.column(name)
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    # A column of whole numbers with a gap in it is saved as floats: 7.0 and 7 are one label.
    labels = _spelled(pd.Series(distinct)).str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    labels = labels.str.lower().reindex(range(len(distinct)), fill_value="")
    text = labels.take(codes).set_axis(cells.index).rename(cells.name)
    _refuse(table, text[text.str.len() > MAX_TEXT], f"is longer than {MAX_TEXT} characters")
    return text


def read_times(table: DataTable, name: str, zone: str) -> Column:
    """What a clock in `zone` showed. A time that names no zone is taken to be there."""
    cells = table.column(name)
    if is_datetime64_any_dtype(cells):
        return cells.dt.tz_convert(zone).dt.tz_localize(None) if cells.dt.tz else cells
    text = _spelled(cells)
    if text.str.fullmatch(r"\d{9,13}(?:[.,]\d+)?").all():
        unix = text.str.replace(",", ".").astype(float)
        moments = pd.to_datetime(unix.where(unix < 1e11, unix / 1000), unit="s", utc=True)
        zoned = pd.Series(True, text.index)
    elif text.str.fullmatch(r"\d{5}[.,]\d+|\d{5}").all():
        days = text.str.replace(",", ".").astype(float)
        moments = SPREADSHEET_EPOCH + pd.to_timedelta(days, unit="D").dt.round("s")
        zoned = pd.Series(False, text.index)
    else:
        moments = pd.to_datetime(text, format=DOTTED_TIME, errors="coerce", utc=True)
        clocked = text[text.str.contains(CLOCK)]
        # Day and month may be taken for each other, which leaves the time of day as it is.
        for spelling in ("ISO8601", "mixed"):
            rest = clocked[moments[clocked.index].isna()]
            with warnings.catch_warnings(action="ignore"):
                parsed = pd.to_datetime(rest, format=spelling, errors="coerce", utc=True)
            moments = moments.dt.as_unit("us").fillna(parsed.dt.as_unit("us"))
        _refuse(table, text[moments.isna()], "is no date and time like 2021-06-22 13:57:00")
        zoned = text.str.contains(ZONE)
    local = moments.dt.tz_convert(zone).dt.tz_localize(None)
    return local.where(zoned, moments.dt.tz_localize(None)).reindex(cells.index)


def _is_text(cells: Column) -> bool:
    return not is_numeric_dtype(cells)


def _spelled(cells: Column) -> Column:
    """The cells that are not gaps, as text with plain spaces and minus signs."""
    text = cells.dropna().astype(str).astype("string[pyarrow]")
    if text.str.contains("[^ -~]").any():
        text = text.str.normalize("NFKC").str.replace("−", "-").str.replace("\0", "")
    text = text.str.strip()
    return text[~text.str.lower().isin(GAPS)]


def _decimal_mark(table: DataTable, columns: dict[str, Column]) -> str:
    """The mark that the table's numbers prove. Alone, 1,234 proves neither."""
    proofs = {".": 0, ",": 0}
    doubtful = []
    for text in columns.values():
        # In a file with commas between its cells, a lone point is a decimal point.
        if table.separator == "," and not text.str.contains(",").any():
            proofs["."] += int(text.str.contains(".", regex=False).sum())
            continue
        marked = text[text.str.contains("[.,]")]
        point, comma = (marked.str.fullmatch(NUMBER[mark]) for mark in ".,")
        proofs["."] += int((point & ~comma).sum())
        proofs[","] += int((comma & ~point).sum())
        doubtful.append(marked[point & comma])
    if not any(proofs.values()):
        for text in doubtful:
            _refuse(
                table,
                text,
                "may have a decimal mark or a thousands mark. Save the table with commas between "
                "cells, decimal points and no thousands marks",
            )
    return "," if proofs[","] > proofs["."] else "."


def _numbers(table: DataTable, text: Column, mark: str) -> Column:
    _refuse(
        table,
        text[~text.str.fullmatch(NUMBER[mark])],
        f"is not a number like -12{mark}5. Leave the cell empty if the value is missing",
    )
    bare = text.str.replace(rf"[^\deE+\-{mark}]", "", regex=True).str.replace(",", ".")
    return pd.Series(np.array(bare.tolist(), float), text.index, name=text.name)


def _refuse(table: DataTable, faulty: Column, cause: str) -> None:
    if len(faulty):
        raise AppInputError(
            f"{table.source}, row {faulty.index[0]}, column '{faulty.name}': "
            f"{str(faulty.iloc[0])[:40]!r} {cause}."
        )
