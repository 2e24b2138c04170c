"""Flower's messages: their kinds, and what of their metadata crosses the link."""

import re
import time
from collections.abc import Iterable

import msgspec
from flwr.app import ConfigRecord, Error, Message, Metadata, RecordDict

from testbed.core.nodes import SERVER
from testbed.flower.identity import RUN_ID, node_id_of
from testbed.flower.private import ErrorCode, make_message, secaggplus_constants

_ROUND_NUMBER = re.compile("[0-9]{1,7}")  # A longer number is an id or a time.


class Envelope(msgspec.Struct, frozen=True, array_like=True):
    message_id: str
    message_type: str
    group_id: str
    round: int
    turn: int
    """How many messages of this type the client has had in this round."""
    deadline: float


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


def request_from(content: RecordDict, envelope: Envelope, client: int) -> Message:
    metadata = Metadata(
        run_id=RUN_ID,
        message_id=envelope.message_id,
        src_node_id=node_id_of(SERVER),
        dst_node_id=node_id_of(client),
        reply_to_message_id="",
        group_id=envelope.group_id,
        created_at=time.time(),
        ttl=envelope.deadline - time.monotonic(),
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
        created_at=time.time(),
        ttl=0,
        message_type="system",
    )
    error = Error(ErrorCode.MESSAGE_UNAVAILABLE, "there is no open message with this id")
    return make_message(metadata, error=error)
