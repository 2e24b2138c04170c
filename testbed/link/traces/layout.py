"""What a scenario says about a trace file, where the file's format leaves it open."""

from typing import Annotated, Literal

from pydantic import AfterValidator, PlainValidator

from testbed.core.settings import Settings
from testbed.core.units import Seconds
from testbed.link.traces.units import bytes_in

MAX_FILE_BYTES = 32 * 10**6
TOO_LARGE = "it is larger than 32 MB. Cut out the part that the run will play."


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


class TraceLayout(Settings):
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

    def refuse_keys(self, format: str, but: str = "") -> None:
        """A key without effect would be reported as applied."""
        for key, value in self:
            if value is not None and key != but:
                raise ValueError(f"it reads as {format}, which has no use for `{key}`. Remove it.")
