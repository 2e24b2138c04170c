"""When a run first reached its target, and what it had spent by then."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from testbed.results.files import Row
from testbed.scenario.study import Target


@dataclass(frozen=True)
class Spent:
    """Bytes are those of both directions."""

    round: int
    seconds: float
    wire_bytes: int
    air_bytes: int
    energy_joules: float | None = None
    """Of all clients. None for a scenario with neither `energy` nor `radio`."""


def air_bytes(row: Row, ends: Iterable[str] = ("gnb", "ue")) -> float:
    """What a round sent. Format 1 counted only what was offered to the link."""
    return sum(row.get(f"{end}_air_bytes", row[f"{end}_bytes"]) for end in ends)


def spent_until(rounds: Iterable[Row], target: Target) -> Spent | None:
    seconds = offered = sent = 0.0
    joules = None
    for row in rounds:
        if row.get("energy_joules") is not None and not math.isnan(row["energy_joules"]):
            joules = round((joules or 0.0) + row["energy_joules"], 9)
        seconds += row["seconds"]
        offered += row["gnb_bytes"] + row["ue_bytes"]
        sent += air_bytes(row)
        if (value := row.get(target.metric)) is not None and target.is_met_by(value):
            return Spent(int(row["round"]), round(seconds, 6), int(offered), int(sent), joules)
    return None
