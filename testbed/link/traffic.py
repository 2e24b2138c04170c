"""Competing traffic as a scenario writes it."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from testbed.core.settings import BadKey, Settings
from testbed.core.units import Seconds, Size
from testbed.link.amounts import LinkRate

MAX_SOURCES = 100
_SMALLEST_PACKET, _LARGEST_PACKET = 28, 9000
_MOST_PACKETS_A_SECOND = 1e6
_SHORTEST_PERIOD = 1e-3


class Source(Settings):
    """Another user's packets, which wait in the same queue as the job's and never slow down."""

    rate: LinkRate
    """What it sends while it is on, in evenly spaced packets."""
    size: Size = 1500
    """Of each IP packet."""
    mean_on: Seconds | None = None
    """With `mean_off`: the mean of its exponential times on. Without them it is always on."""
    mean_off: Seconds | None = None
    """The mean of its exponential times off."""

    @model_validator(mode="before")
    @classmethod
    def _from_rate(cls, value: Any) -> Any:
        return value if isinstance(value, dict | cls) else {"rate": value}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not _SMALLEST_PACKET <= self.size <= _LARGEST_PACKET:
            raise BadKey("size", f"write {_SMALLEST_PACKET} to {_LARGEST_PACKET} bytes.")
        if self.rate / 8 / self.size > _MOST_PACKETS_A_SECOND:
            raise BadKey("rate", "that is over a million packets a second. Lower it.")
        periods = {"mean_on": self.mean_on, "mean_off": self.mean_off}
        for key, seconds in periods.items() if set(periods.values()) != {None} else ():
            if seconds is None or seconds < _SHORTEST_PERIOD:
                raise BadKey(key, "an on-off source needs mean_on and mean_off, of 1ms or more.")
        return self


Traffic = Annotated[
    list[Source],
    Field(max_length=MAX_SOURCES),
    BeforeValidator(
        lambda value: value if isinstance(value, list | tuple) else [value],
        json_schema_input_type=Source | str | list[Source | str],
    ),
]
