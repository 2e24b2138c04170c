"""When a run first reached its target, and what it had spent by then."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from testbed.results.files import Row

_FALLS = re.compile(
    r"loss|err|mse|mae|perplexity|ppl|gap|distance|norm|regret|entropy|nll"
    r"|(?<![a-z])(?:ber|bler|cer|wer)(?![a-z])"
)


def falls(metric: str) -> bool:
    """Whether lower is better, going by the metric's name."""
    name = metric.lower()
    return bool(_FALLS.search(name)) and not name.endswith(("accuracy", "acc"))


@dataclass(frozen=True)
class Spent:
    round: int
    seconds: float
    wire_bytes: int
    """In both directions."""


def reach(rounds: Iterable[Row], metric: str, value: float) -> Spent | None:
    sign = -1 if falls(metric) else 1
    seconds = wire_bytes = 0.0
    for row in rounds:
        seconds += row["seconds"]
        wire_bytes += row["gnb_bytes"] + row["ue_bytes"]
        if row.get(metric) is not None and sign * row[metric] >= sign * value:
            return Spent(int(row["round"]), round(seconds, 6), int(wire_bytes))
    return None
