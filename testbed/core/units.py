"""Quantities as people write them, as field types that print back in a form they accept."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

_QUANTITY = re.compile(r"([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,2})?)\s*([^\d\s,.][^\d,]*)?")
_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_RATE_UNIT = re.compile(r"((?i:[kmg]i?)?)((?i:bits?(?:/s|ps)?)|[bB](?:ps|/s)|(?i:bytes?/s))")
_LIKELY_BITS_A_SECOND = 10_000
_SIZE_UNIT = re.compile(r"([kmg]i?)?(?:b|bytes?)?")
_TIME_UNITS = {
    spelling: Decimal(seconds)
    for seconds, spellings in {
        "1e-6": "us µs μs usec",
        "1e-3": "ms msec millisecond milliseconds",
        "1": "s sec secs second seconds",
        "60": "min mins minute minutes",
        "3600": "h hour hours",
    }.items()
    for spelling in spellings.split()
}


def split_quantity(value: object, example: str, signed: bool = False) -> tuple[Decimal, str]:
    """The number and the unit, which may be empty, of a value such as '10 ms'."""
    match = _QUANTITY.fullmatch(str(value).strip())
    if not match:
        point = " with a point for decimals and no comma," if "," in str(value) else ""
        raise ValueError(f"{value!r:.60} is not understood. Write it{point} like {example}.")
    number = Decimal(match[1])
    if number < 0 and not signed:
        raise ValueError(f"{value} is negative. Write it like {example}.")
    return number, match[2] or ""


def parse_fraction(value: object) -> float:
    number, unit = split_quantity(value, "30% or 0.3")
    if unit not in ("", "%"):
        raise ValueError(f"{value!r} is not a share. Write it like 30% or 0.3.")
    if number > 100:
        raise ValueError(f"{value} is more than 100%. Write a value from 0% to 100%.")
    if number > 1 and not unit:
        raise ValueError(f"a bare {value} is ambiguous. Write {value}% or {number / 100}.")
    return float(number / 100 if unit else number)


def parse_seconds(value: object) -> float:
    number, unit = split_quantity(value, "10ms or 2s")
    if not unit and number:
        raise ValueError(f"{value} has no unit. Write {value}ms or {value}s.")
    if unit and unit.lower() not in _TIME_UNITS:
        raise ValueError(f"'{unit}' is not a unit of time. Use us, ms, s, min or h.")
    return float(number * _TIME_UNITS[unit.lower() or "s"])


def parse_rate(value: object) -> float:
    """Bits a second."""
    number, unit = split_quantity(value, "50Mbit")
    match = _RATE_UNIT.fullmatch(unit)
    if not match:
        if unit.lower() not in _PREFIXES and "b" not in unit.lower():
            raise ValueError(f"'{unit}' is not a unit of rate. Use kbit, Mbit, Gbit or MB/s.")
        if not unit and number >= _LIKELY_BITS_A_SECOND:
            raise ValueError(f"{value} has no unit. Write it like {format_rate(float(number))}.")
        cause = "is ambiguous as a rate" if unit else "has no unit"
        raise ValueError(f"{value} {cause}. Write {number}Mbit for bits or {number}MB/s for bytes.")
    in_bytes = match[2] in ("Bps", "B/s") or match[2].lower().startswith("byte")
    return float(number * _PREFIXES[match[1].lower()] * (8 if in_bytes else 1))


def parse_size(value: object) -> int:
    """Bytes."""
    number, unit = split_quantity(value, "512MB")
    match = _SIZE_UNIT.fullmatch(unit.lower())
    if not match:
        raise ValueError(f"'{unit}' is not a unit of size. Use B, kB, MB, GB, KiB, MiB or GiB.")
    return int(number * _PREFIXES[match[1] or ""])


def _in_largest_unit(value: float, units: Mapping[str, str]) -> str:
    exact = Decimal(repr(value))
    unit = next((name for name, size in units.items() if exact >= Decimal(size)), list(units)[-1])
    return f"{(exact / Decimal(units[unit])).normalize():f}{unit}"


def format_seconds(seconds: float) -> str:
    return _in_largest_unit(seconds, {"s": "1", "ms": "1e-3"})


def format_rate(bits_a_second: float) -> str:
    units = {"Gbit": "1e9", "Mbit": "1e6", "kbit": "1e3", "bit": "1"}
    return _in_largest_unit(bits_a_second, units)


def format_size(size: int) -> str:
    units = {
        "GB": 10**9,
        "GiB": 2**30,
        "MB": 10**6,
        "MiB": 2**20,
        "kB": 10**3,
        "KiB": 2**10,
        "B": 1,
    }
    unit = next(name for name in units if size % units[name] == 0) if size else "B"
    return f"{int(size) // units[unit]}{unit}"


def written_as(*examples: object) -> WithJsonSchema:
    return WithJsonSchema({"type": ["string", "number"], "examples": list(examples)})


Fraction = Annotated[float, BeforeValidator(parse_fraction), written_as("30%", 0.3)]
Seconds = Annotated[
    float, BeforeValidator(parse_seconds), PlainSerializer(format_seconds), written_as("10ms")
]
Rate = Annotated[
    float, BeforeValidator(parse_rate), PlainSerializer(format_rate), written_as("50Mbit")
]
Size = Annotated[
    int, BeforeValidator(parse_size), PlainSerializer(format_size), written_as("512MB")
]
