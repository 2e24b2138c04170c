"""Who holds which share of each cell, and at what power. The air hears of every change."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from testbed.control.settings import ControlSettings
from testbed.core.errors import InputError
from testbed.core.events import Event
from testbed.core.events.link import RadioAssigned
from testbed.core.topology import Topology

ROUNDING = 1e-6
Divide = Callable[[list[int], float], Mapping[int, float]]
"""Gives these clients shares that add up to no more than so much."""


def too_much(whose: str, total: float, most: float = 1.0) -> InputError:
    return InputError(f"{whose} add up to {total:.4g}, which is more than {most:.4g}. Lower them.")


class Band:
    def __init__(
        self, settings: ControlSettings, topology: Topology, report: Callable[[Event], None]
    ) -> None:
        self._radios, self._cells = settings.radios, set(settings.cells)
        self._topology, self._report = topology, report
        self.powers: dict[int, float] = {}
        """In watts."""
        self._assigned: dict[int, float] = {}
        self._unsent: dict[int, dict[int, float]] = defaultdict(dict)
        """By cell, the shares that were assigned since its last request."""
        self._held: dict[int, dict[int, float | None]] = defaultdict(dict)
        """By cell, the clients with an open request. None: the scheduler serves it."""
        self._most_open: dict[int, int] = defaultdict(int)

    def is_shared(self, client: int) -> bool:
        return client in self._radios or self._topology.parents[client] in self._cells

    def share_of(self, client: int) -> tuple[float, bool]:
        """What a client with an open request can count on, and whether that was granted."""
        cell = self._topology.parents[client]
        share = self._held[cell].get(client)
        return share or 1 / (self._most_open[cell] or 1), share is not None

    def assign(self, client: int, share: float) -> None:
        unsent = self._unsent[self._topology.parents[client]]
        if (total := sum(unsent.values()) - unsent.get(client, 0) + share) > 1 + ROUNDING:
            raise too_much("the shares of the band", total)
        self._assigned[client] = unsent[client] = share

    def set_power(self, client: int, watts: float) -> None:
        self.powers[client] = watts
        self._report(RadioAssigned({}, {client: watts}))

    def release(self, client: int) -> None:
        self._assigned.pop(client, None)
        self._unsent[self._topology.parents[client]].pop(client, None)
        if self.powers.pop(client, None) is not None:
            self._report(RadioAssigned({}, {client: None}))

    def open(self, clients: Iterable[int], training: bool, divide: Divide | None) -> None:
        """These clients have been sent a request. Without `divide`, they are treated alike."""
        by_cell = defaultdict(list)
        for client in filter(self.is_shared, clients):
            by_cell[self._topology.parents[client]].append(client)
        for cell, asked in by_cell.items():
            self._unsent.pop(cell, None)
            held = self._held[cell]
            self._most_open[cell] = max(self._most_open[cell] * bool(held), len(held) + len(asked))
            shares = self._shares(held, asked, training, divide)
            held |= shares
            if any(shares.values()):
                self._report(RadioAssigned(dict(shares), {}))

    def close(self, client: int) -> None:
        if self._held[self._topology.parents[client]].pop(client, None):
            self._report(RadioAssigned({client: None}, {}))

    def _shares(
        self,
        held: Mapping[int, float | None],
        asked: list[int],
        training: bool,
        divide: Divide | None,
    ) -> Mapping[int, float | None]:
        everyone = [*held, *asked]
        fixed = {client: self._assigned[client] for client in everyone if client in self._assigned}
        if fixed and not _fits(fixed.values(), len(everyone) - len(fixed), training):
            fixed = {}
        if not (fixed or divide):
            return dict.fromkeys(asked)
        kept = {c: share for c, share in held.items() if share and c not in fixed}
        rest = [client for client in everyone if client not in fixed and client not in kept]
        free = 1 - sum(fixed.values()) - sum(kept.values())
        if free < (ROUNDING if rest else -ROUNDING):
            # Earlier requests have taken it all, so they too are served anew.
            rest, free = [*kept, *rest], 1 - sum(fixed.values())
        if not rest:
            return fixed
        return {
            **fixed,
            **(divide(rest, free) if divide else dict.fromkeys(rest, free / len(rest))),
        }


def _fits(shares: Collection[float], others: int, training: bool) -> bool:
    """Shares are set with training in mind. An evaluation may ask other clients, or more."""
    total = sum(shares)
    if total <= 1 + (-ROUNDING if others else ROUNDING):
        return True
    if not training:
        return False
    fix = "Lower them, or undo earlier ones with network.release."
    if total > 1 + ROUNDING:
        cause = f"add up to {total:.4g}, which is more than 1"
    else:
        cause = f"leave nothing for the {others} without one"
    raise InputError(f"network.assign: the shares of the clients that now train {cause}. {fix}")
