"""The keys that describe a study around a run: its goal and its grid."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StrictInt, model_validator

from testbed.core.settings import AnyCase, BadKey, Settings
from testbed.core.units import split_quantity
from testbed.scenario.direction import Direction, direction_of
from testbed.scenario.faults import as_list


def _number_or_percent(value: object) -> float:
    number, unit = split_quantity(value, "0.9 or 90%", signed=True)
    if unit not in ("", "%"):
        raise ValueError(f"{value!r} is not a number. Write it like 0.9 or 90%.")
    return float(number / 100 if unit else number)


class Target(Settings):
    """A value that a metric should reach."""

    metric: str = "server.accuracy"
    """A column of rounds.csv."""
    value: Annotated[float, BeforeValidator(_number_or_percent, json_schema_input_type=float | str)]
    """The value to reach."""
    direction: Annotated[Direction, AnyCase] | None = None
    """`maximize` or `minimize`; needed unless a word such as `accuracy` or `loss` settles it."""

    @model_validator(mode="before")
    @classmethod
    def _take_direction_from_name(cls, value: Any) -> Any:
        if not isinstance(value, dict) or value.get("direction") is not None:
            return value
        metric = value.get("metric", cls.model_fields["metric"].default)
        return value | {"direction": direction_of(str(metric))}

    @model_validator(mode="after")
    def _require_direction(self) -> Self:
        if not self.direction:
            raise BadKey(
                "direction",
                f"the name '{self.metric}' does not say whether higher or lower is better. "
                "Give the direction: maximize or minimize.",
            )
        return self

    def is_met_by(self, value: float) -> bool:
        return value >= self.value if self.direction == "maximize" else value <= self.value


class Sweep(Settings):
    """A grid of runs, to which the flags of `testbed sweep` add."""

    vary: dict[str, Annotated[list[Any], BeforeValidator(as_list, json_schema_input_type=Any)]] = (
        Field(default={})
    )
    """The values of each dotted key; every combination is run."""
    cases: dict[str, dict[str, Any] | None] = Field(default={})
    """Labelled sets of overrides, which become the legend."""
    repeats: StrictInt = Field(default=1, ge=1)
    """Runs of each cell, with seeds that count up from `seed`."""
