"""The server's open requests. Each ends in a reply, an error, a dead client or its deadline."""

import heapq
import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Protocol

from flwr.app import Error, Message, RecordDict

from testbed.core.delivery import Measured
from testbed.core.errors import InputError
from testbed.core.events.learning import ReplyMissed
from testbed.core.events.link import ClientsAsked
from testbed.core.events.run import ClientLost
from testbed.core.units import format_seconds
from testbed.flower.failures import FailurePolicy
from testbed.flower.messages import Envelope, client_of, kind_of
from testbed.flower.metrics import metrics_of
from testbed.flower.presence import OFFLINE, WENT_OFFLINE, Presence
from testbed.flower.private import ErrorCode, remove_content_from_message, set_message_id
from testbed.flower.rounds import Rounds

LONGEST_WAIT = 30 * 24 * 3600
_TRACEBACK = "\n\nTraceback"
"""An error's reason is its cause, and may go on with this."""


@dataclass(eq=False)
class Request:
    client: int
    kind: str
    envelope: Envelope
    wait: float
    """The seconds that it was given."""
    deadline: float
    stub: Message
    """The message without its content, to address a reply from."""
    content: RecordDict | None
    """None once it has been sent."""
    number: int = 0
    """Given when it is sent."""
    reply: Message | None = None
    left_out: bool = False
    """The link or the deadline cost it its reply, so it has an error of our own in its place."""
    merged: bool = False
    """Its update has arrived inside the mean that answers another request."""
    size: int = 0
    """The bytes that were sent, if the backend knows."""
    measured: Measured = field(default_factory=Measured)
    """Set by the backend when the reply comes."""


class Watcher(Protocol):
    """Hears of each request as it leaves, and again when it is settled."""

    def sent(self, requests: list[Request]) -> None: ...

    def settled(self, request: Request, metrics: Mapping[str, float] | None) -> None: ...


class Backend(ABC):
    """Takes requests to clients: over our message layer, or through a stock SuperLink."""

    @abstractmethod
    def send(self, requests: list[Request], contents: Mapping[int, RecordDict]) -> None:
        """One request a client. They share their number, round, kind and deadline."""

    @abstractmethod
    def abandon(self, request: Request) -> None:
        """Its reply is no longer wanted."""

    @abstractmethod
    def forget(self, client: int) -> None:
        """The client has died, and with it all that it knew."""

    def cancel(self, number: int) -> None:  # noqa: B027
        """Nobody waits for anything of this number any more."""

    def hurry(self) -> None:  # noqa: B027
        """The app asks for replies now."""

    def recode(self, client: int, options: Mapping[str, Any]) -> None:
        """The client's replies take these options of its codec. With none, it has its own again."""
        if options:
            raise InputError("codec: transport flower has no codec. Use transport tcp.")

    def is_behind_an_edge(self, client: int) -> bool:
        """Then its edge hears it go offline, and may already have its reply."""
        return False

    def round_metrics(self, round: int) -> dict[str, float]:
        return {}


class Exchanges:
    """Any thread may call it. For `find`, `replied` and `dropped`, it must hold the driver's lock.

    A client gets its next request when the last is settled, as a SuperNode does. So a short
    message cannot overtake a long one, and the link cannot change the order of a client's work.
    """

    def __init__(self, backend: Backend, rounds: Rounds, clients: int) -> None:
        self.clients = clients
        self.lost: dict[int, ClientLost] = {}
        self.watcher: Watcher | None = None
        self.presence = Presence(rounds)
        self._backend = backend
        self.rounds = rounds
        self._driver = rounds.driver
        self._failures = FailurePolicy(rounds)
        self._failure: BaseException | None = None
        self._finished = False
        self._numbers, self._message_ids = count(1), count(1)
        self._queues: dict[int, deque[Request]] = defaultdict(deque)
        self.open: dict[int, Request] = {}
        """By message id."""
        self._deadlines: list[tuple[float, int]] = []
        """A heap, with message ids. Those of settled requests leave it when they reach its top."""
        self._open_by_kind: Counter[str] = Counter()
        self._open_by_number: Counter[int] = Counter()
        self._unfinished: set[int] = set()
        self._awaited: dict[int, None] = {}
        """The clients whose request has been sent."""

    def send(self, messages: list[Message], timeout: float) -> list[Request]:
        with self._driver.lock:
            self._raise_failure()
            now = self._driver.now()
            requests = [self._enqueue(message, timeout, now) for message in messages]
            for request in requests:
                if lost := self.lost.get(request.client):
                    self._miss(request, lost.cause, ErrorCode.NODE_UNAVAILABLE)
                elif request.envelope.offline_for == request.wait > 0:
                    self._miss(request, OFFLINE, ErrorCode.NODE_UNAVAILABLE)
            self.presence.moved_on()
            with self.rounds.working("coding"):
                self._dispatch(request.client for request in requests)
            return requests

    def wait(self, requests: Iterable[Request]) -> None:
        with self._driver.lock:
            for request in requests:
                while request.reply is None and not self._failure:
                    if not self._driver.wait(self._next_deadline()):
                        self._expire()
            self._raise_failure()

    def poll(self) -> None:
        with self._driver.lock:
            self._backend.hurry()
            self._expire()
            self._raise_failure()

    def finish(self) -> None:
        """The app has returned."""
        with self._driver.lock:
            self._raise_failure()
            self.rounds.finish()
            self._finished = True
            for request in list(self.open.values()):
                self._give_up(request, "the app ended before the reply came")
            self.fail(self._failures.at_end())
            self._raise_failure()

    def find(self, number: int, client: int) -> Request | None:
        """None for a request that is settled already."""
        queue = self._queues[client]
        return queue[0] if queue and queue[0].number == number else None

    def replied(self, request: Request, reply: Message) -> None:
        if reply.has_error():
            reason = reply.error.reason or f"error code {reply.error.code}"
            cause, mark, traceback = reason.partition(_TRACEBACK)
            self._failures.failed(request.kind, request.client, cause)
            self._report_missed(request, cause, (mark + traceback).lstrip())
        else:
            self._failures.succeeded(request.kind)
        self._settle(request, reply)
        self._dispatch([request.client])

    def merged(self, request: Request, into: Request) -> None:
        """An app that pulls each message's reply still gets one, which is an error."""
        request.left_out = request.merged = True
        cause = f"its update is in the mean that node {into.stub.metadata.dst_node_id} has sent"
        error = Error(ErrorCode.REPLY_MESSAGE_UNAVAILABLE, cause)
        self._failures.succeeded(request.kind)
        self._settle(request, Message(error, reply_to=request.stub))
        self._dispatch([request.client])

    def dropped(self, request: Request, cause: str, timed_out: bool = False) -> None:
        """The link has lost a part of the request or of its reply for good."""
        request.left_out = True
        self._miss(request, cause, ErrorCode.REPLY_MESSAGE_UNAVAILABLE, timed_out)
        self._dispatch([request.client])

    def lose(self, lost: ClientLost) -> None:
        with self._driver.lock:
            self.lost[lost.client] = lost
            for request in list(self._queues[lost.client]):
                if not self.rounds.paused:  # Between rounds it is the scenario's own doing.
                    self._failures.failed(request.kind, lost.client, lost.cause)
                self._give_up(request, lost.cause, ErrorCode.NODE_UNAVAILABLE)
            self._backend.forget(lost.client)
            self.rounds.faults = True  # It may be started again before any round.

    def regain(self, client: int) -> None:
        with self._driver.lock:
            self.lost.pop(client, None)

    def fail(self, error: BaseException | None) -> None:
        """The first error is raised in the app's thread, at its next use of the grid."""
        with self._driver.lock:
            self._failure = self._failure or error
            self._driver.wake()

    def _enqueue(self, message: Message, timeout: float, now: float) -> Request:
        message_id = next(self._message_ids)
        set_message_id(message, str(message_id))
        metadata = message.metadata
        client, wait = client_of(metadata.dst_node_id), min(metadata.ttl, timeout, LONGEST_WAIT)
        envelope = Envelope(
            message_id=metadata.message_id,
            message_type=metadata.message_type,
            group_id=metadata.group_id,
            round=self.rounds.number,
            turn=self.rounds.next_turn(client, metadata.message_type),
            offline_for=max(wait - self.presence.seconds_left(client), 0.0),
        )
        content = message.content
        if self._queues[client]:  # The app may change its records while this one waits.
            content = RecordDict({name: record.copy() for name, record in content.items()})
        stub = remove_content_from_message(message)
        request = Request(client, kind_of(message), envelope, wait, now + wait, stub, content)
        self._queues[client].append(request)
        self.open[message_id] = request
        sooner = 0.0 if self._backend.is_behind_an_edge(client) else envelope.offline_for
        heapq.heappush(self._deadlines, (request.deadline - sooner, message_id))
        self._open_by_kind[request.kind] += 1
        self.rounds.opened(client, request.kind)
        return request

    def _dispatch(self, clients: Iterable[int]) -> None:
        """Sends these clients' next requests, together where they can share a broadcast."""
        batches: dict[tuple[str, float], list[Request]] = defaultdict(list)
        contents = {}
        for client in clients:
            head = next(iter(self._queues[client]), None)
            if head and head.content is not None:
                contents[client], head.content = head.content, None
                batches[head.kind, head.deadline].append(head)
        for requests in batches.values():
            number = next(self._numbers)
            for request in requests:
                request.number = number
            self._open_by_number[number] = len(requests)
            asked = [request.client for request in requests]
            self._driver.report(ClientsAsked(asked, list(self._awaited)))
            self._awaited |= dict.fromkeys(asked)
            self._backend.send(requests, contents)
            if self.watcher:
                self.watcher.sent(requests)

    def _expire(self) -> None:
        now, clients = self._driver.now(), []
        while self._next_deadline() <= now:
            request = self.open[heapq.heappop(self._deadlines)[1]]
            clients.append(request.client)
            if request.envelope.offline_for:
                self._give_up(request, WENT_OFFLINE, ErrorCode.NODE_UNAVAILABLE)
                continue
            # Flower answers a message whose time to live ends before the app stops waiting.
            expired = request.wait == request.stub.metadata.ttl
            request.left_out = not expired
            code = ErrorCode.MESSAGE_UNAVAILABLE if expired else ErrorCode.REPLY_MESSAGE_UNAVAILABLE
            cause = f"no reply within {format_seconds(request.wait)}"
            self._give_up(request, cause, code, timed_out=True)
        self._dispatch(clients)

    def _next_deadline(self) -> float:
        while self._deadlines and self._deadlines[0][1] not in self.open:
            heapq.heappop(self._deadlines)
        return self._deadlines[0][0] if self._deadlines else math.inf

    def _give_up(
        self,
        request: Request,
        cause: str,
        code: int = ErrorCode.REPLY_MESSAGE_UNAVAILABLE,
        timed_out: bool = False,
    ) -> None:
        if request.number:
            self._backend.abandon(request)
            self._unfinished.add(request.number)
        self._miss(request, cause, code, timed_out)

    def _miss(self, request: Request, cause: str, code: int, timed_out: bool = False) -> None:
        self._report_missed(request, cause, timed_out=timed_out)
        self._settle(request, Message(Error(code, cause), reply_to=request.stub))

    def _report_missed(
        self, request: Request, cause: str, traceback: str = "", timed_out: bool = False
    ) -> None:
        which = (request.client, request.envelope.round, request.kind)
        self._driver.report(ReplyMissed(*which, cause, traceback, timed_out, self._finished))

    def _settle(self, request: Request, reply: Message) -> None:
        set_message_id(reply, f"{request.envelope.message_id}-reply")
        request.reply, request.content = reply, None
        self._queues[request.client].remove(request)
        del self.open[int(request.envelope.message_id)]
        metrics = metrics_of(reply) if reply.has_content() or request.merged else None
        self.rounds.settled(request.client, request.kind, request.envelope.round, metrics)
        if request.number:
            self._awaited.pop(request.client, None)
            self._release(request.number)
            if self.watcher:
                self.watcher.settled(request, metrics)
        self._open_by_kind[request.kind] -= 1
        if not self._open_by_kind[request.kind]:
            present = (client for client in range(self.clients) if client not in self.lost)
            self.fail(self._failures.after_exchange(request.kind, present))
        self._driver.wake()

    def _release(self, number: int) -> None:
        self._open_by_number[number] -= 1
        if not self._open_by_number[number]:
            del self._open_by_number[number]
            if number in self._unfinished:
                self._unfinished.remove(number)
                self._backend.cancel(number)

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure
