"""Weighting updates by each client's chance of arriving, so that bad links keep their share.

If client k has the share a of the data and its update arrives with chance s, then
w + sum(a / s * (w_k - w)) over the updates that came is unbiased. A strategy averages over those
that came, so each update is stretched until that average is this sum.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from statistics import fmean

from testbed.codec.base import Arrays
from testbed.core.events import Event
from testbed.message.holes import stretch
from testbed.message.parcel import Parcel
from testbed.message.roles import COMPARABLE, counterpart, must_be_exact, resembles


class ArrivalWeighting:
    def __init__(self, report: Callable[[Event], None] = lambda _: None) -> None:
        self._report = report
        self._asked: Counter[int] = Counter()
        self._arrived: Counter[int] = Counter()
        self._examples: dict[int, float] = {}

    def apply(
        self,
        requests: Mapping[int, Parcel],
        replies: Mapping[int, Parcel],
        examples: Mapping[int, float],
    ) -> dict[int, Parcel]:
        """The replies of one training exchange, given the weights that the strategy will use."""
        self._asked.update(requests.keys())
        self._arrived.update(replies.keys())
        self._examples |= examples
        usual = fmean(self._examples.values()) if self._examples else 1.0
        weights = {client: self._examples.get(client, usual) for client in requests}
        present = sum(weights[client] for client in replies) / (sum(weights.values()) or 1)
        return {
            client: _stretched(
                reply, requests[client], present * self._asked[client] / self._arrived[client]
            )
            for client, reply in replies.items()
        }


def _stretched(reply: Parcel, request: Parcel, factor: float) -> Parcel:
    if factor == 1:
        return reply
    records = {name: _update(arrays, request, factor) for name, arrays in reply.records.items()}
    return Parcel(reply.header, records)


def _update(arrays: Arrays, request: Parcel, factor: float) -> Arrays:
    for model in request.records.values():
        if resembles(arrays, model, COMPARABLE):
            trained = (
                name
                for name, array in arrays.items()
                if not must_be_exact(array) and counterpart(name, array, model) is not None
            )
            return stretch(arrays, model, trained, factor)
    return arrays
