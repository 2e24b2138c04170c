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
from testbed.core.events.message import UpdatesWeighted
from testbed.message.erasures import stretch
from testbed.message.exact import is_lossless
from testbed.message.parcel import Parcel
from testbed.message.prediction import best_reference, counterparts, is_update


class ArrivalWeighting:
    def __init__(self, report: Callable[[Event], None] = lambda _: None) -> None:
        self._report, self._reported = report, False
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
        weighted = {}
        for client, reply in replies.items():
            factor = present * self._asked[client] / self._arrived[client]
            origins = _origins(reply, requests[client])
            if origins and not self._reported:
                self._reported = True
                self._report(UpdatesWeighted())
            weighted[client] = reply if factor == 1 else _stretched(reply, origins, factor)
        return weighted


def _origins(reply: Parcel, request: Parcel) -> dict[str, Arrays]:
    """For each record that is an update, what it is measured from: nothing, if it is a step."""
    origins = {}
    for record, arrays in reply.records.items():
        if (nearest := best_reference(arrays, request.records)[0]) is not None:
            origins[record] = request.records[nearest]
        elif is_update(arrays, request.records.values()):
            origins[record] = {}
    return origins


def _stretched(reply: Parcel, origins: Mapping[str, Arrays], factor: float) -> Parcel:
    records = dict(reply.records)
    for record, origin in origins.items():
        arrays = records[record]
        names = counterparts(arrays, origin) if origin else arrays
        lossy = [name for name in names if not is_lossless(arrays[name])]
        records[record] = stretch(arrays, origin, lossy, factor)
    return Parcel(reply.header, records)
