"""A link's `trace`."""

from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, PlainValidator, model_validator

from testbed.core.settings import BadKey, Settings
from testbed.core.units import Seconds
from testbed.link.traces.layout import TraceLayout
from testbed.link.traces.pipes import file_or_copy
from testbed.link.traces.units import bytes_in

if TYPE_CHECKING:
    from testbed.link.traces.recording import Recording


def _check_unit(unit: str) -> str:
    try:
        bytes_in(unit)
    except ValueError:
        fix = "Write kbit, Mbit or MB/s for rates, or B for bytes in each row."
        raise ValueError(f"'{unit}' is not a unit of rate. {fix}") from None
    return unit


def _check_column(key: object) -> str | int:
    if (isinstance(key, str) and key) or (type(key) is int and key >= 1):
        return key
    raise ValueError(f"{key!r:.60} is no column. Give its name, or its number counted from 1.")


ColumnKey = Annotated[str | int, PlainValidator(_check_column, json_schema_input_type=str | int)]


class Trace(Settings):
    """A file of Mahimahi, iperf3 or Sabre, or a table of rates. It loops."""

    file: Annotated[Path, AfterValidator(file_or_copy)]
    """The recording, which may be a pipe; a bare path stands for this key."""
    offset: Seconds = 0.0
    """Where in the recording round 1 starts."""
    column: ColumnKey | None = None
    """The column that holds the rate: its name, or its number counted from 1."""
    time: ColumnKey | None = None
    """The column that holds the time; by default the one named so, or else the first."""
    duration: ColumnKey | None = None
    """The column that holds how long each row lasts, in place of `time`."""
    step: Seconds | None = None
    """How long each row lasts, for rows without times."""
    unit: Annotated[str, AfterValidator(_check_unit)] | None = None
    """The unit of the rate, or `B` for bytes in each row, unless the file names it."""
    time_unit: Literal["s", "ms", "us", "ns", "min", "h", "days"] | None = None
    """The unit of a time or a duration that is a number, unless the header names it."""
    covers: Literal["before", "after"] | None = None
    """Whether a rate holds for the time `before` its row, the default, or `after` it."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"file": value} if isinstance(value, str | Path) else value

    @model_validator(mode="after")
    def _check_file(self) -> Self:
        if self.step == 0:
            raise BadKey("step", "a row must last some time. Write it like 1s.")
        for key, others in {
            "step": ("time", "duration", "time_unit", "covers"),
            "duration": ("time", "covers"),
        }.items():
            for other in others:
                if getattr(self, key) and getattr(self, other):
                    raise BadKey(other, f"it has no effect beside `{key}`. Keep one of the two.")
        _ = self.recording
        return self

    @cached_property
    def recording(self) -> "Recording":
        from testbed.link.traces.reader import read_trace  # Loads NumPy.

        keys = {key.name: getattr(self, key.name) for key in fields(TraceLayout)}
        return read_trace(self.file, TraceLayout(**keys))
