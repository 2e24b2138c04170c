"""From settings to tables."""

import numpy as np

from testbed.core.nodes import DIRECTIONS
from testbed.core.seeds import derive_seed
from testbed.core.topology import Topology
from testbed.link.model import state as tables
from testbed.link.model.shaper import capacity_until
from testbed.link.model.sources import count_sources, fill_sources
from testbed.link.model.state import BEFORE_THE_CLOCK, NO_LINK, NO_SLOT, State, Table, table
from testbed.link.network import NetworkSpec
from testbed.link.radio.build import build_radio
from testbed.link.radio.tables import RadioState
from testbed.link.settings import Phase
from testbed.link.traces.recording import Recording

MAX_BYTES_UNDER_WAY = 2**31
MAX_EVENTS = 2**22
_AS_GOOD_AS_ALL = 1 - 1e-6  # Beyond this loss, the gaps between bursts are too short for the clock.


def build_state(network: NetworkSpec, now: float) -> State:
    """The links of a network, with a clock that has not started."""
    topology = network.topology
    cells = [(parent, direction) for parent in topology.inner_nodes for direction in DIRECTIONS]
    # Clients of one group have the same objects, and share their rows of phases.
    kinds = {id(link): link for link in network.links}
    timelines: dict[tuple[object, str], tuple[Phase, ...]] = {
        (kind, direction): getattr(link, direction).phases()
        for kind, link in kinds.items()
        for direction in DIRECTIONS
    }
    timelines |= {(cell, "cell"): (phase,) for cell in cells if (phase := network.cell(*cell))}
    phases = [phase for timeline in timelines.values() for phase in timeline]
    recordings = list(dict.fromkeys(phase.trace.recording for phase in phases if phase.trace))
    state = State(
        totals=table(tables.TOTALS, 1),
        links=table(tables.LINK, topology.link_count + len(cells) + 1),
        phases=table(tables.PHASE, len(phases) + len(timelines)),
        trace_seconds=np.concatenate([[], *(recording.seconds for recording in recordings)]),
        trace_bytes=np.concatenate([[], *(recording.carried for recording in recordings)]),
        losses=table(tables.LOSSES, 3 * topology.link_count).reshape(-1, 3),
        slots=table(tables.SLOT, MAX_BYTES_UNDER_WAY // max(network.mtu, 1500)),
        events=table(tables.EVENT, 2 * MAX_EVENTS).reshape(2, -1),
        sources=table(tables.SOURCE, count_sources(network)),
        journal=table(tables.ENTRY, MAX_EVENTS if network.pcap_folder else 0),
        radio=_radio_of(network, now),
    )
    totals, links = state.totals[0], state.links
    totals.origin, totals.free_slot = now + BEFORE_THE_CLOCK, NO_SLOT
    totals.links = topology.link_count
    own = [phase for link in kinds.values() for phase in link.phases()]
    totals.lookahead = min(0 if phase.reorder else phase.delay - phase.jitter for phase in own)
    links["booked"] = links["last_due"] = -np.inf
    links["head"], links["next_receiver"] = NO_SLOT, NO_LINK
    links["cell"] = len(links) - 1  # Backhauls keep this row, which has no phases.

    spans, used = {}, 0
    for key, timeline in timelines.items():
        _fill_phases(state, state.phases[used:], timeline, recordings, network.mtu)
        spans[key] = (used, len(timeline) + 1)
        used += len(timeline) + 1
    for direction in DIRECTIONS:
        rows = links[topology.toward(direction)]
        rows[["first_phase", "phases"]] = [spans[id(link), direction] for link in network.links]
        rows["is_uplink"] = direction == "uplink"
        rows["key"] = [derive_seed(network.seed, "link", n, direction) for n in range(len(rows))]
    for number, (parent, direction) in enumerate(cells, start=topology.link_count):
        members = np.arange(totals.links)[topology.toward(direction)][topology.clients_of(parent)]
        if not members.size:
            continue
        cell = links[number]
        cell.first_phase, cell.phases = spans.get(((parent, direction), "cell"), (0, 0))
        cell.cell = links["cell"][members] = number
        cell.is_uplink = direction == "uplink"
        cell.on_radio = links["on_radio"][members] = network.has_radio(parent)
        cell.next_receiver, links["next_receiver"][members[:-1]] = members[0], members[1:]
    fill_sources(state, network)
    return state


def broadcast_numbers(state: State, topology: Topology) -> dict[int, int]:
    """For each node that has clients, the number that a packet for all of them is offered to."""
    cells = state.links["cell"][topology.toward("downlink")]
    clients = {node: topology.clients_of(node) for node in topology.inner_nodes}
    return {node: int(cells[own[0]]) for node, own in clients.items() if own}


def start_clock(state: State, at: float) -> None:
    """Moves time 0 to `at`. What is waiting in the queues stays as long as it was."""
    earlier_by = state.totals[0].origin - at
    state.links["booked"] += earlier_by * state.phases["byte_rate"][state.links["first_phase"]]
    state.links["busy_period"] += 1  # Positions from before cannot be compared with later ones.
    state.totals[0].origin = at


def _radio_of(network: NetworkSpec, now: float) -> RadioState | None:
    return (
        build_radio(network.topology, network.radios, network.seed, now) if network.radios else None
    )


def _fill_phases(
    state: State, rows: Table, timeline: tuple[Phase, ...], recordings: list[Recording], mtu: int
) -> None:
    """Before the clock starts, the first conditions hold, with a trace's mean rate."""
    for number, phase in enumerate((timeline[0], *timeline)):
        row = rows[number]
        for key in tables.PLAIN_KEYS:
            row[key] = getattr(phase, key)
        row.byte_rate = phase.mean_rate / 8
        row.queue = phase.queue_bytes(mtu)
        row.queue_seconds = phase.queue.value if phase.queue.unit == "seconds" else 0
        row.may_reorder = phase.reorder is True
        row.overtake = 0 if phase.reorder is True else phase.reorder
        if 0 < phase.loss < _AS_GOOD_AS_ALL and phase.burst.unit != "none":
            row[f"burst_{phase.burst.unit}"] = phase.burst.value
        if number == 0:
            row.start = row.carried = -np.inf
            continue
        if phase.trace:
            recording = phase.trace.recording
            before = recordings[: recordings.index(recording)]
            row.trace_first = sum(len(earlier.seconds) for earlier in before)
            row.trace_last = row.trace_first + len(recording.seconds) - 1
            row.offset = phase.trace.offset
        row.start = phase.at
        row.carried = capacity_until(state, rows[number - 1], phase.at)
        row.lift = row.carried - capacity_until(state, row, phase.at)
