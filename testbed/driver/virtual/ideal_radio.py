"""`transport: ideal` in radio cells. A link there has no rate: the radio says what it has sent."""

import math
from functools import partial

import msgspec

from testbed.core.events import Event
from testbed.core.events.link import LinkCounters, LinkMeasured, RadioOrder
from testbed.driver.virtual.ideal import IdealNetwork, _FluidLink, _Medium, _Transfer
from testbed.link.network import NetworkSpec
from testbed.link.radio.accounts import air_time, radio_row
from testbed.link.radio.base_stations import BaseStations
from testbed.link.radio.build import build_radio
from testbed.link.radio.messages import MessageRadio
from testbed.link.settings import DirectedLinkSettings


class IdealRadioNetwork(IdealNetwork):
    def __init__(self, network: NetworkSpec) -> None:
        super().__init__(network)
        self._state = build_radio(network.topology, network.radios, network.seed)
        self._radio, self._stations = MessageRadio(self._state), BaseStations(network, self._state)
        self._flows: dict[_Medium, int] = {}
        self._by_flow: dict[int, _FluidLink] = {}
        self._loaded: dict[int, float] = {}
        """By flow: the bytes that the radio was last given."""
        self._arrivals: dict[_Transfer, float] = {}
        self._without_rate: dict[int, DirectedLinkSettings] = {}
        self._horizon = -math.inf

    def run_until(self, end: float) -> None:
        self._horizon = end
        super().run_until(end)
        self._horizon = -math.inf

    def next_event(self) -> float:
        return min(super().next_event(), self._radio.due)

    def step(self, now: float) -> None:
        """Runs the radio on for as long as nothing else can happen."""
        other = super().next_event()
        if other <= now or self._radio.due > now:
            super().step(now)
            return
        at, ended = self._radio.run(min(math.nextafter(other, 0), max(self._horizon, now)))
        self.now = max(self.now, at if ended else now)
        for flow, end in ended:
            link = self._by_flow[flow]
            del self._loaded[flow]
            link.done_at, self._arrivals[link.queue[0]] = self.now, end + link.phase.delay
            self._advance(link.medium)

    def start_clock(self) -> None:
        super().start_clock()
        self._stations.start_clock(self.now)
        self._radio.run(-math.inf)

    def control(self, order: RadioOrder) -> None:
        super().control(order)
        self._stations.obey(self.now, order)
        self._radio.run(-math.inf)

    def counters(self) -> LinkCounters:
        counters = super().counters()
        return msgspec.structs.replace(counters, air_time=air_time(self._state, self._topology))

    def finish(self) -> list[Event]:
        events = super().finish()
        flows = {link.ends[:2]: self._state.flows[flow] for flow, link in self._by_flow.items()}
        for row in (row for e in events if isinstance(e, LinkMeasured) for row in e.rows):
            if (key := (row["client"], row["direction"])) in flows:
                row |= radio_row(flows[key])
        return events

    def _link(self, source: int, destination: int) -> _FluidLink:
        link = super()._link(source, destination)
        if link.medium not in self._flows and link.ends.node in self._network.radios:
            flow = self._flows[link.medium] = self._topology.link_number(source, destination)
            self._by_flow[flow], asked = link, link.settings
            if id(asked) not in self._without_rate:
                steps = [phase.model_copy(update={"rate": 0.0}) for phase in asked.schedule]
                still = asked.model_copy(update={"rate": 0.0, "schedule": steps})
                self._without_rate[id(asked)] = still
            link.settings = link.phase = self._without_rate[id(asked)]
        return link

    def _advance(self, medium: _Medium) -> None:
        if (flow := self._flows.get(medium)) in self._loaded:
            link = self._by_flow[flow]
            sent = self._loaded.pop(flow) - self._radio.replace(flow, self.now, 0.0, 1.0)
            link.wire_bytes += sent
            link.queue[0].left = max(link.queue[0].left - sent * (1 - link.phase.loss), 0.0)
        super()._advance(medium)

    def _plan(self, medium: _Medium) -> None:
        super()._plan(medium)
        if (flow := self._flows.get(medium)) is None or not medium.busy:
            return
        link = self._by_flow[flow]
        if link.phase.loss < 1 and link.ends.destination not in self._crashed:
            transfer = link.queue[0]
            backlog = self._loaded[flow] = max(transfer.left / (1 - link.phase.loss), 1.0)
            size = max(transfer.send.size_for(link.ends.destination), backlog)
            self._radio.replace(flow, self.now, backlog, float(size))

    def _arrive(self, transfer: _Transfer) -> None:
        """The radio tells of a message's end as its last slot begins."""
        if (at := self._arrivals.pop(transfer, self.now)) > self.now:
            self._at(at, partial(super()._arrive, transfer))
        else:
            super()._arrive(transfer)
