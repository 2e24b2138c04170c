"""The `compute` key: how long each kind of work takes on a client."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, PlainValidator, WrapSerializer

from testbed.core.settings import Settings
from testbed.core.units import format_seconds, format_size, parse_rate, parse_seconds, written_as

_PER_EXAMPLE = "/example"


@dataclass(frozen=True)
class WorkTime:
    seconds: float
    per_example: bool = False

    @classmethod
    def parse(cls, value: object) -> "WorkTime":
        time, slash, each = str(value).partition("/")
        if slash and each.strip().lower() != "example":
            raise ValueError(f"{value!r:.60} is not understood. Write it like 2s or 5ms/example.")
        return cls(parse_seconds(time), bool(slash))

    def written(self) -> str:
        return format_seconds(self.seconds) + _PER_EXAMPLE * self.per_example


def _parse_speed(value: object) -> int:
    if (speed := round(parse_rate(value) / 8)) < 1:
        raise ValueError(f"at {value} no message would ever be coded. Write it like 20MB/s.")
    return speed


_Time = Annotated[
    WorkTime,
    PlainValidator(WorkTime.parse),
    PlainSerializer(WorkTime.written),
    written_as("2s", "5ms/example"),
]
_BytesASecond = Annotated[
    int,
    BeforeValidator(_parse_speed),
    PlainSerializer(lambda speed: f"{format_size(speed)}/s"),
    written_as("20MB/s"),
]


class Compute(Settings):
    """The time of each kind of work on a client. A bare time stands for `train`."""

    train: _Time | None = None
    """A training call: a time, or on the virtual clock a time for each of its `num-examples`."""
    evaluate: _Time | None = None
    """An evaluation call, in the same forms; virtual clock only."""
    codec: _BytesASecond | None = None
    """The raw bytes that the codec encodes or decodes in a second; virtual clock only."""

    def call_seconds(self, kind: str, examples: float) -> float:
        """A call of a kind that is not named takes no time."""
        time = {"train": self.train, "evaluate": self.evaluate}.get(kind)
        return time.seconds * (examples if time.per_example else 1) if time else 0.0

    def codec_seconds(self, raw_bytes: int) -> float:
        return raw_bytes / self.codec if self.codec else 0.0

    def needs_virtual_clock(self) -> bool:
        return bool(self.evaluate or self.codec or (self.train and self.train.per_example))


def _from_bare_time(value: Any) -> Any:
    if isinstance(value, dict | Compute):
        return value
    WorkTime.parse(value)  # Here, so that an error names the key that was written.
    return {"train": value}


def _to_bare_time(compute: Compute, write: Any) -> Any:
    written = {key: value for key, value in write(compute).items() if value is not None}
    return written["train"] if written.keys() == {"train"} else written


ComputeField = Annotated[Compute, BeforeValidator(_from_bare_time), WrapSerializer(_to_bare_time)]
