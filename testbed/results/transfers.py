"""Piecing each transfer together from what its four processes say, in whatever order."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from testbed.core.events.edges import Forwarded
from testbed.core.events.learning import MessageDecoded, MessageSent, ReplyMissed
from testbed.core.events.transport import Arrived, SendEnded
from testbed.core.nodes import Direction
from testbed.results.files import Row
from testbed.results.spill_store import SpillStore

TransferEvent = MessageSent | SendEnded | Arrived | MessageDecoded
_Key = tuple[int, int, Direction]  # Message, client, direction.

COLUMNS = (
    "round",
    "client",
    "direction",
    "kind",
    "raw_bytes",
    "payload_bytes",
    "seconds",
    "codec_seconds",
    "transport_cpu_seconds",
    "outcome",
    "message",
    "start",
    "end",
)


def microseconds(seconds: float | None) -> float | None:
    """Rounded to what the clocks can tell. None, for an empty cell, if it is not known."""
    return None if seconds is None or math.isnan(seconds) else round(seconds, 6)


@dataclass(slots=True)
class Transfer:
    """One message, to or from one client."""

    sent: MessageSent | None = None
    ended: SendEnded | None = None
    arrived: Arrived | None = None
    decoded: MessageDecoded | None = None
    forwarded_at: float | None = None
    """When a relay began it on the client's link."""
    cut_off: bool = False
    """Its client died, or the run broke off, while it was open."""
    unfinished: bool = False
    """The app returned while it was open."""

    def add(self, event: TransferEvent) -> None:
        match event:
            case MessageSent():
                self.sent = event
            case SendEnded():
                self.ended = event
            case Arrived():
                self.arrived = event
            case MessageDecoded():
                self.decoded = event

    @property
    def complete(self) -> bool:
        return bool(self.sent and self.ended and self.arrived and self.decoded)

    @property
    def outcome(self) -> str:
        if self.arrived:
            return "delivered" if self.arrived.whole else "partial"
        if self.unfinished:
            return "unfinished"
        if self.cut_off:
            return "error"
        # An unreliable sender calls it delivered once all is sent: only the receiver knows.
        return "error" if self.ended and self.ended.outcome == "error" else "timeout"

    def row(self, origin: float) -> Row:
        sent = self.sent
        assert sent
        began = sent.at if self.forwarded_at is None else self.forwarded_at
        last = self.arrived or self.ended
        modems = [event for event in (self.ended, self.arrived) if event]
        decoding = self.decoded.codec_seconds if self.decoded else 0.0
        return {
            "round": sent.round,
            "client": sent.client,
            "direction": sent.direction,
            "kind": sent.kind,
            "raw_bytes": sent.raw_bytes,
            "payload_bytes": sent.payload_bytes,
            "seconds": microseconds(self.arrived.at - began) if self.arrived else None,
            "codec_seconds": microseconds(sent.codec_seconds + decoding),
            "transport_cpu_seconds": microseconds(sum(event.cpu_seconds for event in modems)),
            "outcome": self.outcome,
            "message": sent.message,
            "start": microseconds(began - origin),
            "end": microseconds(last.at - origin) if last else None,
        }


class Transfers:
    """All transfers of a run. Each moves to the store, under its message, as it is handed out."""

    def __init__(self, folder: Path) -> None:
        self.store: SpillStore[dict[_Key, Transfer]] = SpillStore(folder, dict)
        self._unwritten: dict[_Key, Transfer] = {}
        self._unfinished: set[tuple[int, int, str]] = set()

    def add(self, event: TransferEvent) -> list[Transfer]:
        """Returns the event's transfer if there is now nothing more to hear of it."""
        key = (event.message, event.client, event.direction)
        if written := self.store.edit(event.message).get(key):
            written.add(event)
            return []
        transfer = self._unwritten.setdefault(key, Transfer())
        transfer.add(event)
        return self._hand_out([key]) if transfer.complete else []

    def forwarded(self, event: Forwarded) -> None:
        key: _Key = (event.message, event.client, "downlink")
        written = self.store.edit(event.message).get(key)
        (written or self._unwritten.setdefault(key, Transfer())).forwarded_at = event.at

    def take_decided(self) -> list[Transfer]:
        """Those not yet handed out whose outcome is known, though not every process has spoken."""
        keys = [
            key
            for key, transfer in self._unwritten.items()
            if transfer.sent and (transfer.arrived or transfer.ended or transfer.cut_off)
        ]
        return self._hand_out(keys)

    def cut_off(self, clients: Iterable[int]) -> None:
        gone = set(clients)
        for (_, client, _), transfer in self._unwritten.items():
            if client in gone and not transfer.ended:
                transfer.cut_off = True

    def leave_unfinished(self, request: ReplyMissed) -> None:
        self._unfinished.add((request.round, request.client, request.kind))

    def everything(self) -> Iterator[Transfer]:
        self._hand_out(list(self._unwritten))
        for message in self.store:
            for _, transfer in sorted(message.items()):
                if sent := transfer.sent:
                    transfer.unfinished = (sent.round, sent.client, sent.kind) in self._unfinished
                    yield transfer

    def _hand_out(self, keys: list[_Key]) -> list[Transfer]:
        transfers = [self._unwritten.pop(key) for key in keys]
        for key, transfer in zip(keys, transfers, strict=True):
            self.store.edit(key[0])[key] = transfer
        return transfers
