"""What each client did in each round, and why its update did not count, if it did not."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from testbed.core.events.learning import (
    OVERDUE,
    ClientWorked,
    MessageSent,
    ReplyMissed,
    RoundEnded,
    StaleUpdate,
)
from testbed.results.files import Row
from testbed.results.spill_store import SpillStore
from testbed.results.transfers import microseconds

COLUMNS = (
    "round",
    "client",
    "group",
    "compute_seconds",
    "update",
    "cause",
    "staleness",
    "distance",
    "path_loss_db",
    "snr_db",
    "airtime_seconds",
    "uplink_bytes",
    "downlink_bytes",
    "compute_joules",
    "radio_joules",
)


def significant(amount: float) -> float:
    """Without the noise of summing floats, however small it is."""
    return amount if isinstance(amount, int) else float(f"{amount:.9g}")


@dataclass(slots=True)
class _ClientRound:
    """One client's part in one round."""

    asked: list[str] = field(default_factory=list)
    """The kind of each request."""
    work: list[ClientWorked] = field(default_factory=list)
    missed: list[ReplyMissed] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)
    """The kind of each request that was under way when the app returned."""
    absence: str = ""
    awaited: int = 0
    """Updates that were open as the round ended, less those that have arrived since."""
    staleness: int = 0
    """How many rounds later its last update arrived."""
    costs: dict[str, float] = field(default_factory=dict)
    """By column."""

    def update(self, round_finished: bool) -> str:
        if any(miss.kind == "train" for miss in self.missed):
            return "lost"
        if self.awaited > 0:
            return "unfinished"
        if "train" not in self.asked:
            return "absent" if self.absence else "not asked"
        return "delivered" if round_finished else "unfinished"

    def row(self, round_finished: bool) -> Row:
        # A client that was asked and never reported may have computed for any length of time.
        unknown = self.asked and not self.work
        causes = dict.fromkeys(f"{miss.kind}: {miss.cause}" for miss in self.missed)
        # A client that goes offline stops its work as at a deadline, though none has passed.
        gone_early = {miss.kind for miss in self.missed} - {
            miss.kind for miss in self.missed if miss.timed_out
        }
        for work in self.work:
            if work.error == OVERDUE and work.kind in gone_early:
                continue
            if work.error and not any(work.error in cause for cause in causes):
                causes[work.error] = None
        return {
            "compute_seconds": None
            if unknown
            else microseconds(sum(work.compute_seconds for work in self.work)),
            "update": self.update(round_finished),
            "cause": "; ".join(causes) or self.absence,
            "staleness": self.staleness if self.update(round_finished) == "delivered" else None,
            **{column: significant(amount) for column, amount in self.costs.items()},
            **{
                f"{work.kind}.{name}": value
                for work in self.work
                for name, value in work.metrics.items()
            },
        }


class Clients:
    """All clients' parts in all rounds of a run."""

    def __init__(self, groups: Sequence[str | None], folder: Path, list_idle: bool = True) -> None:
        """Without `list_idle`, a client that a round did not ask has no row, and costs nothing."""
        self._groups = groups
        self._list_idle = list_idle
        self.store = SpillStore[dict[int, _ClientRound]](folder, lambda: defaultdict(_ClientRound))
        self.absent: dict[int, str] = {}
        """The clients that have no process now, with the cause."""

    def add(self, event: MessageSent | ClientWorked | ReplyMissed | StaleUpdate) -> None:
        part = self.store.edit(event.round)[event.client]
        match event:
            case MessageSent(direction="downlink"):
                part.asked.append(event.kind)
            case ClientWorked():
                part.work.append(event)
            case ReplyMissed(unfinished=True):
                part.unfinished.append(event.kind)
            case ReplyMissed():
                part.missed.append(event)
            case StaleUpdate():
                part.awaited -= 1
                part.staleness = event.staleness

    def spend(self, round: int, client: int, column: str, amount: float) -> None:
        costs = self.store.edit(round)[client].costs
        costs[column] = costs.get(column, 0) + amount

    def end_round(self, ended: RoundEnded) -> None:
        parts = self.store.edit(ended.round)
        for client, cause in self.absent.items():
            parts[client].absence = cause
        for client in ended.awaited:
            parts[client].awaited += 1

    def replies(self, round: int, kind: str) -> tuple[int, int]:
        """How many replies of a kind were expected, and how many of them came."""
        expected = delivered = 0
        for part in self.store.read(round).values():
            missed = [*(miss.kind for miss in part.missed), *part.unfinished].count(kind)
            asked = max(part.asked.count(kind), missed)
            expected += asked
            delivered += asked - missed
        return expected, delivered

    def timeouts(self, round: int) -> int:
        parts = self.store.read(round).values()
        return sum(miss.timed_out for part in parts for miss in part.missed)

    def missed_any(self, round: int) -> bool:
        return any(part.missed or part.unfinished for part in self.store.read(round).values())

    def rows(self, round: int, finished: bool = True) -> list[Row]:
        parts, idle = self.store.read(round), _ClientRound().row(finished)
        return [
            {"round": round, "client": client, "group": self._groups[client]}
            | dict(parts[client].row(finished) if client in parts else idle)
            for client in (range(len(self._groups)) if self._list_idle else sorted(parts))
        ]
