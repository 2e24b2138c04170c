"""Over-the-air aggregation: the clients send at once, and the channel adds up their updates.

Each first reports its metrics over its link. When all have, or the time is up, those that did send
their arrays as analog symbols, as in Zhu, Wang and Huang (arXiv 1812.11494) and in Wei and Shen.
"""

import math
from collections.abc import Mapping

import numpy as np
from flwr.app import Message

from testbed.codec.base import Arrays
from testbed.codec.layout import is_float
from testbed.core.errors import InputError
from testbed.core.events.message import RecordsCounted
from testbed.flower.metrics import WEIGHT, metrics_of
from testbed.flower.parcels import join, split
from testbed.flower.rounds import Rounds
from testbed.message.noise import NoisyChannel, add_noise

WHAT = "over the air the server hears only the mean of the updates"
FIX = "Remove noise.over_the_air to get each one."


def refusal(cause: str) -> InputError:
    return InputError(f"noise.over_the_air: the channel cannot add up the updates: {cause}. {FIX}")


class OverTheAir:
    def __init__(self, channel: NoisyChannel, symbol_rate: float, rounds: Rounds) -> None:
        self._channel, self._symbol_rate, self._rounds = channel, symbol_rate, rounds

    def combine(self, replies: Mapping[int, Message]) -> None:
        """Takes the air time, and puts the one noisy mean in the place of each reply's arrays."""
        if not replies:
            return
        parts = {client: split(reply.content) for client, reply in replies.items()}
        weights = [_weight_of(client, reply) for client, reply in replies.items()]
        mean = _mean({client: records for client, (_, records) in parts.items()}, weights)
        values = sum(array.size for arrays in mean.values() for array in arrays.values())
        seconds, number = values / self._symbol_rate, self._rounds.number
        # The heaviest client sends at full power, and the others at their share of its amplitude.
        gain = sum(weights) / max(weights)
        draw = self._channel.draw_for_sum(number, gain, seconds)
        self._rounds.driver.report(RecordsCounted("uplink", self._channel.reach(mean)))
        heard = add_noise(mean, draw, ())
        for client, (description, records) in parts.items():
            merged = {name: {**arrays, **heard[name]} for name, arrays in records.items()}
            replies[client].content = join(description, merged)
        self._rounds.await_updates(seconds)


def _weight_of(client: int, reply: Message) -> float:
    weight = metrics_of(reply).get(WEIGHT, math.nan)
    if not 0 <= weight < math.inf:
        raise refusal(f"client {client}'s reply has no '{WEIGHT}' of 0 or more to weight it by")
    return weight


def _mean(updates: Mapping[int, Mapping[str, Arrays]], weights: list[float]) -> dict[str, Arrays]:
    """Of the floats. Integers, such as a batch norm's counter, stay each client's own."""
    if not sum(weights):
        raise refusal(f"every reply's '{WEIGHT}' is 0")
    first, records = next(iter(updates.items()))
    arrays = [array for record in records.values() for array in record.values()]
    if 2 * sum(each.nbytes for each in arrays if is_float(each)) <= sum(a.nbytes for a in arrays):
        raise refusal("they hold no float arrays, as under secure aggregation or with trees")
    for client, others in updates.items():
        if _shapes(others) != _shapes(records):
            raise refusal(f"clients {first} and {client} send arrays of other names or sizes")
    shares = np.divide(weights, sum(weights))

    def mean(record: str, name: str) -> np.ndarray:
        pairs = zip(shares, updates.values(), strict=True)
        total = sum(share * update[record][name].astype(np.float64) for share, update in pairs)
        return np.asarray(total, records[record][name].dtype)

    return {
        record: {name: mean(record, name) for name, array in each.items() if is_float(array)}
        for record, each in records.items()
    }


def _shapes(records: Mapping[str, Arrays]) -> dict[tuple[str, str], tuple[int, ...]]:
    return {(record, n): a.shape for record, arrays in records.items() for n, a in arrays.items()}
