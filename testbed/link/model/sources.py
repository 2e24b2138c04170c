"""From the settings of competing traffic to its table, and from that to a report."""

from typing import Any

from testbed.core.compiler import compile_for
from testbed.core.seeds import derive_seed
from testbed.link.model.state import State
from testbed.link.model.traffic import compete_everywhere, start_sources
from testbed.link.network import NetworkSpec, places_of


def count_sources(network: NetworkSpec) -> int:
    return sum(len(place.sources) for place in places_of(network))


def fill_sources(state: State, network: NetworkSpec) -> None:
    if not len(state.sources):
        return
    used = 0
    for name, direction, number, is_cell, sources in places_of(network):
        queue = state.links[state.links[number].cell if is_cell else number]
        queue.first_source, queue.sources = used, len(sources)
        for index, source in enumerate(sources):
            row = state.sources[used + index]
            row["size"], row.interval = source.size, 8 * source.size / source.rate
            row.mean_on, row.mean_off = source.mean_on or 0, source.mean_off or 0
            row.key = derive_seed(network.seed, "traffic", name, direction, index)
        used += len(sources)
    compile_for(start_sources, state)(state)
    compile_for(compete_everywhere, state, 0.0)  # So that the end of the run need not wait.


def traffic_rows(state: State, network: NetworkSpec, now: float) -> list[dict[str, Any]]:
    """What each source has offered by now."""
    if not len(state.sources):
        return []
    compile_for(compete_everywhere, state, 0.0)(state, now)
    queues = [place[:2] for place in places_of(network) for _ in place.sources]
    return [
        {"queue": name, "direction": direction, "packets": int(row.packets)}
        | {"wire_bytes": int(row.packets * row["size"]), "overflowed": int(row.overflowed)}
        for (name, direction), row in zip(queues, state.sources, strict=True)
    ]
