"""Flower's messages: their nodes' ids, their kinds, and what of their metadata crosses the link."""

import re
from collections.abc import Iterable

import flwr.common
import msgspec
from flwr.app import ConfigRecord, Context, Error, Message, Metadata, RecordDict

from testbed.core.events.learning import AppOrder
from testbed.core.nodes import SERVER
from testbed.flower.private import (
    SUPERLINK_NODE_ID,
    ErrorCode,
    make_message,
    secaggplus_constants,
    set_identity,
)

RUN_ID = 1
FIRST_NODE_ID = 1000
"""Client 3 is node 1003 in Flower's logs."""
_ROUND_NUMBER = re.compile("[0-9]{1,7}")  # A longer number is an id or a time.


class Envelope(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    message_id: str
    message_type: str
    group_id: str
    round: int
    turn: int
    """How many messages of this type the client has had in this round."""
    offline_for: float = 0.0
    """How long before the deadline the client will go offline, and drop the request."""


def node_id_of(node: int) -> int:
    return SUPERLINK_NODE_ID if node == SERVER else FIRST_NODE_ID + node


def client_of(node_id: int) -> int:
    return node_id - FIRST_NODE_ID


def assume_identity(node: int) -> None:
    """Makes this process the node that Flower stamps on new messages."""
    set_identity(RUN_ID, node_id_of(node))


def context_of(order: AppOrder) -> Context:
    partition: dict[str, bool | int | float | str]
    partition = {"partition-id": order.node, "num-partitions": order.topology.clients}
    node_config = {} if order.node == SERVER else partition | order.node_config
    return Context(
        RUN_ID, node_id_of(order.node), {**node_config}, RecordDict(), dict(order.run_config)
    )


def group_of(messages: Iterable[Message]) -> int | None:
    """The `group_id` that they share, if it is a whole number."""
    match list({str(message.metadata.group_id) for message in messages}):
        case [group] if _ROUND_NUMBER.fullmatch(group):
            return int(group)
    return None


def kind_of(request: Message) -> str:
    """`train`, `evaluate` or `query`. Secure aggregation's exchanges of keys are queries."""
    names = secaggplus_constants
    secure = request.content.get(names.RECORD_KEY_CONFIGS)
    if (
        isinstance(secure, ConfigRecord)
        and secure.get(names.Key.STAGE) != names.Stage.COLLECT_MASKED_VECTORS
    ):
        return "query"
    category = request.metadata.message_type.partition(".")[0]
    return category if category in ("train", "evaluate") else "query"


def request_from(content: RecordDict, envelope: Envelope, client: int, ttl: float) -> Message:
    metadata = Metadata(
        run_id=RUN_ID,
        message_id=envelope.message_id,
        src_node_id=node_id_of(SERVER),
        dst_node_id=node_id_of(client),
        reply_to_message_id="",
        group_id=envelope.group_id,
        created_at=flwr.common.now().timestamp(),
        ttl=ttl,
        message_type=envelope.message_type,
    )
    return make_message(metadata, content)


def no_such_message(message_id: str) -> Message:
    """The SuperLink's answer to an id that it never gave, or whose reply has been pulled."""
    server = node_id_of(SERVER)
    metadata = Metadata(
        run_id=RUN_ID,
        message_id=f"{message_id}-unavailable",
        src_node_id=server,
        dst_node_id=server,
        reply_to_message_id=message_id,
        group_id="",
        created_at=flwr.common.now().timestamp(),
        ttl=0,
        message_type="system",
    )
    error = Error(ErrorCode.MESSAGE_UNAVAILABLE, "there is no open message with this id")
    return make_message(metadata, error=error)
