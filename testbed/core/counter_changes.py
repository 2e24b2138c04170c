"""The link's counters as what has changed, so that idle clients cost nothing to send or record."""

from collections.abc import Sequence
from itertools import compress, count
from operator import ne
from typing import Any

from testbed.core.events.link import AirTime, CountersChanged, LinkCounters


def changed_nodes(before: Sequence[object], now: Sequence[object]) -> list[int]:
    return list(compress(count(), map(ne, before, now)) if before else range(len(now)))


def changes(before: LinkCounters, now: LinkCounters) -> CountersChanged:
    up, down, *times = (
        {node: new[node] for node in changed_nodes(old, new)}
        for old, new in zip(_columns(before), _columns(now), strict=True)
    )
    return CountersChanged(now.uplink, now.downlink, up, down, times)


def with_changes(before: LinkCounters, changed: CountersChanged) -> LinkCounters:
    columns = [list(column) for column in _columns(before)]
    parts: list[dict[int, Any]] = [changed.client_uplinks, changed.client_downlinks]
    parts += changed.air_time
    for column, values in zip(columns, parts, strict=True):
        for node, value in values.items():
            column[node] = value
    up, down, *times = columns
    return LinkCounters(
        changed.uplink, changed.downlink, up, down, AirTime(*times) if times else None
    )


def _columns(counters: LinkCounters) -> list[list[Any]]:
    times = counters.air_time
    of_radio = [getattr(times, name) for name in AirTime.__struct_fields__] if times else []
    return [counters.client_uplinks, counters.client_downlinks, *of_radio]
