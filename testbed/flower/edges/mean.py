"""The mean of an edge's updates, as in HierFAVG (Liu et al., arXiv:1905.06641)."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from numpy.typing import NDArray

from testbed.core.errors import InputError
from testbed.flower.edges.bundles import arrays_in
from testbed.flower.metrics import WEIGHT, WEIGHTS, metrics_of
from testbed.flower.parcels import Arrays, join, split, values_of

_LEGACY_STATUS = "fitres.status"


class CannotAverage(Exception):
    """Its text is the cause."""


def refusal(group: str, cause: str) -> InputError:
    return InputError(
        f"groups.{group}.edge: it cannot average what it gets, since {cause}. "
        "Write `aggregate: store` under `edge` to pass each reply on."
    )


def is_update(reply: Message) -> bool:
    """A client of the legacy API may also fail by the status in its reply."""
    if not reply.has_content():
        return False
    return _LEGACY_STATUS not in reply.content or not reply.content[_LEGACY_STATUS].get("code")


def mean_of(replies: Mapping[int, Message], left_out: Callable[[str], None]) -> RecordDict:
    """Weighted by `num-examples`, whose sum it holds. `left_out` hears of what has no mean."""
    weights = [_weight_of(client, reply) for client, reply in replies.items()]
    total = sum(weights)
    shares = [weight / total if total else 1 / len(weights) for weight in weights]
    parts = {client: split(reply.content) for client, reply in replies.items()}
    first, (description, records) = next(iter(parts.items()))
    _check_numbers(first, records)
    for client, (_, others) in parts.items():
        if _layout(others) != _layout(records):
            raise CannotAverage(f"clients {first} and {client} send arrays of other names or sizes")
    means = {
        record: {
            name: _mean_array([each[record][name] for _, each in parts.values()], shares)
            for name in arrays
        }
        for record, arrays in records.items()
    }
    content = join(description, means)
    for name, record in content.items():
        if not isinstance(record, ArrayRecord):
            theirs: list[Any] = [reply.content.get(name, {}) for reply in replies.values()]
            _average_values(name, record, theirs, shares, left_out)
    return content


def with_model(request: RecordDict, mean: RecordDict) -> dict[str, ArrayRecord]:
    """The request's records that the next edge round starts from the mean."""
    sent, replied = arrays_in(request), arrays_in(mean)
    changed: dict[str, ArrayRecord] = {}
    for name, record in replied.items():
        shapes = _shapes(values_of(record)).items()
        # The legacy API sends `fitins.parameters` and gets `fitres.parameters`.
        names = [name] if name in sent else [each for each in sent if each not in replied]
        fitting = [each for each in names if shapes <= _shapes(values_of(sent[each])).items()]
        if len(fitting) > 1 or changed.keys() & fitting:
            raise CannotAverage("its next edge round cannot tell which record is the model")
        for each in fitting:
            changed[each] = ArrayRecord({**sent[each], **record})
    if not changed:
        raise CannotAverage("no record of the replies is a model to start its next edge round from")
    return changed


def _weight_of(client: int, reply: Message) -> float:
    weight = metrics_of(reply).get(WEIGHT)
    if weight is None:
        raise CannotAverage(f"client {client}'s reply has no '{WEIGHT}' among its metrics")
    if not 0 <= weight < math.inf:
        raise CannotAverage(f"client {client}'s '{WEIGHT}' is {weight:g}")
    return weight


def _check_numbers(client: int, records: Mapping[str, Arrays]) -> None:
    if not any(records.values()):
        raise CannotAverage(f"client {client}'s reply holds no arrays")
    for record, arrays in records.items():
        for name, values in arrays.items():
            if values.dtype == np.uint8 and values.ndim == 1:
                where = f"'{name}' in client {client}'s record '{record}'"
                raise CannotAverage(f"{where} holds bytes, as trees do, and no weights")


def _shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: values.shape for name, values in arrays.items()}


def _layout(records: Mapping[str, Arrays]) -> dict[str, dict[str, tuple[int, ...]]]:
    return {record: _shapes(arrays) for record, arrays in records.items()}


def _mean_array(arrays: Sequence[NDArray[Any]], shares: Sequence[float]) -> NDArray[Any]:
    """Integers, such as a batch norm's counter, become float64, as they do in Flower's FedAvg."""
    total = np.zeros(arrays[0].shape)
    for values, share in zip(arrays, shares, strict=True):
        total += values * np.float64(share)
    return total.astype(np.result_type(*{values.dtype for values in arrays}, 1.0))


def _average_values(
    name: str,
    record: Any,
    theirs: Sequence[Any],
    shares: Sequence[float],
    left_out: Callable[[str], None],
) -> None:
    """In place, for a record of metrics or settings. A value on which all agree stays as it is."""
    for key in list(record):
        values = [each.get(key) for each in theirs]
        if key in WEIGHTS and all(isinstance(value, int | float) for value in values):
            record[key] = sum(values)
        elif any(value != values[0] for value in values):
            is_metric = isinstance(record, MetricRecord) or name.endswith("metrics")
            if is_metric and _are_alike_numbers(values):
                record[key] = np.average(values, axis=0, weights=shares).tolist()
            else:
                del record[key]
                left_out(f"{name}.{key}")
    for key in sorted({key for each in theirs for key in each} - set(theirs[0])):
        left_out(f"{name}.{key}")


def _are_alike_numbers(values: Sequence[Any]) -> bool:
    arrays = [np.asarray(value) for value in values]
    return all(each.dtype.kind in "iuf" and each.shape == arrays[0].shape for each in arrays)
