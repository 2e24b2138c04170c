"""Numbers for the results, from the records of either API style."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

from flwr.app import ConfigRecord, Message, MetricRecord

WEIGHT = "num-examples"
MOST_NUMBERS = 100
_LEGACY_WEIGHT = "num_examples"
WEIGHTS = (WEIGHT, _LEGACY_WEIGHT)
_LEGACY_RECORDS = ("fitres.metrics", "evaluateres.metrics")


def numbers_in(values: Mapping[str, Any] | None, prefix: str = "") -> dict[str, float]:
    """Lists and arrays give `recall.0`, `recall.1`, and mappings `recall.cat`. Text is left out."""
    return {
        column: number
        for name, value in (values or {}).items()
        if _size(value) <= MOST_NUMBERS
        for column, number in _flat(f"{prefix}{name}", value)
    }


def oversized(values: Mapping[str, Any] | None) -> list[str]:
    """The names that `numbers_in` leaves out for their size."""
    return [name for name, value in (values or {}).items() if _size(value) > MOST_NUMBERS]


def _flat(name: str, value: Any) -> Iterator[tuple[str, float]]:
    if hasattr(value, "tolist"):  # NumPy's and torch's arrays and scalars.
        value = value.tolist()
    if isinstance(value, Real):
        yield name, float(value)
    for key, item in _parts(value):
        yield from _flat(f"{name}.{key}", item)


def _size(value: Any) -> int:
    if hasattr(value, "tolist") and hasattr(value, "shape"):
        return math.prod(value.shape)
    return int(isinstance(value, Real)) + sum(_size(item) for _, item in _parts(value))


def _parts(value: Any) -> Iterable[tuple[object, Any]]:
    if isinstance(value, Mapping):
        return value.items()
    return enumerate(value) if isinstance(value, list | tuple) else ()


def metrics_of(reply: Message) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for name, record in reply.content.items() if reply.has_content() else ():
        legacy = name in _LEGACY_RECORDS and isinstance(record, ConfigRecord)
        if legacy or isinstance(record, MetricRecord):
            metrics |= numbers_in(record)
    if _LEGACY_WEIGHT in metrics:
        metrics.setdefault(WEIGHT, metrics.pop(_LEGACY_WEIGHT))
    return metrics


def weighted_mean(replies: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Each metric over the replies that have it, weighted by their numbers of examples."""
    sums: dict[str, float] = defaultdict(float)
    weights: dict[str, float] = defaultdict(float)
    for metrics in replies:
        weight = metrics.get(WEIGHT, 1.0)
        for name, value in metrics.items():
            if name != WEIGHT and weight > 0:
                sums[name] += weight * value
                weights[name] += weight
    return {name: total / weights[name] for name, total in sums.items()}
