"""The netem emulator, from start to closing report."""

import math
import select
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil
from msgspec.structs import astuple
from pyroute2 import IPRoute

from testbed.core.errors import RunError
from testbed.core.events.link import Counts, LinkCounters, LinkMeasured
from testbed.core.nodes import DIRECTIONS
from testbed.core.seeds import derive_seed
from testbed.link.measurement import blank_row, is_significant, loss_note
from testbed.link.netem import qdiscs
from testbed.link.netem.paths import Offered, Paths
from testbed.link.netem.stages import burst_transitions, stages
from testbed.link.netem.timing import Tap, TapTiming
from testbed.link.network import NetworkSpec
from testbed.link.settings import Phase

_TOLERATED_STEP_LATENESS = 0.05
_SECONDS_TO_READ_THE_TAP = 0.25


class Total:
    """A broadcast counts once: its drops are the clients' mean, and one queue puts it on air.

    The kernel does not say which drops were a broadcast's, so they are taken in proportion.
    """

    def __init__(self, clients: int) -> None:
        self._before, self._broadcast_before = [Counts()] * clients, Offered()
        self._dropped = self._overflowed = self._overflowed_bytes = 0.0

    def advance(self, links: list[Counts], broadcast: Offered) -> Counts:
        copies = len(links) - 1
        repeated = (broadcast.packets - self._broadcast_before.packets) * copies / len(links)
        broadcast_bytes = broadcast.size - self._broadcast_before.size
        overflowed_copies = []
        for now, before in zip(links, self._before, strict=True):
            weight = max(0.0, 1 - repeated / max(now.packets - before.packets, 1))
            self._dropped += weight * (now.dropped - before.dropped)
            self._overflowed += weight * (now.overflowed - before.overflowed)
            offered = now.wire_bytes - before.wire_bytes
            overflowed = offered - (now.air_bytes - before.air_bytes)
            overflowed_copies.append(overflowed * min(broadcast_bytes / max(offered, 1), 1))
            self._overflowed_bytes += overflowed - overflowed_copies[-1]
        self._overflowed_bytes += min(overflowed_copies)
        self._before, self._broadcast_before = links, broadcast
        wire_bytes = sum(link.wire_bytes for link in links) - copies * broadcast.size
        return Counts(
            sum(link.packets for link in links) - copies * broadcast.packets,
            wire_bytes,
            round(self._dropped),
            round(self._overflowed),
            air_bytes=wire_bytes - round(max(self._overflowed_bytes, 0)),
        )


@dataclass
class _Expectation:
    """How many packets a link should have lost, over all its phases so far."""

    phase: Phase
    packets: int = 0
    mean: float = 0.0
    variance: float = 0.0
    longest_memory: float = 1.0

    def advance(self, loss_stage: qdiscs.Found) -> None:
        new = loss_stage.admitted + loss_stage.drops - self.packets
        loss, memory = self.phase.loss, 1.0
        if self.phase.burst.value and 0 < loss < 1:
            memory = max(memory, 2 / sum(burst_transitions(self.phase)) - 1)
        self.packets += new
        self.mean += new * loss
        self.variance += new * loss * (1 - loss) * memory
        self.longest_memory = max(self.longest_memory, memory)


class Netem:
    def __init__(self, network: NetworkSpec, ports: dict[int, int]) -> None:
        self._network, self._topology = network, network.topology
        self._netlink = IPRoute()
        self._paths = Paths(self._netlink, network.topology, ports, network.mtu)
        self._links = network.directed_links()
        self._expectations = [_Expectation(link) for link in self._links]
        groups = list(filter(None, map(network.topology.clients_of, network.topology.inner_nodes)))
        self._totals = {way: [(group, Total(len(group))) for group in groups] for way in DIRECTIONS}
        self._installed: dict[int, qdiscs.Qdisc] = {}
        self._steps: list[tuple[float, dict[int, Phase]]] = []
        self._worst_lateness = 0.0
        self._apply(dict(enumerate(self._links)))
        self._timing = TapTiming(self._links, self._paths.devices)
        self._tap = Tap(ports.values(), self._timing.exits)

    def start_clock(self, at: float) -> None:
        steps: dict[float, dict[int, Phase]] = defaultdict(dict)
        for number, link in enumerate(self._links):
            for phase in link.schedule:
                steps[at + phase.at][number] = phase
        self._steps = sorted(steps.items(), reverse=True)

    def run_until_readable(self, descriptor: int) -> None:
        control = select.poll()
        control.register(descriptor, select.POLLIN)
        while self._steps:
            due, phases = self._steps[-1]
            wait = due - time.monotonic()
            if wait <= 0:
                self._steps.pop()
                began = time.time()
                self._worst_lateness = max(self._worst_lateness, self._apply(phases) - due)
                for number, phase in phases.items():
                    self._timing.links[number].change(phase, began, time.time())
            elif control.poll(math.ceil(min(wait, 60) * 1000)):
                return
        control.poll()

    def counters(self) -> LinkCounters:
        next_step = self._steps[-1][0] if self._steps else math.inf
        if self._tap.is_full() and next_step - time.monotonic() > _SECONDS_TO_READ_THE_TAP:
            self._timing.read(self._tap.window())
            self._tap.restart()
        found = qdiscs.read_all(self._netlink)
        alone, broadcast = self._paths.offered()
        links = []
        for own, shared, devices in zip(alone, broadcast, self._paths.devices, strict=True):
            queue, size = found[devices["queue"]], own.size + shared.size
            links.append(
                Counts(
                    own.packets + shared.packets,
                    size,
                    dropped=found[devices["loss"]].drops,
                    overflowed=queue.drops,
                    # What came between the two readings must not look as if it had overflowed.
                    air_bytes=queue.admitted_bytes if queue.drops else size,
                )
            )
        totals, each = [], []
        for direction in DIRECTIONS:
            rows = self._topology.toward(direction)
            counts, offered = links[rows], broadcast[rows]
            parts = [
                astuple(total.advance([counts[client] for client in group], offered[group[0]]))
                for group, total in self._totals[direction]
            ]
            totals.append(Counts(*np.sum(parts, axis=0).tolist()))
            each.append(counts)
        return LinkCounters(totals[0], totals[1], each[0], each[1])

    def finish(self) -> LinkMeasured:
        found = qdiscs.read_all(self._netlink)
        self._timing.read(self._tap.window())
        rows: list[dict[str, Any]] = []
        notes = list(self._timing.notes(self._topology))
        for number, expected in enumerate(self._expectations):
            queue, loss = (found[self._paths.devices[number][stage]] for stage in ("queue", "loss"))
            expected.advance(loss)
            row = blank_row(self._topology.links[number], self._links[number])
            row |= {"packets": queue.admitted + queue.drops, "overflowed": queue.drops}
            row |= self._timing.links[number].measured()
            if expected.packets:
                row["loss"] = expected.mean / expected.packets
                row["measured_loss"] = loss.drops / expected.packets
            spread = (expected.variance, expected.longest_memory)
            if is_significant(loss.drops, expected.mean, *spread):
                name = self._topology.link_name(number)
                notes.append(loss_note(name, row["measured_loss"], row["loss"]))
            rows.append(row)
        if stray := sum(device.dropout for device in psutil.net_io_counters(True).values()):
            notes.append(
                f"The kernel could not keep up, and dropped {stray} packets between the link's "
                "stages. Lower the rate, or raise net.core.netdev_max_backlog."
            )
        if self._worst_lateness > _TOLERATED_STEP_LATENESS:
            notes.append(
                f"A step of a schedule took effect {self._worst_lateness:.2f} s late, since netem "
                "is set one link at a time. Write emulator: userspace."
            )
        return LinkMeasured(rows, notes)

    def _apply(self, phases: dict[int, Phase]) -> float:
        """Sets the links and reads them back. Returns the time at which all were set."""
        changed = {}
        for number, phase in phases.items():
            seed = derive_seed(self._network.seed, "netem", number, repr(phase.at))
            for stage, qdisc in stages(phase, self._network.mtu, seed).items():
                device = self._paths.devices[number][stage]
                if self._installed.get(device) != qdisc:
                    qdiscs.install(self._netlink, device, qdisc)
                    changed[device] = number
                    self._installed[device] = qdisc
        set_at = time.monotonic()
        found = qdiscs.read_all(self._netlink)
        for device, number in changed.items():
            if not self._installed[device].matches(found[device]):
                raise RunError(
                    f"The kernel holds other settings for {self._topology.link_name(number)} than "
                    "it was given. Write emulator: userspace."
                )
        for number, phase in phases.items():
            self._expectations[number].advance(found[self._paths.devices[number]["loss"]])
            self._expectations[number].phase = phase
        return set_at
