"""The Grid that the ServerApp gets."""

import math
import sys
from collections.abc import Callable, Iterable

from flwr.app import ArrayRecord, Message, RecordDict
from flwr.common import MessageTypeLegacy
from flwr.serverapp import Grid

from testbed.flower.edges.mean import is_update
from testbed.flower.exchanges import Exchanges, Request
from testbed.flower.messages import (
    RUN_ID,
    client_of,
    group_of,
    kind_of,
    no_such_message,
    node_id_of,
)
from testbed.flower.metrics import WEIGHT, metrics_of
from testbed.flower.over_the_air import OverTheAir, refusal
from testbed.flower.parcels import Splitter, join
from testbed.flower.private import NodeInfo, Run
from testbed.flower.quorum import Quorum
from testbed.message.parcel import Parcel
from testbed.message.weighting import ArrivalWeighting


class LinkGrid(Grid):
    """Nodes and replies come in the order of the clients, so that a run repeats."""

    def __init__(
        self, exchanges: Exchanges, round_timeout: float | None, weighting: ArrivalWeighting | None
    ) -> None:
        self.quorum = Quorum(exchanges)
        self.checks: list[Callable[[object | None], None]] = []
        self.over_the_air: OverTheAir | None = None
        self._exchanges = exchanges
        self._rounds = exchanges.rounds
        self._round_timeout = round_timeout
        self._weighting = weighting
        self._run = Run.create_empty(RUN_ID)
        self._pushed: dict[str, Request] = {}

    def will_train(self, strategy: object | None) -> None:
        """Lets each of `checks` refuse the strategy. None stands for an app without one."""
        for check in self.checks:
            check(strategy)

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return [node_id_of(client) for client in self.quorum.listed(sys._getframe(1))]

    def get_nodes(self) -> list[NodeInfo]:
        clients = self.quorum.listed(sys._getframe(1))
        return [NodeInfo(node_id=node_id_of(client)) for client in clients]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        messages = self._addressed(messages)
        if self.over_the_air and any(kind_of(message) == "train" for message in messages):
            raise refusal("with push_messages, as in FedBuff, the clients do not send at once")
        requests = self._send(messages, None)
        pushed = {request.envelope.message_id: request for request in requests}
        self._pushed |= pushed
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """A request past its deadline gets an error as its reply, or the app would poll on."""
        self._exchanges.poll()
        replies = []
        for message_id in dict.fromkeys(message_ids):
            if not (request := self._pushed.get(message_id)):
                replies.append(no_such_message(message_id))
            elif request.reply:
                replies.append(request.reply)
                self._hand_over([self._pushed.pop(message_id)])
        return replies

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        """As in Flower, late replies are left out, and a message past its TTL gets an error."""
        requests = self.exchange(self._addressed(messages), timeout)
        requests.sort(key=lambda request: request.client)
        return [request.reply for request in requests if request.reply and _is_answered(request)]

    def exchange(self, messages: list[Message], timeout: float | None) -> list[Request]:
        """The settled request of each message, in their order."""
        requests = self._send(messages, timeout)
        self._exchanges.wait(requests)
        self._hand_over(requests)
        if self._weighting:
            _reweigh(self._weighting, messages, requests)
        if self.over_the_air:
            replies = {each.client: each.reply for each in requests if each.kind == "train"}
            self.over_the_air.combine({c: r for c, r in replies.items() if r and is_update(r)})
        return requests

    def _hand_over(self, requests: list[Request]) -> None:
        if any(r.kind == "train" and r.reply and r.reply.has_content() for r in requests):
            self._rounds.saw_updates()

    def _addressed(self, messages: Iterable[Message]) -> list[Message]:
        """Flower's simulation, too, gives a message for an unknown node no id and no reply."""
        known = []
        for message in messages:
            node_id = message.metadata.dst_node_id
            if client_of(node_id) in range(self._exchanges.clients):
                known.append(message)
            else:
                text = f"There is no node {node_id}, so the message for it was dropped."
                self._rounds.notice("node", f"{text} Take ids from grid.get_node_ids().")
        return known

    def _send(self, messages: list[Message], timeout: float | None) -> list[Request]:
        self.quorum.moved_on()
        limits = [limit for limit in (timeout, self._round_timeout) if limit is not None]
        training = [message for message in messages if kind_of(message) == "train"]
        with self._rounds.driver.lock:
            if messages and not self._rounds.announced:
                self._rounds.saw_model(_model_in(messages[0]))
                self._rounds.sending(bool(training), group_of(training or messages))
                if training:
                    self.will_train(None)
            return self._exchanges.send(messages, min(limits, default=math.inf))


def _reweigh(weighting: ArrivalWeighting, messages: list[Message], settled: list[Request]) -> None:
    """Weights the replies of a training exchange by their chance of arrival, in place."""
    splitter = Splitter()
    asked, replies = {}, {}
    for message, request in zip(messages, settled, strict=True):
        if request.kind == "train":
            asked[request.client] = Parcel(*splitter.split(message.content))
            if request.reply and request.reply.has_content():
                replies[request.client] = request.reply
    updates = {client: Parcel(*splitter.split(reply.content)) for client, reply in replies.items()}
    metrics = {client: metrics_of(reply) for client, reply in replies.items()}
    examples = {client: values[WEIGHT] for client, values in metrics.items() if WEIGHT in values}
    for client, update in weighting.apply(asked, updates, examples).items():
        replies[client].content = join(update.header, update.records)


def _is_answered(request: Request) -> bool:
    """Flower asks for a first model with no time-out, and counts on a reply or an error."""
    return not request.left_out or request.envelope.message_type == MessageTypeLegacy.GET_PARAMETERS


def _model_in(message: Message) -> ArrayRecord | None:
    """Without a strategy, the largest record that goes out to train or evaluate is the model."""
    if kind_of(message) == "query":
        return None
    return max(message.content.array_records.values(), key=ArrayRecord.count_bytes, default=None)
