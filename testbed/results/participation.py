"""How evenly the clients took part in training."""

from collections.abc import Iterable, Iterator
from typing import Any

from testbed.results.files import Row


class Participation:
    def __init__(self, clients: int) -> None:
        self._asked, self._delivered = [0] * clients, [0] * clients

    def counted(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Passes the rows of clients.csv on."""
        for row in rows:
            client, update = int(str(row["client"])), row["update"]
            self._asked[client] += update in ("delivered", "lost", "unfinished")
            self._delivered[client] += update == "delivered"
            yield row

    def details(self) -> dict[str, Any]:
        """By client, the rounds in which it was asked to train, and in which its update came."""
        return {"participation": {"asked": self._asked, "delivered": self._delivered}}

    def summary(self) -> dict[str, Any]:
        """`fairness` is Jain's index: 1 if all delivered equally often, 1/n if one alone did."""
        counts = self._delivered
        if not (squares := sum(count**2 for count in counts)):
            return {}
        fairness = round(sum(counts) ** 2 / (len(counts) * squares), 6)
        return {"participation": {"clients": sum(map(bool, counts)), "fairness": fairness}}
