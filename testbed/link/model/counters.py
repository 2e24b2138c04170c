"""The model's counts, as the event that carries them."""

from testbed.core.events.link import Counts, LinkCounters
from testbed.core.topology import Topology
from testbed.link.model.state import State, Table
from testbed.link.radio.accounts import air_time

_FIELDS = list(Counts.__struct_fields__)


def read_counters(state: State, topology: Topology) -> LinkCounters:
    uplinks = state.links[topology.toward("uplink")]
    downlinks = state.links[topology.toward("downlink")].copy()
    downlink = _sum(downlinks[: topology.clients])
    # A broadcast packet counts once, and its drops as the mean over the clients. It has used the
    # link if any queue took it.
    for clients in filter(None, map(topology.clients_of, topology.inner_nodes)):
        rows = downlinks[clients]
        for name in ("packets", "wire_bytes", "air_bytes"):
            downlink[name] += int(state.links[name][rows["cell"][0]])
        downlink["air_bytes"] -= int(rows["copies_air_bytes"].sum())
        for name in ("dropped", "overflowed"):
            copies = int(rows[f"copies_{name}"].sum())
            downlink[name] += copies // len(clients) - copies
    for name in ("packets", "wire_bytes"):
        downlinks[name] += state.links[name][downlinks["cell"]]
    return LinkCounters(
        uplink=Counts(**_sum(uplinks[: topology.clients])),
        downlink=Counts(**downlink),
        client_uplinks=[Counts(*row) for row in uplinks[_FIELDS].tolist()],
        client_downlinks=[Counts(*row) for row in downlinks[_FIELDS].tolist()],
        air_time=air_time(state.radio, topology) if state.radio else None,
    )


def _sum(rows: Table) -> dict[str, int]:
    return {name: int(rows[name].sum()) for name in _FIELDS}
