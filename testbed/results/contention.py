"""Estimates how much longer the rounds took because the apps had to share this machine's CPUs."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping

from testbed.core.events.learning import CpuWaited, RoundEnded
from testbed.core.nodes import SERVER


class Contention:
    """Clients wait side by side, so only the worst of them counts, together with the server."""

    def __init__(self, limited: Container[int]) -> None:
        self.by_part: dict[str, float] = defaultdict(float)
        self._limited = limited
        self._by_node: dict[int, float] = defaultdict(float)
        self._by_round: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        self._earlier_rounds = 0.0
        self._rounds: Counter[bool] = Counter()
        """By whether they ended with updates under way."""

    def add(self, wait: CpuWaited) -> None:
        if wait.node not in self._limited:  # The scenario asks for a limited client to be slow.
            self.by_part[wait.part] += wait.seconds
            self._by_node[wait.node] += wait.seconds
            self._by_round[wait.round][wait.node] += wait.seconds

    def close(self, ended: RoundEnded) -> None:
        self._rounds[bool(ended.updates_open)] += 1
        for number in [number for number in self._by_round if number < ended.round]:
            self._earlier_rounds += _delay(self._by_round.pop(number))

    def seconds(self) -> float:
        if self._rounds[True] > self._rounds[False]:  # Asynchronous rounds overlap.
            return _delay(self._by_node)
        return self._earlier_rounds + sum(map(_delay, self._by_round.values()))


def _delay(waits: Mapping[int, float]) -> float:
    clients = (seconds for node, seconds in waits.items() if node != SERVER)
    return waits.get(SERVER, 0.0) + max(clients, default=0.0)
