"""Field types for the quantities of a radio. Each needs its unit."""

import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer

from testbed.core.units import split_quantity, written_as

_WATTS = {"W": Decimal(1), "mW": Decimal("1e-3"), "uW": Decimal("1e-6"), "µW": Decimal("1e-6")}
_HERTZ = {"GHz": 10**9, "MHz": 10**6, "kHz": 10**3, "Hz": 1}
_METRES = {"m": 1, "km": 1000}
_SPEEDS = {"km/h": 1, "kmh": 1, "kph": 1, "m/s": Decimal("3.6"), "mph": Decimal("1.609344")}


def watts(dbm: float) -> float:
    return 10 ** (dbm / 10 - 3)


def _parser(
    units: Mapping[str, Any], example: str, signed: bool = False
) -> Callable[[object], float]:
    by_name = {name.lower(): size for name, size in units.items()}
    usual = split_quantity(example, example, signed=True)[1]

    def parse(value: object) -> float:
        number, unit = split_quantity(value, example, signed)
        if not unit and (number or usual.startswith("dBm")):
            raise ValueError(f"{value} has no unit. Write it like {example}.")
        if unit and unit.lower() not in by_name:
            raise ValueError(f"'{unit}' is not a unit for this. Use {' or '.join(units)}.")
        return float(number * by_name.get(unit.lower(), 1))

    return parse


def parse_dbm(value: object) -> float:
    number, unit = split_quantity(value, "23dBm or 200mW", signed=True)
    if not unit:
        raise ValueError(f"{value} has no unit. Write {value}dBm, or a power such as 200mW.")
    if unit.lower() in ("dbm", "dbw"):
        return float(number + 30 * (unit.lower() == "dbw"))
    size = _WATTS.get(unit.replace("w", "W"))
    if not size:
        raise ValueError(f"'{unit}' is not a unit of power. Use dBm, mW or W.")
    if number <= 0:
        raise ValueError(f"{value} is no power at all. Write it like 23dBm or 200mW.")
    return 10 * math.log10(number * size) + 30


def _with_unit(unit: str) -> PlainSerializer:
    return PlainSerializer(lambda value: f"{Decimal(repr(value)).normalize():f}{unit}")


def format_hertz(hertz: float) -> str:
    unit = next((name for name, size in _HERTZ.items() if hertz >= size), "Hz")
    return f"{(Decimal(repr(hertz)) / _HERTZ[unit]).normalize():f}{unit}"


parse_decibels = _parser({"dB": 1, "dBi": 1}, "8dB", signed=True)
_parse_coordinate = _parser(_METRES, "100m", signed=True)

Dbm = Annotated[float, BeforeValidator(parse_dbm), _with_unit("dBm"), written_as("23dBm")]
Decibels = Annotated[float, BeforeValidator(parse_decibels), _with_unit("dB"), written_as("8dB")]
DbmPerHertz = Annotated[
    float,
    BeforeValidator(_parser({"dBm/Hz": 1}, "-174dBm/Hz", signed=True)),
    _with_unit("dBm/Hz"),
    written_as("-174dBm/Hz"),
]
Hertz = Annotated[
    float,
    BeforeValidator(_parser(_HERTZ, "20MHz")),
    PlainSerializer(format_hertz),
    written_as("20MHz"),
]
Metres = Annotated[
    float, BeforeValidator(_parser(_METRES, "500m")), _with_unit("m"), written_as("500m")
]
Coordinate = Annotated[
    float,
    BeforeValidator(lambda value: value if type(value) in (int, float) else _metres(value)),
    written_as(100, "-0.2km"),
]
"""Metres, with or without the unit."""
KilometresAnHour = Annotated[
    float, BeforeValidator(_parser(_SPEEDS, "3km/h")), _with_unit("km/h"), written_as("3km/h")
]


def _metres(value: object) -> float:
    number, unit = split_quantity(value, "100m", signed=True)
    return _parse_coordinate(value) if unit else float(number)
