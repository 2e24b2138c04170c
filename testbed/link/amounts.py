"""Field types for the quantities that a link takes in more than one unit."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, PlainSerializer, PlainValidator, WithJsonSchema

from testbed.core import units

SLOWEST_RATE = 100.0
FASTEST_RATE = 1e12
SHORTEST_BURST = 1e-4
_PACKET_UNITS = ("p", "pkt", "pkts", "packet", "packets")


@dataclass(frozen=True)
class Amount:
    value: float
    unit: Literal["seconds", "packets", "bytes", "share", "rate", "none"]

    def __str__(self) -> str:
        match self.unit:
            case "seconds":
                return units.format_seconds(self.value)
            case "bytes":
                return units.format_size(int(self.value))
            case "rate":
                return units.format_rate(self.value)
            case "share":
                return str(self.value)
            case "packets":
                return f"{str(self.value).removesuffix('.0')} packets"
        return "none"


INDEPENDENT = Amount(0.0, "none")


def _parse_burst(value: object) -> Amount:
    if str(value).lower() == "none":
        return INDEPENDENT
    number, unit = units.split_quantity(value, "50ms or '8 packets'")
    if not number:
        return INDEPENDENT
    if not unit or unit.lower() in _PACKET_UNITS:
        if number < 1:
            raise ValueError(
                f"a burst takes at least 1 packet, not {number}. For time, write 50ms."
            )
        return Amount(float(number), "packets")
    seconds = units.parse_seconds(value)
    if seconds < SHORTEST_BURST:
        raise ValueError(f"{value} is below 0.1ms. For independent losses, leave burst out.")
    return Amount(seconds, "seconds")


def _parse_queue(value: object) -> Amount:
    number, unit = units.split_quantity(value, "100ms, 64kB or '100 packets'")
    if number and not unit:
        raise ValueError(f"{value} has no unit. Write {value}ms, {value}kB or '{value} packets'.")
    if unit.lower() in _PACKET_UNITS:
        return Amount(float(number), "packets")
    if unit.lower().endswith(("b", "byte", "bytes")):
        return Amount(units.parse_size(value), "bytes")
    return Amount(units.parse_seconds(value), "seconds")


def _parse_load(value: object) -> Amount:
    _, unit = units.split_quantity(value, "30% or 20Mbit")
    if unit in ("", "%"):
        return Amount(units.parse_fraction(value), "share")
    return Amount(units.parse_rate(value), "rate")


def _parse_reorder(value: object) -> bool | float:
    if isinstance(value, bool):
        return value
    units.split_quantity(value, "true, false or 5%")
    return units.parse_fraction(value)


def _check_rate(rate: float) -> float:
    if rate < SLOWEST_RATE:
        raise ValueError("a rate must be at least 100bit. For an outage, write loss: 100%.")
    if rate > FASTEST_RATE:
        raise ValueError("a rate can be at most 1000Gbit.")
    return rate


_AS_TEXT = PlainSerializer(str, return_type=str)
Burst = Annotated[
    Amount, PlainValidator(_parse_burst), _AS_TEXT, units.written_as("50ms", "8 packets")
]
Queue = Annotated[Amount, PlainValidator(_parse_queue), _AS_TEXT, units.written_as("100ms", "64kB")]
Load = Annotated[Amount, PlainValidator(_parse_load), _AS_TEXT, units.written_as("30%", "20Mbit")]
Reorder = Annotated[
    bool | float,
    PlainValidator(_parse_reorder),
    WithJsonSchema({"type": ["boolean", "string", "number"], "examples": [True, "5%"]}),
]
LinkRate = Annotated[units.Rate, AfterValidator(_check_rate)]
