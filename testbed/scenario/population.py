"""The `population` key: a CSV file with a row for each client, and dotted keys as its headers."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from testbed.core.errors import suggest
from testbed.core.nodes import MAX_VIRTUAL_CLIENTS
from testbed.core.settings import BadKey, existing_file
from testbed.core.text import unguarded
from testbed.link.settings import Link
from testbed.scenario import yaml_text
from testbed.scenario.dotted import with_value
from testbed.scenario.groups import FLAT_KEYS, Group, Overrides, refuse_shared

if TYPE_CHECKING:
    from testbed.link.traces.table import TraceTable

MAX_BYTES = 64 * 10**6
_LABELS = ("client", "group")
_WITH_UNIT = re.compile(r"(.*?)\s*[(\[]\s*(.+?)\s*[)\]]")
_IGNORED = re.compile(r"#.*|Unnamed: \d+", re.DOTALL)
_WHOLE = re.compile(r"[-+]?(?:0|[1-9]\d{0,17})")
_WHOLE_AS_FLOAT = re.compile(r"(\d+)\.0+")
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,2})?")
_QUANTITY = re.compile(r"([-+]?\d[\d.,]*(?:[eE][-+]?\d+)?)\s*([^\d\s,.][^\d,.]*)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([,.]\d{3})+")
_PAIR = re.compile(r"\d+,\d+")  # Such as the two classes that a client holds.
_NO_VALUE = ("", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null")

Cells = tuple[tuple[tuple[str, ...], str], ...]
"""The keys and the text of each cell."""


@dataclass(frozen=True)
class Row:
    line: int
    group: str | None
    cells: dict[str, Cells]
    """By their first key. A blank cell is left out."""


@dataclass(frozen=True)
class Population:
    file: Path
    rows: list[Row] = field(repr=False)
    """By client."""

    def fault(self, row: Row, cause: str) -> str:
        return f"{self.file}, line {row.line}: {cause}"

    def check(self, clients: int) -> None:
        if len(self.rows) > clients:
            cause = f"there is no client {clients}. Remove its row, or leave clients out."
            raise BadKey("population", self.fault(self.rows[clients], cause))
        if len(self.rows) < clients:
            cause = f"the rows end here, and client {len(self.rows)} has none."
            fix = f"Give each of the {clients} clients one, or leave clients out."
            raise BadKey("population", self.fault(self.rows[-1], f"{cause} {fix}"))

    def members(self, groups: Mapping[str, Group]) -> dict[int, str]:
        """The group of each client that has one. Without `groups`, a name is only a label."""
        members = {client: row.group for client, row in enumerate(self.rows) if row.group}
        for client, name in members.items() if groups else ():
            if name not in groups:
                cause = f"there is no group '{name}'. {suggest(name, groups)}"
                raise BadKey("population", self.fault(self.rows[client], cause))
        for name in groups.keys() - members.values() if members else ():
            if groups[name].clients != () and groups[name].share != 0:
                cause = "the population's group column puts no client in it."
                raise BadKey(f"groups.{name}", f"{cause} Add one, or remove that column.")
        return members

    def written(self, client: int, key: str) -> Any:
        """A key of a client's row, as a group would write it."""
        tree: Any = {}
        for keys, text in self.rows[client].cells[key]:
            tree = with_value(tree, keys, parse_cell(text))
        return tree[key]


def parse_cell(text: str) -> Any:
    if text.startswith(("[", "{", '"')) and not text.startswith("{client}"):
        with suppress(ValueError, RecursionError):  # A hundred times as fast as YAML.
            return json.loads(text)
        return yaml_text.parse(text)
    if _WHOLE.fullmatch(text):
        return int(text)
    if _NUMBER.fullmatch(text):
        return float(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def write_cell(value: Any) -> Any:
    """Text that would be read as something else gets quotes."""
    if isinstance(value, str):
        plain = (
            value.isprintable()
            and value == value.strip()
            and value.lower() not in _NO_VALUE
            and "," not in value
        )
        if plain and not value.startswith(("[", "{", '"')) and parse_cell(value) is value:
            return value
    return value if type(value) in (int, float) else json.dumps(value, ensure_ascii=False)


def read_population(written: object) -> Population:
    if isinstance(written, Population):
        return written
    if not isinstance(written, str | Path):
        raise ValueError("name a CSV file with a row for each client.")
    file = existing_file(written)
    status = file.stat()
    if status.st_size > MAX_BYTES:
        raise ValueError(f"{file} is larger than the limit of {MAX_BYTES // 10**6} MB.")
    try:
        return _read_version(file, status.st_mtime_ns, status.st_size)
    except ValueError as error:
        after_name = "," if str(error).startswith("line ") else ":"
        raise ValueError(f"{file}{after_name} {error}") from None


PopulationField = Annotated[
    Population,
    PlainValidator(read_population, json_schema_input_type=str),
    PlainSerializer(lambda population: str(population.file)),
]


@dataclass(frozen=True)
class _Column:
    place: int
    keys: tuple[str, ...]
    unit: str


@lru_cache(4)
def _read_version(file: Path, modified: int, size: int) -> Population:
    from testbed.link.traces.table import TraceTable, is_comment  # Loads NumPy.

    text = file.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text or "\ufffd" in text:
        raise ValueError("it is not UTF-8 text. Save it as CSV in UTF-8.")
    table = TraceTable.of(text)
    start = _header_of(table)
    header = table.rows[start]
    try:
        columns = _columns(header)
    except ValueError as error:
        raise ValueError(f"line {table.lines[start]}: {error}") from None
    data = [
        (line, row)
        for line, row in zip(table.lines[start + 1 :], table.rows[start + 1 :], strict=True)
        if row != header and not is_comment(row)
    ]
    if not data:
        raise ValueError("it has no row below its header. Add one for each client.")
    if len(data) > MAX_VIRTUAL_CLIENTS:
        raise ValueError(f"it has {len(data):,} rows, and the limit is {MAX_VIRTUAL_CLIENTS:,}.")
    rows: dict[int, Row] = {}
    for line, row in data:
        try:
            client, own = _row(line, row, header, columns, table.delimiter)
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None
        client = len(rows) if client is None else client
        if (first := rows.setdefault(client, own)) is not own:
            raise ValueError(f"line {line}: client {client} is in line {first.line} too. Keep one.")
    for expected, client in enumerate(sorted(rows)):
        if client != expected:
            raise ValueError(
                f"line {rows[client].line}: this is client {client}, and client {expected} has no "
                "row. Give each client one, and number them from 0."
            )
    return Population(file, [rows[client] for client in range(len(rows))])


def _header_of(table: "TraceTable") -> int:
    """The first row that names the most keys, since a title may stand above it."""
    known = {*_LABELS, *Overrides.model_fields}
    counts = [sum(_name_and_unit(cell)[0][0] in known for cell in row) for row in table.rows[:50]]
    if not any(counts):
        raise ValueError("it has no header. Write one like client,compute,link.rate.")
    return counts.index(max(counts))


def _name_and_unit(header: str) -> tuple[tuple[str, ...], str]:
    name, unit = match.groups() if (match := _WITH_UNIT.fullmatch(header)) else (header, "")
    first, dot, rest = name.partition(".")
    if first.lower() in FLAT_KEYS and dot:
        return (first.lower(), rest), unit
    return tuple(name.lower().split(".")), unit


def _columns(header: list[str]) -> list[_Column]:
    """Shorter keys first, so that `link.rate` adds to the profile in `link`."""
    columns: dict[tuple[str, ...], _Column] = {}
    for place, text in enumerate(header):
        if not text or _IGNORED.fullmatch(text):
            continue
        keys, unit = _name_and_unit(text)
        if keys[0] not in Overrides.model_fields and ".".join(keys) not in _LABELS:
            known = [*_LABELS, *Overrides.model_fields, *(f"link.{k}" for k in Link.model_fields)]
            hint = f"Did you mean 'link.{keys[0]}'?" if f"link.{keys[0]}" in known else ""
            raise ValueError(
                f"{text!r:.60} is no key of a client. {hint or suggest(text, known)} "
                "To keep a column of notes, put # before its header."
            )
        try:
            refuse_shared(".".join(keys))
        except ValueError as error:
            raise ValueError(f"{text}: {error}") from None
        if columns.setdefault(keys, _Column(place, keys, unit)).place != place:
            raise ValueError(f"there are two columns {text!r:.60}. Keep one.")
    return sorted(columns.values(), key=lambda column: len(column.keys))


def _row(
    line: int, row: list[str], header: list[str], columns: list[_Column], delimiter: str
) -> tuple[int | None, Row]:
    for place in _unnamed(row, header):
        raise ValueError(
            f"{row[place]!r:.40} has no header above it. If it is the rest of a number, "
            "write a point for decimals."
        )
    client, group = None, None
    cells: dict[str, Cells] = {}
    for column in columns:
        text = unguarded(row[column.place]) if column.place < len(row) else ""
        if column.keys == ("client",):
            if not (number := re.fullmatch(r"(\d{1,9})(?:[.,]0{1,2})?", text)):
                raise ValueError(f"{text!r:.40} is no client. Number the clients from 0.")
            client = int(number[1])
        elif column.keys == ("group",):
            group = text or None
        elif text.lower() not in _NO_VALUE:
            if column.keys[0] == "node_config" and delimiter == "," and _PAIR.fullmatch(text):
                raise ValueError(
                    f"{text!r:.40} may be a number or a list. Write a number with a point, or "
                    "put double quotes inside the cell to keep it as text."
                )
            text = _plain(text, column.unit, delimiter)
            # pandas writes 2.0 for 2 in a column with blanks. An app's own values keep their type.
            if column.keys[0] not in FLAT_KEYS and (whole := _WHOLE_AS_FLOAT.fullmatch(text)):
                text = whole[1]
            cell = (column.keys, text)
            cells[column.keys[0]] = (*cells.get(column.keys[0], ()), cell)
    return client, Row(line, group, cells)


def _unnamed(row: list[str], header: list[str]) -> Iterator[int]:
    """Filled cells without a header, but for the row numbers that pandas and R write first."""
    return (n for n in range(1, len(row)) if row[n] and not (n < len(header) and header[n]))


def _plain(text: str, unit: str, delimiter: str) -> str:
    """A number with a decimal point, and with its column's unit if it has none."""
    if not (quantity := _QUANTITY.fullmatch(text)):
        return text
    number = quantity[1]
    unusual = "." if delimiter == ";" else ","
    if (unusual in number and _THOUSANDS.fullmatch(number)) or {*",."} <= {*number}:
        raise ValueError(
            f"{text!r:.40} may have a thousands separator. Save the file with commas between "
            "its cells, and plain numbers."
        )
    if number.count(",") + number.count(".") > 1:
        return text
    return text.replace(",", ".") + ("" if quantity[2] else unit)
