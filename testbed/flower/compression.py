"""The message layer's codecs in a stock Flower deployment: a client mod and a Grid wrapper."""

import gc
import os
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable
from flwr.common import now
from flwr.serverapp import Grid
from pydantic import ValidationError

from testbed.core.delivery import Delivery, Send
from testbed.core.errors import InputError
from testbed.core.nodes import SERVER
from testbed.core.seeds import derive_seed
from testbed.core.settings import explain
from testbed.flower.messages import kind_of
from testbed.flower.parcels import Splitter, join, request_parcel, split
from testbed.flower.private import ErrorCode, Run, get_flwr_home, make_message
from testbed.message.client import ClientEndpoint
from testbed.message.parcel import Dropped, Parcel
from testbed.message.server import ServerEndpoint
from testbed.message.settings import MessageSettings
from testbed.message.state import ClientState

_PARTS, _LABEL = "testbed.parts", "testbed.label"
_KEY = "testbed.memory"
# Flower gives a process 5 s to hand over its context, and drops the context if that is too short.
_MOST_IN_CONTEXT = 100_000_000
_FORGOTTEN_AFTER = 7 * 86400  # Nothing tells a client that its run has ended.
CodecSpec = str | Mapping[str, Any]


class CompressionMod:
    """Decodes requests and codes replies. It must be the first of a ClientApp's mods."""

    def __init__(self, codec: CodecSpec = "nnc") -> None:
        self._settings = _settings_of(codec)

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        if _LABEL not in message.content:
            return call_next(message, context)
        request = _unwrap(message.content, SERVER, self._settings)
        endpoint = _client_endpoint(self._settings)
        endpoint.state = _recall(context)
        try:
            parcel = endpoint.unpack(request)
        except Dropped as cause:
            send, _ = endpoint.refuse(request.message, cause)
        else:
            plain = make_message(message.metadata, join(parcel.header, parcel.records))
            reply = call_next(plain, context)
            if reply.has_error():
                return reply
            send, _ = endpoint.pack(request.message, Parcel(*split(reply.content)))
        _keep(endpoint.state, context)
        return Message(_wrap(send, self._settings)[SERVER], reply_to=message)


class CompressedGrid(Grid):
    """Codes all that goes through `grid`. The clients need a CompressionMod of the same codec."""

    def __init__(self, grid: Grid, codec: CodecSpec = "nnc") -> None:
        self._grid = grid
        self._settings = _settings_of(codec)
        self._endpoint = ServerEndpoint(self._settings, seed=0)
        self._numbers = count(1)
        self._rounds = 0
        self._pushed: dict[str, tuple[int, int, float]] = {}
        """By message id: the number, the node, and when Flower discards the message."""

    def set_run(self, run: Run) -> None:
        self._grid.set_run(run)

    @property
    def run(self) -> Run:
        return self._grid.run

    def create_message(self, *arguments: Any, **keywords: Any) -> Message:
        return self._grid.create_message(*arguments, **keywords)

    def get_node_ids(self) -> Iterable[int]:
        return self._grid.get_node_ids()

    def get_nodes(self) -> Iterable[Any]:
        return self._grid.get_nodes()

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        sent = now().timestamp()
        self._close([key for key, (_, _, expiry) in self._pushed.items() if expiry < sent])
        coded = self._encode(list(messages))
        ids = list(self._grid.push_messages([message for _, message in coded]))
        for message_id, (number, message) in zip(ids, coded, strict=False):
            self._pushed[message_id] = number, _node_of(message), sent + message.metadata.ttl
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        replies = [self._decode(reply) for reply in self._grid.pull_messages(message_ids)]
        self._close([reply.metadata.reply_to_message_id for reply in replies])
        return replies

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        coded = self._encode(list(messages))
        try:
            replies = self._grid.send_and_receive([each for _, each in coded], timeout=timeout)
            return [self._decode(reply) for reply in replies]
        finally:
            for number, message in coded:
                self._endpoint.abandon(number, _node_of(message))

    def _close(self, message_ids: list[str]) -> None:
        for message_id in message_ids:
            if pushed := self._pushed.pop(message_id, None):
                self._endpoint.abandon(*pushed[:2])

    def _encode(self, messages: list[Message]) -> list[tuple[int, Message]]:
        """Each message with its number. Messages to different nodes share a number."""
        batches: list[dict[int, Message]] = [{}]
        for message in messages:
            if _node_of(message) in batches[-1]:
                batches.append({})
            batches[-1][_node_of(message)] = message
        coded, splitter = [], Splitter()
        for batch, number in zip(batches, self._numbers, strict=False):
            parcels = {
                node: request_parcel(
                    each.content, each.metadata.message_type, *splitter.split(each.content)
                )
                for node, each in batch.items()
            }
            kind = "train" if all(kind_of(each) == "train" for each in batch.values()) else "query"
            self._rounds += kind == "train"
            contents: dict[int, RecordDict] = {}
            for send, _ in self._endpoint.pack(number, self._rounds, kind, parcels):
                contents |= _wrap(send, self._settings)
            coded += [(number, make_message(batch[n].metadata, contents[n])) for n in batch]
        return coded

    def _decode(self, reply: Message) -> Message:
        if reply.has_error():
            return reply
        try:
            delivery = _unwrap(reply.content, reply.metadata.src_node_id, self._settings)
            parcel = self._endpoint.unpack(delivery)
        except Dropped as cause:
            error = Error(ErrorCode.REPLY_MESSAGE_UNAVAILABLE, str(cause))
            return make_message(reply.metadata, error=error)
        return make_message(reply.metadata, join(parcel.header, parcel.records))


def _client_endpoint(settings: MessageSettings) -> ClientEndpoint:
    """Its codec is imported anew for each message, and collecting garbage doubles that time."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return ClientEndpoint(settings)
    finally:
        if was_collecting:
            gc.enable()


def _node_of(request: Message) -> int:
    return request.metadata.dst_node_id


def _settings_of(codec: CodecSpec) -> MessageSettings:
    try:
        return MessageSettings.model_validate({"codec": codec})
    except ValidationError as error:
        raise InputError("\n".join(explain(error))) from None


def _fingerprint(settings: MessageSettings) -> int:
    """Leaves out the folder of a plugin's file, which differs from machine to machine."""
    codings = settings.coding("uplink"), settings.coding("downlink")
    described = [
        (
            each.codec.plugin.__name__,
            each.codec.options.written(),
            each.differences,
            each.error_accumulation,
            sorted(each.exact),
        )
        for each in codings
    ]
    return derive_seed(0, repr(described))


def _as_array(data: bytes) -> Array:
    return Array("uint8", (len(data),), "testbed.bytes", data)


def _wrap(send: Send, settings: MessageSettings) -> dict[int, RecordDict]:
    label = {"message": send.message, "codec": _fingerprint(settings)}
    shared = _as_array(b"".join(send.shared_pieces))
    return {
        recipient: RecordDict(
            {
                _LABEL: ConfigRecord(dict(label)),
                _PARTS: ArrayRecord({"shared": shared, "own": _as_array(b"".join(own))}),
            }
        )
        for recipient, own in send.own_pieces.items()
    }


def _unwrap(content: RecordDict, sender: int, settings: MessageSettings) -> Delivery:
    label = content.config_records.get(_LABEL)
    if label is None:
        raise InputError(f"Node {sender} does not compress. Make CompressionMod its first mod.")
    if label["codec"] != _fingerprint(settings):
        raise InputError("CompressionMod and CompressedGrid differ. Give both the same codec.")
    number, parts = label["message"], content.array_records[_PARTS]
    assert isinstance(number, int)
    return Delivery(number, sender, parts["shared"].data, parts["own"].data)


def _recall(context: Context) -> ClientState:
    """Stock Flower starts a process for each message, so the state goes with the context."""
    match dict(context.state.config_records.get(_KEY, {})):
        case {"bytes": bytes(data)}:
            return ClientState.from_bytes(data)
        case {"file": str(name)} if (_folder() / name).exists():
            return ClientState.from_bytes((_folder() / name).read_bytes())
    return ClientState()


def _keep(state: ClientState, context: Context) -> None:
    outdated = context.state.config_records.get(_KEY, ConfigRecord()).get("file")
    data = state.to_bytes()
    is_small = len(data) <= _MOST_IN_CONTEXT
    context.state[_KEY] = ConfigRecord({"bytes": data} if is_small else {"file": _write(data)})
    if outdated:
        (_folder() / str(outdated)).unlink(missing_ok=True)


def _folder() -> Path:
    return get_flwr_home() / _KEY


def _write(data: bytes) -> str:
    """Returns the name of a new file that only this user can read."""
    _folder().mkdir(parents=True, exist_ok=True)
    for file in _folder().iterdir():
        with suppress(FileNotFoundError):  # Nodes on one machine may share the folder.
            if file.stat().st_mtime < now().timestamp() - _FORGOTTEN_AFTER:
                file.unlink()
    descriptor, path = tempfile.mkstemp(dir=_folder())
    with os.fdopen(descriptor, "wb") as out:
        out.write(data)
    return Path(path).name
