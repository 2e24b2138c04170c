"""Flower waits for ever for its minimum of clients. Here it waits only for those that will come."""

import random
import threading
from collections.abc import Callable, Sequence
from types import FrameType

from flwr.serverapp import Grid

from testbed.core.errors import RunError
from testbed.flower.exchanges import Exchanges

PATIENCE_SECONDS = 5.0
_POLLS_OF_A_LOOP = 3
_MOST_POLLS = 100_000  # The virtual clock stands still in a loop that never sleeps.
_SPIN, _NAP = 1e-3, 0.1  # So where it waits for offline clients, it is made to sleep.


class Quorum:
    def __init__(self, exchanges: Exchanges) -> None:
        self._exchanges = exchanges
        self._rounds = exchanges.rounds
        self.policy: Callable[[list[int], int], list[int]] | None = None
        """The scenario's `selection`, unless that is `random`."""
        self._polls: dict[tuple[str, int], tuple[int, float]] = {}
        """For each line that asks for the nodes: how often, and since when."""

    def sample_nodes(
        self, grid: Grid, min_available_nodes: int, sample_size: int
    ) -> tuple[list[int], list[int]]:
        self.require(max(min_available_nodes, sample_size))
        nodes = list(grid.get_node_ids())
        return self.select(nodes, min(sample_size, len(nodes))), nodes

    def selects(self) -> bool:
        """Whether a policy takes the place of the strategy's random draw, which is now due."""
        return bool(self.policy) and self._rounds.choosing

    def select(self, nodes: list[int], count: int) -> list[int]:
        if self.policy and self.selects() and count:
            return self.policy(nodes, count)
        return random.sample(nodes, count)

    def require(self, wanted: int) -> None:
        """Refuses more than the scenario has. While clients are down, the rest go on alone."""
        self.moved_on()
        clients = self._exchanges.clients
        if wanted > clients:
            raise RunError(
                f"In round {self._rounds.number} the strategy waits for {wanted} clients, but the "
                f"scenario has {clients}. Set `clients: {wanted}`, or lower the strategy's minimum."
            )
        if wanted > (present := self._await(wanted)):
            self._rounds.notice(
                "quorum",
                f"The strategy wants {wanted} clients, and went on with the {present} still up.",
            )

    def _await(self, wanted: int) -> int:
        """Waits for clients that are offline, and returns how many are up."""
        exchanges, driver = self._exchanges, self._rounds.driver
        with driver.lock:
            while True:
                offline = exchanges.presence.offline()
                down = len(offline) + sum(client not in offline for client in exchanges.lost)
                present = exchanges.clients - down
                if present >= wanted or (seconds := exchanges.presence.await_more()) is None:
                    return present
                driver.wait(driver.now() + seconds)

    def moved_on(self) -> None:
        self._polls.clear()

    def listed(self, caller: FrameType) -> list[int]:
        """The clients that the app is told of.

        An app's own loop that waits for more is told of those that are down, too. They fail at
        once, so the round is played without them.
        """
        everyone: Sequence[int] = range(self._exchanges.clients)
        if self._is_waiting(caller):
            return list(everyone)
        with self._rounds.driver.lock:
            lost, offline = dict(self._exchanges.lost), self._exchanges.presence.offline()
            everyone = [each for each in everyone if each not in offline] if offline else everyone
        # Without a strategy, the list is for the round that the next exchange will start.
        coming = self._rounds.number + (not self._rounds.announced)
        return [each for each in everyone if each not in lost or lost[each].back_in == coming]

    def _more_will_come(self, spins: bool) -> bool:
        driver = self._rounds.driver
        with driver.lock:
            seconds = self._exchanges.presence.await_more()
            if seconds and spins:
                driver.wait(driver.now() + min(seconds, _NAP))
        return seconds is not None

    def _is_waiting(self, caller: FrameType) -> bool:
        """Whether one line asks for the nodes again and again, with nothing sent in between."""
        in_flower = caller.f_globals.get("__name__", "").startswith("flwr.")
        in_background = threading.current_thread() is not threading.main_thread()
        if in_flower or in_background or self._exchanges.open:
            return False
        file, line, now = caller.f_code.co_filename, caller.f_lineno, self._rounds.driver.now()
        count, since = self._polls.get((file, line), (0, now))
        if count + 1 >= _POLLS_OF_A_LOOP and self._more_will_come(spins=now - since < _SPIN):
            self._polls[file, line] = (count, self._rounds.driver.now())
            return False
        self._polls[file, line] = (count + 1, since)
        if count > (_POLLS_OF_A_LOOP if now - since > PATIENCE_SECONDS else _MOST_POLLS):
            raise RunError(
                f"The app waits for more clients ({file}, line {line}), but the scenario has "
                f"{self._exchanges.clients}. Raise `clients`, or lower the app's minimum."
            )
        return any(count >= _POLLS_OF_A_LOOP for count, _ in self._polls.values())
