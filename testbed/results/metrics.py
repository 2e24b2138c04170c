"""Metrics in strict JSON, which has neither NaN nor the infinities."""

import math
from collections.abc import Mapping

_INFINITIES = {math.inf: "Infinity", -math.inf: "-Infinity"}


def to_json(metrics: Mapping[str, float]) -> dict[str, float | str]:
    """Python's `float` and JavaScript's `Number` read these spellings. NaN is written as null."""
    return {name: _INFINITIES.get(value, value) for name, value in metrics.items()}


def from_json(metrics: Mapping[str, float | str | None]) -> dict[str, float | None]:
    return {name: None if value is None else float(value) for name, value in metrics.items()}
