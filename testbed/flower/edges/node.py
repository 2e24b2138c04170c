"""An edge server: a client's end toward the server, and a server's end toward its clients."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from flwr.app import Message, RecordDict

from testbed.core.delivery import Delivery
from testbed.core.events import Event
from testbed.core.events.edges import EdgeRoundEnded
from testbed.core.events.learning import AppOrder, LateMetrics, MessageDecoded
from testbed.core.events.run import ClientBack, ClientLost
from testbed.core.nodes import SERVER
from testbed.core.units import format_seconds
from testbed.flower.backend import LinkBackend
from testbed.flower.driver import Driver, TransportPort
from testbed.flower.edges import bundles
from testbed.flower.edges.bundles import Missed
from testbed.flower.edges.mean import CannotAverage, is_update, mean_of, refusal, with_model
from testbed.flower.edges.relay import Relay
from testbed.flower.exchanges import LONGEST_WAIT, Backend, Exchanges, Request
from testbed.flower.messages import Envelope, kind_of, node_id_of
from testbed.flower.presence import Presence
from testbed.flower.rounds import Rounds
from testbed.flower.wire import transmit
from testbed.message.client import ClientEndpoint
from testbed.message.parcel import Dropped
from testbed.message.settings import MessageSettings

# Of the time that is left when a request comes, an edge keeps this much for its own reply.
_LEAST_KEPT, _MOST_KEPT = 0.2, 0.5


def open_edge(order: AppOrder, driver: Driver, port: TransportPort) -> "EdgeServer | Relay":
    """Its driver calls `receive` and `handle`, and `advance` at `wake_at`."""
    return (Relay if order.edges[order.node].messages is None else EdgeServer)(order, driver, port)


@dataclass(eq=False)
class _Job:
    """The work on one bundle of requests."""

    number: int
    stream: int
    envelopes: dict[int, Envelope]
    contents: dict[int, RecordDict]
    deadline: float
    answer_by: float
    edge_round: int = 0
    started_at: float = 0.0
    wait: float = 0.0
    requests: list[Request] = field(default_factory=list)
    settled: int = 0
    """So many of the first requests are known to have their replies."""
    mean: tuple[list[int], Message] | None = None
    """The latest, with the clients that it is of."""

    @property
    def round(self) -> int:
        return next(iter(self.envelopes.values())).round


class _Unlocked:
    """An edge has one thread, which never waits inside its Exchanges."""

    lock = nullcontext()

    def __init__(self, driver: Driver, node: int) -> None:
        self._driver, self._node = driver, node

    def __getattr__(self, name: str) -> Any:
        return getattr(self._driver, name)

    def wake(self) -> None:
        pass

    def end_work(self, begun: float, node: int, round: int, part: str) -> None:
        self._driver.end_work(begun, self._node, round, part)


class _EdgeRounds(Rounds):
    """The server's rounds, as its requests name them."""

    turns: dict[int, int]

    def next_turn(self, client: int, message_type: str) -> int:
        return self.turns[client]


class _EdgePresence(Presence):
    """Knows of its clients' availability what the server's requests say."""

    offline_at: dict[int, float]

    def seconds_left(self, client: int) -> float:
        return max(self.offline_at.get(client, math.inf) - self._rounds.driver.now(), 0.0)


class _EdgeExchanges(Exchanges):
    """Leaves it to the server to report a missing reply, and to judge failures."""

    def __init__(self, backend: Backend, rounds: Rounds, order: AppOrder) -> None:
        super().__init__(backend, rounds, order.topology.clients)
        self._numbers = count(bundles.first_number(order.starts))
        self.next_deadline = self._next_deadline
        self.missed: dict[Request, Missed] = {}

    def give_up(self, requests: list[Request]) -> None:
        for request in requests:
            if request.reply is None:
                self._give_up(request, "the server has moved on")
            self.missed.pop(request, None)
        self._dispatch(request.client for request in requests)

    def fail(self, error: BaseException | None) -> None:
        pass

    def _report_missed(self, *_: Any, **__: Any) -> None:
        pass

    def _miss(self, request: Request, cause: str, code: int, timed_out: bool = False) -> None:
        self.missed[request] = Missed(request.client, cause, timed_out)
        super()._miss(request, cause, code, timed_out)


class EdgeServer:
    """A node with `aggregate: true`."""

    def __init__(self, order: AppOrder, driver: Driver, port: TransportPort) -> None:
        self._node, self._order, self._port = order.node, order.edges[order.node], port
        self._driver: Any = _Unlocked(driver, order.node)
        self._backhaul = MessageSettings.model_validate(self._order.messages)
        self._streams = [ClientEndpoint(self._backhaul)]
        self._backend = LinkBackend(order, self._driver, port)
        self._rounds = _EdgeRounds(self._driver, self._backend.round_metrics)
        self._exchanges = _EdgeExchanges(self._backend, self._rounds, order)
        self._exchanges.presence = self._presence = _EdgePresence(self._rounds)
        self._jobs: dict[int, _Job] = {}
        self._latest: dict[int, int] = {}
        """The number of each stream's last bundle."""

    def receive(self, delivery: Delivery) -> None:
        if delivery.sender == SERVER:
            self._take(delivery)
        else:
            self._backend.receive(delivery, self._exchanges)
        self.advance()

    def handle(self, event: Event) -> None:
        match event:
            case ClientLost():
                self._exchanges.lose(event)
            case ClientBack(client):
                self._exchanges.regain(client)
        self.advance()

    def wake_at(self) -> float:
        return self._exchanges.next_deadline()

    def advance(self) -> None:
        self._exchanges.poll()
        for job in list(self._jobs.values()):
            while job.stream in self._jobs and _is_settled(job):
                try:
                    self._end_round(job)
                except CannotAverage as cause:
                    raise refusal(self._order.group, str(cause)) from None

    def _take(self, delivery: Delivery) -> None:
        driver, number = self._driver, delivery.message
        stream, delivery = bundles.take_prefix(delivery, int)
        if number < self._latest.get(stream, 0):
            return
        self._latest[stream] = number
        if abandoned := self._jobs.pop(stream, None):
            self._exchanges.give_up(abandoned.requests)
        while len(self._streams) <= stream:
            self._streams.append(ClientEndpoint(self._backhaul))
        begun, started = driver.begin_work(), driver.now()
        try:
            parcel = self._streams[stream].unpack(delivery)
        except Dropped as dropped:
            send, _ = self._streams[stream].refuse(number, dropped)
            self._port.send(replace(send, ttl=delivery.deadline - started))
            return
        driver.report(MessageDecoded(number, self._node, "downlink", driver.now() - started))
        envelopes, contents, wait = bundles.open_requests(parcel)
        left = delivery.deadline - driver.now()
        # The reply is likely to take as long as the request did.
        kept = min(max(_LEAST_KEPT * left, 2 * (wait - left)), _MOST_KEPT * left)
        job = _Job(number, stream, envelopes, contents, delivery.deadline, delivery.deadline - kept)
        driver.end_work(begun, self._node, job.round, "coding")
        if left > 0:
            self._jobs[stream] = job
            self._begin_round(job)

    def _begin_round(self, job: _Job) -> None:
        messages = [
            Message(
                job.contents[c],
                node_id_of(c),
                e.message_type,
                ttl=LONGEST_WAIT,
                group_id=e.group_id,
            )
            for c, e in job.envelopes.items()
        ]
        rounds = self._order.rounds if kind_of(messages[0]) == "train" else 1
        job.started_at, left = self._driver.now(), rounds - job.edge_round
        job.edge_round += 1
        job.wait, timeout = max(job.answer_by - job.started_at, 0) / left, self._order.timeout
        if timeout and timeout * left < job.deadline - job.started_at:
            job.wait = timeout
        # A client's random numbers follow from its turn, so each edge round has its own.
        self._rounds.number = job.round
        self._rounds.turns = {
            client: (each.turn - 1) * rounds + job.edge_round
            for client, each in job.envelopes.items()
        }
        self._presence.offline_at = {
            client: job.deadline - each.offline_for
            for client, each in job.envelopes.items()
            if each.offline_for
        }
        job.requests, job.settled = self._exchanges.send(messages, job.wait), 0

    def _end_round(self, job: _Job) -> None:
        pop = self._exchanges.missed.pop
        missed = {each.client: miss for each in job.requests if (miss := pop(each, None))}
        replies = {r.client: r.reply for r in job.requests if r.reply and r.client not in missed}
        kind, answers = job.requests[0].kind, []
        if kind == "train":
            self._average(job, {c: replies[c] for c in sorted(replies) if is_update(replies[c])})
            if job.edge_round < self._order.rounds:
                self._begin_round(job)
                return
            answers = [job.mean] if job.mean else []
            if metrics := self._backend.round_metrics(job.round):
                self._driver.report(LateMetrics(job.round, metrics))
        averaged = set(job.mean[0] if job.mean else ())
        answers += [([client], replies[client]) for client in replies if client not in averaged]
        for miss in missed.values():
            if miss.timed_out:
                miss.cause = f"no reply within its edge's {format_seconds(round(job.wait, 3))}"
        self._answer(job, kind, answers, [missed[c] for c in missed if c not in averaged])

    def _average(self, job: _Job, updates: dict[int, Message]) -> None:
        driver = self._driver
        if updates:
            begun = driver.begin_work()
            content = mean_of(updates, self._notice_left_out)
            job.mean = list(updates), Message(content, reply_to=job.requests[0].stub)
            if job.edge_round < self._order.rounds:
                model = with_model(next(iter(job.contents.values())), content)
                distinct = {id(each): each for each in job.contents.values()}
                fresh = {key: RecordDict({**each, **model}) for key, each in distinct.items()}
                job.contents = {client: fresh[id(each)] for client, each in job.contents.items()}
            driver.end_work(begun, self._node, job.round, "aggregation")
        times = (job.started_at, driver.now() - job.started_at)
        counts = (len(job.requests), len(updates))
        driver.report(EdgeRoundEnded(self._node, job.round, job.edge_round, *times, *counts))

    def _answer(
        self, job: _Job, kind: str, answers: list[tuple[list[int], Message]], missed: list[Missed]
    ) -> None:
        del self._jobs[job.stream]
        driver = self._driver
        begun, started = driver.begin_work(), driver.now()
        packed = self._streams[job.stream].pack(job.number, bundles.bundle_answers(answers, missed))
        seconds = driver.now() - started
        driver.end_work(begun, self._node, job.round, "coding")
        transmit(driver, self._port, packed, self._node, job.round, kind, job.deadline, seconds)

    def _notice_left_out(self, name: str) -> None:
        text = f"'{name}' differs among an edge's clients and has no mean, so it is left out."
        self._rounds.notice(name, f"{text} With aggregate: store, the server gets each client's.")


def _is_settled(job: _Job) -> bool:
    while job.settled < len(job.requests) and job.requests[job.settled].reply:
        job.settled += 1
    return job.settled == len(job.requests)
