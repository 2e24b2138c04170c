"""Which clients their `availability` has offline now."""

import heapq
import math
from collections.abc import Iterator, Set

from testbed.core.availability import Availability
from testbed.core.events.learning import Availabilities
from testbed.flower.rounds import Rounds

OFFLINE = "it is offline, as its availability asks"
WENT_OFFLINE = "it went offline, as its availability asks"
_ROUNDING = 1e-6


class Presence:
    """Callers hold the driver's lock. Until round 1 begins, all is as it will be then."""

    def __init__(self, rounds: Rounds, availabilities: Availabilities = (), seed: int = 0) -> None:
        self._rounds = rounds
        self._changes: dict[int, Iterator[float]] = {}
        for written, clients in availabilities:
            availability = Availability.model_validate(written)
            self._changes |= {client: availability.changes(seed, client) for client in clients}
        self._offline = set(self._changes)
        self._next = {client: next(changes) for client, changes in self._changes.items()}
        self._queue = sorted((at, client) for client, at in self._next.items())
        self._patience: float | None = None
        self._needed_early = False

    def offline(self) -> Set[int]:
        if not self._queue or (self._needed_early and not self._rounds.number):
            return frozenset()
        now = self._rounds.elapsed() + _ROUNDING
        while self._queue[0][0] <= now:
            client = self._queue[0][1]
            self._offline ^= {client}
            self._next[client] = next(self._changes[client])
            heapq.heapreplace(self._queue, (self._next[client], client))
        return self._offline

    def seconds_left(self, client: int) -> float:
        """Until it goes offline, which is 0 if it is."""
        if client in self.offline():
            return 0.0
        if client not in self._next or not self._rounds.number:
            return math.inf
        return max(self._next[client] - self._rounds.elapsed(), _ROUNDING)

    def await_more(self) -> float | None:
        """For a server that wants more clients: the seconds until it should look again, or None.

        It waits until each client that was offline as it began to wait has been back.
        """
        if not (offline := self.offline()):
            return None
        if not self._rounds.number:  # No time passes yet, so all come to set the job up.
            self._needed_early = True
            return 0.0
        if self._patience is None:
            returns = filter(math.isfinite, map(self._next.__getitem__, offline))
            self._patience = max(returns, default=0.0)
        if self._queue[0][0] > self._patience:
            return None
        return self._queue[0][0] - self._rounds.elapsed()

    def moved_on(self) -> None:
        self._patience = None
