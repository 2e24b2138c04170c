"""Decides when failing clients mean a failed run."""

from collections import defaultdict
from collections.abc import Iterable

from testbed.core.errors import RunError
from testbed.flower.rounds import Rounds


class FailurePolicy:
    """Counts errors and deaths for each kind of request. What the link loses is no failure."""

    def __init__(self, rounds: Rounds) -> None:
        self._rounds = rounds
        self._causes: dict[str, dict[int, str]] = defaultdict(dict)
        self._succeeded: set[str] = set()
        self._ever_trained = False

    def failed(self, kind: str, client: int, cause: str) -> None:
        self._causes[kind][client] = cause

    def succeeded(self, kind: str) -> None:
        self._succeeded.add(kind)
        self._ever_trained |= kind == "train"

    def after_exchange(self, kind: str, present: Iterable[int]) -> RunError | None:
        """An error once every client has failed, with no success since the first did."""
        causes = self._causes[kind]
        if kind in self._succeeded:
            self._succeeded.remove(kind)
            causes.clear()
        if not causes or any(client not in causes for client in present):
            return None
        if all("No evaluate function" in cause for cause in causes.values()):
            text = "The strategy asks clients to evaluate, but the ClientApp has no such function."
            self._rounds.notice("evaluate", text)  # Many apps run like this on Flower.
            return None
        return self._error(kind, f"Every client failed in round {self._rounds.number} ({kind}).")

    def at_end(self) -> RunError | None:
        if self._causes["train"] and not self._ever_trained:
            return self._error("train", "No update arrived in any round, and clients failed.")
        return None

    def _error(self, kind: str, headline: str) -> RunError:
        clients_by_cause = defaultdict(list)
        for client, cause in sorted(self._causes[kind].items()):
            clients_by_cause[cause].append(f"client {client}")
        lines = [f"{', '.join(clients)}: {cause}" for cause, clients in clients_by_cause.items()]
        return RunError("\n".join([headline, *lines]))
