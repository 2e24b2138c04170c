"""The netem emulator, from start to closing account."""

import math
import select
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import psutil
from pyroute2 import IPRoute

from testbed.core.errors import RunError
from testbed.core.events.link import Counts, LinkCounters, LinkMeasured
from testbed.core.nodes import DIRECTIONS
from testbed.core.seeds import derive_seed
from testbed.link import account
from testbed.link.emulator import Plan
from testbed.link.netem import qdiscs
from testbed.link.netem.paths import Paths
from testbed.link.netem.stages import fade_chances, stages
from testbed.link.netem.tap import Tap
from testbed.link.netem.timing import Timing
from testbed.link.netem.totals import Total
from testbed.link.settings import Phase

_TOLERATED_STEP_LATENESS = 0.05
_SECONDS_TO_READ_THE_TAP = 0.25


@dataclass
class _Expectation:
    """How many packets a lane should have lost, over all its phases so far."""

    phase: Phase
    packets: int = 0
    mean: float = 0.0
    variance: float = 0.0
    longest_memory: float = 1.0

    def advance(self, loss_stage: qdiscs.Found) -> None:
        new = loss_stage.admitted + loss_stage.drops - self.packets
        loss, memory = self.phase.loss, 1.0
        if self.phase.burst.value and 0 < loss < 1:
            memory = max(memory, 2 / sum(fade_chances(self.phase)) - 1)
        self.packets += new
        self.mean += new * loss
        self.variance += new * loss * (1 - loss) * memory
        self.longest_memory = max(self.longest_memory, memory)


class Netem:
    def __init__(self, plan: Plan, ports: list[int]) -> None:
        self._plan = plan
        self._netlink = IPRoute()
        self._paths = Paths(self._netlink, ports, plan.mtu)
        self._lanes = [lane for link in plan.links for lane in (link.uplink, link.downlink)]
        self._expectations = [_Expectation(lane) for lane in self._lanes]
        self._totals = [Total(len(plan.links)) for _ in DIRECTIONS]
        self._installed: dict[int, qdiscs.Qdisc] = {}
        self._steps: list[tuple[float, dict[int, Phase]]] = []
        self._worst_lateness = 0.0
        self._apply(dict(enumerate(self._lanes)))
        self._timing = Timing(self._lanes, self._paths.devices)
        self._tap = Tap(ports, self._timing.exits)

    def start_clock(self, at: float) -> None:
        steps: dict[float, dict[int, Phase]] = defaultdict(dict)
        for number, lane in enumerate(self._lanes):
            for phase in lane.schedule:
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
                    self._timing.lanes[number].change(phase, began, time.time())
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
        lanes = []
        for own, shared, devices in zip(alone, broadcast, self._paths.devices, strict=True):
            queue, size = found[devices["queue"]], own.size + shared.size
            lanes.append(
                Counts(
                    own.packets + shared.packets,
                    size,
                    dropped=found[devices["loss"]].drops,
                    overflowed=queue.drops,
                    # What came between the two readings must not look as if it had overflowed.
                    air_bytes=queue.admitted_bytes if queue.drops else size,
                )
            )
        uplink = self._totals[0].advance(lanes[0::2], broadcast[0])
        downlink = self._totals[1].advance(lanes[1::2], broadcast[1])
        return LinkCounters(uplink, downlink, lanes[0::2], lanes[1::2])

    def finish(self) -> LinkMeasured:
        found = qdiscs.read_all(self._netlink)
        self._timing.read(self._tap.window())
        rows: list[dict[str, Any]] = []
        notes = list(self._timing.notes())
        for number, expected in enumerate(self._expectations):
            queue, loss = (found[self._paths.devices[number][stage]] for stage in ("queue", "loss"))
            expected.advance(loss)
            row = account.blank_row(number, self._lanes[number])
            row |= {"packets": queue.admitted + queue.drops, "overflowed": queue.drops}
            row |= self._timing.lanes[number].measured()
            if expected.packets:
                row["loss"] = expected.mean / expected.packets
                row["measured_loss"] = loss.drops / expected.packets
            spread = (expected.variance, expected.longest_memory)
            if account.is_beyond_chance(loss.drops, expected.mean, *spread):
                notes.append(account.loss_note(number, row["measured_loss"], row["loss"]))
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
        """Sets the lanes and reads them back. Returns the time at which all were set."""
        changed = {}
        for number, phase in phases.items():
            seed = derive_seed(self._plan.seed, "netem", number, repr(phase.at))
            for stage, qdisc in stages(phase, self._plan.mtu, seed).items():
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
                    f"The kernel holds other settings for {account.lane_name(number)} than it was "
                    "given. Write emulator: userspace."
                )
        for number, phase in phases.items():
            self._expectations[number].advance(found[self._paths.devices[number]["loss"]])
            self._expectations[number].phase = phase
        return set_at
