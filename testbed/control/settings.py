"""The scenario's `selection` and `allocation`, and what the server needs to run them."""

from typing import Annotated, Any

from pydantic import Field, PlainSerializer, PlainValidator

from testbed.control.allocation import ALLOCATIONS, Allocation
from testbed.control.selection import SELECTIONS, Selection
from testbed.core.plugins import Choice
from testbed.core.settings import Settings

SelectionField = Annotated[
    Choice[Selection],
    PlainValidator(SELECTIONS.choose, json_schema_input_type=str | dict[str, Any]),
    PlainSerializer(Choice.written),
]
AllocationField = Annotated[
    Choice[Allocation],
    PlainValidator(ALLOCATIONS.choose, json_schema_input_type=str | dict[str, Any]),
    PlainSerializer(Choice.written),
]


class ControlSettings(Settings):
    selection: SelectionField = Field(default="random", validate_default=True)
    allocation: AllocationField = Field(default="equal", validate_default=True)
    cells: list[int] = Field(default=[])
    """The nodes that have a plain cell."""
    radios: dict[int, Any] = Field(default={})
    """By client, as written. Most runs never need them validated."""
    symbol_rate: float = 1e6
    """Of over-the-air aggregation."""
    unable: str = ""
    """Why shares cannot be assigned, if they cannot."""
