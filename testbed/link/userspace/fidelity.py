"""The userspace emulator's closing report: its rows, and notes on where the link did not hold."""

from collections.abc import Iterator
from typing import Any

from testbed.core.events.link import LinkMeasured
from testbed.core.units import format_rate
from testbed.link.measurement import FIX_THE_LOAD
from testbed.link.model.sources import traffic_rows
from testbed.link.model.state import Row, State
from testbed.link.model_report import loss_notes, model_row
from testbed.link.network import NetworkSpec
from testbed.link.radio.survey import Survey
from testbed.link.settings import DirectedLinkSettings
from testbed.link.userspace.timing import LATE_SECONDS, Timing, end_busy_period

# Any shared machine stalls now and then. These are the amounts that start to show in results.
_TOLERATED_SECONDS_BEHIND = 0.05
_TOLERATED_SHARE_BEHIND = 0.05
_TOLERATED_SHARE_LATE = 0.1
_TOLERATED_LATENESS = 0.5
_PACKETS_TO_TRUST_A_COST = 100
_SHARE_SPENT_DELIVERING = 0.5  # The rest is sending, taking in and receiving.


def measure(
    network: NetworkSpec, state: State, timing: Timing, ring_drops: int, seconds: float
) -> LinkMeasured:
    """`seconds` is the time since round 1 began."""
    topology, settings = network.topology, network.directed_links()
    rows = [_row(network, n, asked, state, timing.links[n]) for n, asked in enumerate(settings)]
    notes = [*_on_speed(network, timing), *_on_lateness(timing, seconds)]
    if drops := ring_drops + timing.pump[0].refused + state.totals[0].no_room:
        notes.append(f"This machine dropped {drops} packets that the link did not. {FIX_THE_LOAD}")
    for number, asked in enumerate(settings):
        notes += loss_notes(topology.link_name(number), asked, state.losses[number])
    return LinkMeasured(rows, notes, traffic_rows(state, network, timing.pump[0].ring_empty_at))


def _row(
    network: NetworkSpec, number: int, asked: DirectedLinkSettings, state: State, times: Row
) -> dict[str, Any]:
    row = model_row(network, number, asked, state)
    end_busy_period(times)
    if times.full_seconds:
        row["measured_rate"] = float(8 * times.full_bytes / times.full_seconds)
        if state.links[number].on_radio:  # What the model gave it in the same busy periods.
            row["rate"] = float(8 * times.full_bytes / times.modelled_seconds)
    if times.delivered:
        row["measured_delay"] = float(times.delay_sum / times.delivered)
        row["mean_lateness"] = float(times.lateness_sum / times.delivered)
        row["worst_lateness"] = float(times.worst_lateness)
    return row


def _on_lateness(timing: Timing, seconds: float) -> Iterator[str]:
    behind, worst = timing.pump[0].behind, timing.links["worst_lateness"].max()
    late = timing.links["late"].sum() / max(timing.links["delivered"].sum(), 1)
    widespread = late > _TOLERATED_SHARE_LATE or behind > _TOLERATED_SHARE_BEHIND * seconds
    if worst > _TOLERATED_LATENESS or (widespread and behind > _TOLERATED_SECONDS_BEHIND):
        yield (
            f"The emulator ran late: {late:.0%} of the packets went out over "
            f"{LATE_SECONDS * 1e3:g} ms after their time, the worst by {worst * 1e3:.0f} ms, and "
            f"it was behind for {behind:.2f} of {seconds:.2f} s. {FIX_THE_LOAD}"
        )


def _on_speed(network: NetworkSpec, timing: Timing) -> Iterator[str]:
    """A sender that waits for acknowledgements slows down with the pump, which is then not late."""
    pump = timing.pump[0]
    if pump.batched < _PACKETS_TO_TRUST_A_COST:
        return
    ceiling = 8 * network.mtu * pump.batched / pump.batched_cpu * _SHARE_SPENT_DELIVERING
    asked = 0.0
    for link, settings in zip(network.topology.links, network.directed_links(), strict=True):
        fastest = max(phase.mean_rate for phase in settings.phases())
        cell = network.cell(network.topology.parents[link.node], link.direction)
        if link.node not in network.radios:
            asked = max(asked, min(fastest, cell.rate) if cell else fastest)
    if network.radios:
        channels = Survey(network.topology, network.radios, network.seed).at(0.0)
        fastest = max(channels.uplink_rate.max(), channels.downlink_rate.max())
        if fastest > ceiling:
            yield (
                f"The radio carries up to {format_rate(float(f'{fastest:.3g}'))}, but this machine "
                f"can hold only about {format_rate(float(f'{ceiling:.2g}'))}. Lower "
                "radio.bandwidth, or write clock: virtual."
            )
    if asked > ceiling:
        yield (
            f"A link of {format_rate(float(f'{asked:.3g}'))} was asked for, but this machine "
            f"can hold only about {format_rate(float(f'{ceiling:.2g}'))}. Lower the rate: "
            "`testbed doctor` gives the fastest that it holds."
        )
