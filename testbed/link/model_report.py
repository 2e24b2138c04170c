"""What the link's model did beside what was asked, on either clock."""

from collections.abc import Iterator
from typing import Any

from testbed.core.events.link import LinkMeasured
from testbed.link.measurement import blank_row, is_significant, loss_note
from testbed.link.model.sources import traffic_rows
from testbed.link.model.state import IN_PACKETS, IN_SECONDS, INDEPENDENT_LOSS, State, Table
from testbed.link.network import NetworkSpec
from testbed.link.radio.accounts import radio_row
from testbed.link.settings import DirectedLinkSettings


def measure_model(network: NetworkSpec, state: State, now: float) -> LinkMeasured:
    """In virtual time, where nothing is late. Only the links that were used get a row."""
    topology, links = network.topology, state.links
    used = (links["transmitted"] + links["packets"])[: topology.link_count].nonzero()[0]
    rows, notes = [], []
    if drops := state.totals[0].no_room:
        notes.append(f"The link's model had no room for {drops} packets. Shorten the queues.")
    for number in used.tolist():
        link = topology.links[number]
        asked = getattr(network.links[link.node], link.direction)
        rows.append(model_row(network, number, asked, state))
        notes += loss_notes(topology.link_name(number), asked, state.losses[number])
    return LinkMeasured(rows, notes, traffic_rows(state, network, now))


def model_row(
    network: NetworkSpec, number: int, asked: DirectedLinkSettings, state: State
) -> dict[str, Any]:
    link, losses = state.links[number], state.losses[number]
    row = blank_row(network.topology.links[number], asked)
    row |= {key: int(link[key]) for key in ("packets", "overflowed", "duplicated", "corrupted")}
    if not link.is_uplink:
        row["packets"] += int(state.links[link.cell].packets)  # Its parent's broadcasts.
    if link.transmitted:
        row["measured_loss"] = float((link.dropped - link.radio_dropped) / link.transmitted)
    if link.on_radio and state.radio:
        row |= radio_row(state.radio.flows[number]) | {"radio_dropped": int(link.radio_dropped)}
    if asked.schedule and link.transmitted:
        row["loss"] = float(link.expected_drops / link.transmitted)
    tally = losses[IN_SECONDS if asked.burst.unit == "seconds" else IN_PACKETS]
    if asked.burst.value and tally.ended:
        row["measured_burst"] = float(tally.lost / tally.ended)
    return row


def loss_notes(name: str, asked: DirectedLinkSettings, losses: Table) -> Iterator[str]:
    phases = asked.phases()
    for kind, unit in (
        (INDEPENDENT_LOSS, "none"),
        (IN_PACKETS, "packets"),
        (IN_SECONDS, "seconds"),
    ):
        tally = losses[kind]
        if not tally.watched:
            continue
        bursts = [p for p in phases if p.burst.value and p.burst.unit == unit and 0 < p.loss < 1]
        # The longest that the chain remembers its state.
        memory = max((p.burst.value * (1 - p.loss) for p in bursts), default=1.0)
        if is_significant(tally.lost, tally.expected_lost, tally.variance, 6 * memory):
            shares = tally.lost / tally.watched, tally.expected_lost / tally.watched
            yield loss_note(name, *shares)
        if bursts and is_significant(tally.ended, tally.expected_ended, tally.expected_ended):
            yield (
                f"{name} had {tally.ended:.0f} bursts where its setting gives "
                f"{tally.expected_ended:.0f}, which is beyond chance. Try another seed."
            )
