"""Units as the headers and cells of a trace spell them."""

import re
from functools import lru_cache

from testbed.core.units import parse_rate, parse_seconds, parse_size

_PER_SECOND = r"(?:/|[ _]per[ _]|_)s(?:ec(?:ond)?)?"
_RATE = (
    r"(?P<prefix>[kmg]i?|kilo|mega|giga)?"
    rf"(?:(?P<base>bits?|bytes?|b)(?:ps|{_PER_SECOND})|bits?)(?![a-z])"
)
_WORD_START = r"(?:(?<![a-z])|(?-i:(?<=[a-z]{2})(?=[A-Z])))"  # Also within `rateKbps`.
RATE_UNIT = re.compile(_RATE, re.IGNORECASE)
_RATE_IN_NAME = re.compile(_WORD_START + _RATE, re.IGNORECASE)
_SIZE_IN_NAME = re.compile(rf"{_WORD_START}(?:[kmg]i?b|[kmg]?bytes?)(?![a-z])", re.IGNORECASE)
# A title such as "Walk of 30 min in the US" names no unit.
_TIME_IN_NAME = re.compile(
    rf"{_WORD_START}(?<![\d'’])(?<!\d )(?!(?<= )(?-i:US))"
    r"(?:(?P<ms>ms|msecs?|millis(?:econds?)?)|(?P<us>[uµμ]s(?:ecs?)?|micros(?:econds?)?)"
    r"|(?P<ns>ns|nanos(?:econds?)?)|(?P<s>s|secs?|seconds?)|(?P<min>min|minutes)"
    r"|(?P<h>h|hours)|(?P<days>days))(?![a-z:])",
    re.IGNORECASE,
)
SECONDS_IN = {"ns": 1e-9, "days": 86400.0} | {
    unit: parse_seconds(f"1{unit}") for unit in ("us", "ms", "s", "min", "h")
}


@lru_cache(maxsize=256)
def rate_unit_in(name: str) -> str | None:
    """Such as 'kbit/s', from 'rate (Kbps)' or 'kbits_per_second'."""
    if not (found := _RATE_IN_NAME.search(name)):
        return None
    base = found["base"] or "bit"
    in_bytes = base.lower().startswith("byte") or (base == "B" and not found[0].endswith("PS"))
    prefix = (found["prefix"] or "").lower()
    prefix = prefix.capitalize() if prefix[1:] == "i" else prefix[:1].upper().replace("K", "k")
    return f"{prefix}{'B' if in_bytes else 'bit'}/s"


def names_a_size(name: str) -> bool:
    return bool(_SIZE_IN_NAME.search(name))


def time_unit_in(name: str) -> str | None:
    """A key of SECONDS_IN, from a name such as 'time_ms'."""
    found = _TIME_IN_NAME.search(_RATE_IN_NAME.sub("", name))
    return found.lastgroup if found else None


def is_rate(unit: str) -> bool:
    return bool(RATE_UNIT.fullmatch(unit))


@lru_cache(maxsize=256)
def bytes_in(unit: str) -> float:
    """For a unit of rate, in a second."""
    if is_rate(unit):
        return parse_rate(f"1 {rate_unit_in(unit)}") / 8
    if not unit.endswith("B") and "byte" not in unit.lower():  # `kb` may be bits, or a rate.
        raise ValueError(unit)
    return parse_size(f"1 {unit}")
