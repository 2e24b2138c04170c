"""Distributions that stand in the place of a value, in whatever unit that value takes."""

import math
import re
from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from statistics import NormalDist
from typing import Any

from testbed.core.errors import suggest
from testbed.core.settings import BadKey
from testbed.core.units import parse_rate, parse_seconds, parse_size, split_quantity
from testbed.scenario.node_config import anchored

EXAMPLES = {
    "uniform": "[1Mbit, 10Mbit]",
    "loguniform": "[1Mbit, 100Mbit]",
    "normal": "{mean: 2s, std: 500ms, min: 100ms}",
    "lognormal": "{median: 2s, sigma: 0.5}",
    "exponential": "{mean: 2s}",
    "choice": "[lte, 3g], or {values: [lte, 3g], weights: [70%, 30%]}",
}
_PARAMETERS = {
    "normal": ("mean", "std"),
    "lognormal": ("median", "sigma"),
    "exponential": ("mean",),
}
_PREFIXED = re.compile(r"([mkMG]?)(m|W|J|Hz)")
_PREFIXES = {"m": 1e-3, "": 1.0, "k": 1e3, "M": 1e6, "G": 1e9}
_MAX_SIGMA = 10
_EDGE = 1e-15
_STANDARD = NormalDist()

_Function = Callable[[float], float]


@dataclass(frozen=True)
class Distribution:
    written: Any
    quantile: Callable[[float], Any] = field(compare=False)
    """From a number between 0 and 1 to a value as a scenario writes it."""
    median: Any = field(compare=False)
    """What stands for it where one value must, as in the server's run config."""


def is_distribution(value: object) -> bool:
    return isinstance(value, Mapping) and len(value) == 1 and next(iter(value)) in EXAMPLES


def parse_distribution(written: Mapping[str, Any], fractional: bool = False) -> Distribution:
    """Whole numbers without a unit give whole numbers, unless the key is `fractional`."""
    ((name, parameters),) = written.items()
    try:
        if name == "choice":
            return _choice(anchored(parameters))
        parse = _between if name.endswith("uniform") else _truncated
        quantile = parse(name, parameters, fractional)
    except ValueError as error:
        key = f"{name}.{error.key}" if isinstance(error, BadKey) else name
        raise BadKey(key, str(error)) from None
    return Distribution(dict(written), quantile, quantile(0.5))


def _choice(written: Any) -> Distribution:
    weighted = isinstance(written, Mapping) and written.keys() == {"values", "weights"}
    values = written["values"] if weighted else written
    if not (isinstance(values, list | tuple) and values):
        raise ValueError(f"write it like {EXAMPLES['choice']}.")
    given = written["weights"] if weighted else [1] * len(values)
    if not isinstance(given, list | tuple) or len(given) != len(values):
        raise BadKey("weights", f"list one for each of the {len(values)} values.")
    weights, unit, _ = _in_one_unit(given)
    if unit not in ("", "%") or min(weights) < 0 or not sum(weights):
        raise BadKey("weights", "write them like [70%, 30%] or [7, 3].")
    ends = list(accumulate(weights))
    usual = values[weights.index(max(weights))]
    return Distribution({"choice": written}, lambda p: values[bisect(ends, p * ends[-1])], usual)


def _between(name: str, written: Any, fractional: bool) -> Callable[[float], Any]:
    if isinstance(written, Mapping) and written.keys() == {"min", "max"}:
        written = [written["min"], written["max"]]
    if not isinstance(written, list | tuple) or len(written) != 2:
        raise ValueError(f"give its two ends, like {EXAMPLES[name]}.")
    (low, high), unit, whole = _in_one_unit(written)
    if low > high:
        raise ValueError(f"{written[0]} is more than {written[1]}. Put the lower end first.")
    if name == "loguniform" and low <= 0:
        raise ValueError(f"both ends must be above 0, like {EXAMPLES[name]}.")
    whole = whole and not fractional and (low, high) != (0, 1)
    if whole:  # Rounding would leave each end half of its share.
        low, high = low - 0.5, high + 0.5
    if name == "uniform":
        return lambda p: _written(low + p * (high - low), unit, whole)
    return lambda p: _written(low * (high / low) ** p, unit, whole)


def _truncated(name: str, written: Any, fractional: bool) -> Callable[[float], Any]:
    """Between `min` and `max`, with no heap of values at either."""
    if not isinstance(written, Mapping):
        raise ValueError(f"write it like {EXAMPLES[name]}.")
    known = (*_PARAMETERS[name], "min", "max")
    for key in (*written, *_PARAMETERS[name]):
        if key not in known:
            raise BadKey(key, f"unknown key. {suggest(key, known)}")
        if key not in written:
            raise BadKey(key, f"this key is required. Write it like {EXAMPLES[name]}.")
    keys = [key for key in known if key in written and key != "sigma"]
    numbers, unit, whole = _in_one_unit([written[key] for key in keys])
    values = dict(zip(keys, numbers, strict=True))
    cdf, inverse = _functions(name, values, written.get("sigma"))
    low, high = values.get("min", -math.inf), values.get("max", math.inf)
    first, last = cdf(low), cdf(high)
    whole = whole and not fractional and (low, high) != (0, 1)
    if last - first < 1e-9:
        raise ValueError("next to nothing lies between its min and max. Move them apart.")

    def quantile(p: float) -> Any:
        number = inverse(min(max(first + p * (last - first), _EDGE), 1 - _EDGE))
        return _written(min(max(number, low), high), unit, whole)

    return quantile


def _functions(name: str, values: dict[str, float], sigma: Any) -> tuple[_Function, _Function]:
    """The cumulative distribution function, and its inverse."""
    key = {"normal": "std", "lognormal": "median", "exponential": "mean"}[name]
    if (scale := values[key]) <= 0:
        raise BadKey(key, "it must be above 0. For one value, leave the distribution out.")
    if name == "normal":
        normal = NormalDist(values["mean"], scale)
        return normal.cdf, normal.inv_cdf
    if name == "exponential":
        return lambda x: -math.expm1(-max(x, 0) / scale), lambda p: -scale * math.log1p(-p)
    if type(sigma) not in (int, float) or not 0 < sigma <= _MAX_SIGMA:
        cause = f"it is the spread of the natural logarithm, above 0 and up to {_MAX_SIGMA}."
        raise BadKey("sigma", f"{cause} Write it like 0.5.")
    return (
        lambda x: _STANDARD.cdf(math.log(x / scale) / sigma) if x > 0 else 0.0,
        lambda p: scale * math.exp(sigma * _STANDARD.inv_cdf(p)),
    )


def _in_one_unit(values: Sequence[Any]) -> tuple[list[float], str, bool]:
    """The numbers, their unit, and whether all are whole and have none."""
    split = [split_quantity(value, "2s, 5Mbit or 0.1", signed=True) for value in values]
    unit = next((unit for _, unit in split if unit), "")
    kind, size = _measure(unit)
    numbers = []
    for value, (number, own) in zip(values, split, strict=True):
        own_kind, own_size = _measure(own)
        if own_kind != kind and (own or number):
            raise ValueError(f"{value} is not in {unit}. Write all its values in one unit.")
        numbers.append(float(number) * own_size / size)
    return numbers, unit, all(type(value) is int for value in values)


def _measure(unit: str) -> tuple[str, float]:
    """What a unit measures, and how large it is."""
    if unit in ("", "%"):
        return "number", 0.01 if unit else 1.0
    if unit.lower() in ("db", "dbm"):  # The spread of a power in dBm is in dB.
        return "level", 1.0
    if prefixed := _PREFIXED.fullmatch(unit):
        return prefixed[2], _PREFIXES[prefixed[1]]
    time, _, per = unit.partition("/")
    for kind, parse, text in (
        (f"time/{per}", parse_seconds, time),
        ("rate", parse_rate, unit),
        ("size", parse_size, unit),
    ):
        with suppress(ValueError):
            return kind, float(parse(f"1{text}"))
    return unit, 1.0


def _written(number: float, unit: str, whole: bool) -> int | float | str:
    """With few enough digits to read, and so the same when population.csv is read back."""
    if whole:
        return math.floor(number + 0.5)
    return f"{number:.6g}{unit}" if unit else float(f"{number:.6g}")
