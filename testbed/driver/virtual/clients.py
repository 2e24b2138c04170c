"""The clients. Their calls run in the pool as early as they can, and count in simulated order.

A call runs ahead, while its request is still on the link, if that arrives unchanged or not at all.
And the clock runs on during a call, as far as `compute` says that it lasts.
"""

import math
import pickle
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from msgspec.structs import replace as with_fields

from testbed.core.delivery import Delivery, Send
from testbed.core.errors import RunError
from testbed.core.events import Event
from testbed.core.events.learning import OVERDUE, ClientWorked, MessageDecoded, MessageSent, Notice
from testbed.core.events.transport import SendEnded
from testbed.core.nodes import DIRECTIONS
from testbed.driver.virtual.analog import AnalogUplink
from testbed.driver.virtual.jobs import LOAD, Job, Result, WorkerFailed, dumps, shippable
from testbed.driver.virtual.pool import WorkerDied, WorkerPool
from testbed.driver.virtual.simulation import Simulation
from testbed.driver.virtual.state_store import StateStore, Stored
from testbed.flower.metrics import WEIGHT
from testbed.scenario import Scenario
from testbed.scenario.compute import Compute

_GIVEN_UP_KEPT = 64


@dataclass(eq=False, slots=True)
class _Call:
    request: MessageSent
    delivery: Delivery
    """As it was sent, until it has come."""
    start: float = math.nan
    future: Future[bytes] | None = None
    ahead: bool = False


@dataclass(slots=True)
class _Client:
    state: Stored | None = None
    expected: dict[int, _Call] = field(default_factory=dict)
    """By number, the requests on their way."""
    calls: deque[_Call] = field(default_factory=deque)
    """Those that have come. The first is at work."""


class Clients:
    """A client that has had no request costs nothing."""

    def __init__(
        self, simulation: Simulation, scenario: Scenario, pool: WorkerPool, folder: Path
    ) -> None:
        self.on_death: Callable[[int, str], None]
        self.analog: AnalogUplink | None = None
        self.relayed: set[int] = set()
        """Those whose requests are expected only once a relay has passed them on."""
        self._simulation, self._scenario, self._pool = simulation, scenario, pool
        self._devices, self._store = scenario.devices(), StateStore(folder)
        self._clients: dict[int, _Client] = {}
        self._latest: Send
        self._predictable = scenario.uses_ideal_transport or scenario.transport.plugin.reliable
        if any(each.coding("uplink").deadline for each in scenario.messages.each()):
            self._predictable = False  # The reply depends on what is measured until then.
        self._timely: dict[str, bool] = {}
        """For each kind of request, whether a call has had to wait for its request."""
        self._held_back: dict[str, dict[_Call, None]] = {}
        """The calls that would run ahead, had a first of their kind shown that they may."""
        self._noticed: set[str] = set()
        simulation.nodes |= dict.fromkeys(range(scenario.clients), self)
        simulation.listeners[Send].append(self._see)
        simulation.listeners[MessageSent].append(self._hear)
        simulation.listeners[SendEnded].append(self._give_up)

    def load(self) -> list[Event]:
        """Waits for a first worker, and returns what the app's import has reported."""
        try:
            result: Result = pickle.loads(self._pool.submit(LOAD).result())
        except WorkerDied as death:
            raise RunError(f"The ClientApp did not load: {death}. See logs/.") from None
        if result.failure:
            raise WorkerFailed(result.failure)
        return result.events

    def deliver(self, node: int, delivery: Delivery) -> None:
        client = self._clients.get(node)
        if client and (call := client.expected.pop(delivery.message, None)):
            self._held_back.get(call.request.kind, {}).pop(call, None)
            call.delivery = delivery
            client.calls.append(call)
            if len(client.calls) == 1:
                self._begin(client, call)

    def forget(self, node: int) -> None:
        """The client has died."""
        if client := self._clients.pop(node, None):
            for call in (*client.expected.values(), *client.calls):
                self._drop(call)
            client.calls.clear()

    def _see(self, send: Send) -> None:
        if any(map(self._scenario.topology.is_client, send.own_pieces)):
            self._latest = send

    def _hear(self, sent: MessageSent) -> None:
        is_for_a_client = sent.direction == "downlink" and sent.client < len(self._devices)
        if is_for_a_client and sent.client not in self.relayed:
            self.expect(sent)

    def expect(self, request: MessageSent) -> None:
        """It is in the latest Send."""
        node, send = request.client, self._latest
        client = self._clients.setdefault(node, _Client())
        for earlier in client.expected.values():  # Given up, though it may yet arrive.
            self._drop(earlier)
        if len(client.expected) > _GIVEN_UP_KEPT:
            del client.expected[next(iter(client.expected))]
        sender = self._scenario.topology.overlay.parents[node]
        ttl = math.inf if send.ttl is None else send.ttl
        delivery = Delivery(send.message, sender, send.shared, send.own[node], deadline=ttl)
        call = client.expected[send.message] = _Call(request, delivery)
        if self._predictable and not client.calls:
            if request.kind not in self._timely:
                self._held_back.setdefault(request.kind, {})[call] = None
            elif not self._timely[request.kind]:
                self._submit(client, call, None)

    def _give_up(self, ended: SendEnded) -> None:
        client = self._clients.get(ended.client) if ended.outcome != "delivered" else None
        if client and (call := client.expected.get(ended.message)):
            self._drop(call)

    def _drop(self, call: _Call) -> None:
        self._held_back.get(call.request.kind, {}).pop(call, None)
        if call.future:
            call.future.cancel()
        call.future, call.ahead, call.delivery = None, False, Delivery(0, 0)

    def _submit(self, client: _Client, call: _Call, start: float | None) -> None:
        request, delivery, state = call.request, call.delivery, client.state
        work = self._devices[request.client].work
        decoding = self._coding(work, request) if work else None

        def job() -> bytes:
            shipped = replace(
                delivery,
                shared=shippable(delivery.shared),
                own=bytes(delivery.own),
                deadline=delivery.deadline - (start or 0.0),
            )
            stored = state.read() if state else b""
            at, ahead = start or request.at, start is None
            return dumps(Job(request.client, request.kind, shipped, at, ahead, decoding, stored))

        call.future, call.ahead = self._pool.submit(job), start is None

    def _begin(self, client: _Client, call: _Call) -> None:
        call.start = at = self._simulation.now
        for other in client.expected.values():  # It has run ahead from a state that now changes.
            self._drop(other)
        if not call.future:
            self._submit(client, call, at)
        if work := self._devices[call.request.client].work:
            at += self._coding(work, call.request) + work.call_seconds(call.request.kind, 0)
        self._simulation.at(min(at, call.delivery.deadline), partial(self._collect, client, call))

    def _collect(self, client: _Client, call: _Call) -> None:
        """The clock cannot go on without the call's result."""
        if not call.future:
            return
        try:
            result: Result = pickle.loads(call.future.result())
        except WorkerDied as death:
            self.on_death(call.request.client, str(death))
            return
        if result.failure:
            raise WorkerFailed(result.failure)
        self._learn(call.request.kind, result.timely)
        deadline = call.delivery.deadline - result.offline_for
        late = result.overdue or call.start + result.seconds >= deadline
        if call.ahead and (result.timely or (late and not result.stuck)):
            self._submit(client, call, call.start)
            self._collect(client, call)
            return
        client.state, result.state, call.future = self._store.keep(result.state), b"", None
        end = self._settle(call, result, deadline)
        call.delivery = Delivery(0, 0, deadline=deadline)
        self._simulation.at(end, partial(self._end, client, call, result))

    def _learn(self, kind: str, timely: bool) -> None:
        self._timely[kind] = timely or self._timely.get(kind, False)
        for call in self._held_back.pop(kind, ()):
            if not timely:
                self._submit(self._clients[call.request.client], call, None)

    def _settle(self, call: _Call, result: Result, deadline: float) -> float:
        """Gives the result's events their times, and returns when the client is free again."""
        work = self._devices[call.request.client].work
        end = call.start + result.seconds
        events: list[Event] = []
        for event in result.events:
            match event:
                case MessageDecoded() if work:
                    event = with_fields(event, codec_seconds=self._coding(work, call.request))
                case ClientWorked():
                    started, seconds = call.start + event.started_at, event.compute_seconds
                    if work:
                        seconds = max(seconds, self._call_seconds(work, event))
                        end = started + seconds
                    if result.overdue or started + seconds > deadline:
                        seconds = max(deadline - started, 0.0)
                        event = with_fields(event, metrics={}, error=OVERDUE)
                        result.send, end = None, deadline
                    event = with_fields(event, started_at=started, compute_seconds=seconds)
                    if not result.send:
                        events.append(event)
                        break
                case MessageSent():
                    if work:
                        event = with_fields(event, codec_seconds=self._coding(work, event))
                        end += event.codec_seconds
                    event = with_fields(event, at=end)
                case Notice():
                    self._notice(call.request.round, event.text)
                    continue
            events.append(event)
        result.events = events
        return end

    def _end(self, client: _Client, call: _Call, result: Result) -> None:
        if not client.calls:
            return
        simulation, node = self._simulation, call.request.client
        for message in result.cancelled:
            simulation.network.cancel(node, message)
        if send := result.send:
            if any(isinstance(event, MessageSent) for event in result.events):  # No refusal.
                send = replace(send, ttl=call.delivery.deadline - simulation.now)
                if self.analog and call.request.kind == "train":
                    send, result.events = self.analog.take(node, send, result.events)
            simulation.network.send(node, send)
        for event in result.events:
            simulation.report(event)
        client.calls.popleft()
        if client.calls:
            self._begin(client, client.calls[0])

    def _coding(self, work: Compute, message: MessageSent) -> float:
        if not work.codec:
            return 0.0
        settings = self._scenario.messages.of_client(message.client)
        coded = [way for way in DIRECTIONS if settings.coding(way).codec.name != "none"]
        if not coded:
            self._notice(message.round, "compute.codec has no effect on a client with no codec.")
        return work.codec_seconds(message.raw_bytes) if message.direction in coded else 0.0

    def _call_seconds(self, work: Compute, worked: ClientWorked) -> float:
        examples = worked.metrics.get(WEIGHT, math.nan)
        if 0 <= examples < math.inf:
            return work.call_seconds(worked.kind, examples)
        seconds = work.call_seconds(worked.kind, 0)
        if not worked.error and seconds != work.call_seconds(worked.kind, 1):
            text = f"compute.{worked.kind} is for each example, but a reply had no usable {WEIGHT}"
            self._notice(worked.round, f"{text}, and took no time. Give a time like 2s.")
        return seconds

    def _notice(self, round: int, text: str) -> None:
        if text not in self._noticed:
            self._noticed.add(text)
            self._simulation.report(Notice(round, text))
