"""A client's end of the message layer."""

from collections.abc import Mapping
from dataclasses import dataclass
from time import perf_counter

from testbed.codec.base import Array, Arrays
from testbed.core.delivery import Delivery, Payload
from testbed.core.nodes import SERVER
from testbed.message import framing
from testbed.message.accumulator import Errors
from testbed.message.chain import follow
from testbed.message.coder import Base, change_between, with_error
from testbed.message.common import Endpoint
from testbed.message.envelopes import Reply, Request
from testbed.message.framing import Block, Frame, Label, Role
from testbed.message.holes import HoleFiller
from testbed.message.memory import Copy, Memory
from testbed.message.noise import add_noise
from testbed.message.parcel import Dropped, Incoming, Outgoing, OutOfStep, Parcel
from testbed.message.roles import COMPARABLE, NEAR, SAME, layout_keys, resembles
from testbed.message.settings import MessageSettings
from testbed.message.tracks import MAX_TRACKS


@dataclass(frozen=True)
class _Origin:
    """A model that the reply may be an update of."""

    track: int
    copy: Copy
    base: Base
    within: float


class ClientEndpoint(Endpoint):
    """Packs the reply to one request before it unpacks the next."""

    def __init__(self, settings: MessageSettings) -> None:
        super().__init__(settings)
        self.memory = Memory()
        self._filler = HoleFiller(settings.missing)
        self._origins: list[_Origin] = []

    def unpack(self, delivery: Delivery) -> Incoming:
        """Raises Dropped if the request cannot be used. The reply is then `refuse`."""
        started = perf_counter()
        self._origins = []
        frame = framing.read(delivery, Request, self._holes)
        request = frame.envelope
        self.memory.accumulator.settle(delivery.message, request)
        if request.faded:
            raise Dropped("the downlink was in a deep fade")
        self._filler.inspect(delivery)
        records = {block.label.record: self._decode(block, frame) for block in frame.blocks}
        seconds = perf_counter() - started
        noisy = add_noise(records, request.hiss) if request.hiss else records
        # A difference takes the downlink's noise out of the update. Whole weights leave it in.
        self._note_given(frame.blocks, noisy if self._uplink.differences else records)
        self._find_origins(frame)
        if request.learn and self.memory.accumulator.unsettled_reply is None:
            noisy = noisy | self._start_from_error(frame.blocks, noisy)
        return Incoming(Parcel(frame.header, noisy), seconds)

    def pack(self, message: int, parcel: Parcel) -> Outgoing:
        started = perf_counter()
        blocks = plain = self._as_plain(parcel.records)
        errors: Errors = {}
        if not self._plain:
            blocks = [
                self._encode(record, parcel.records[record], key, errors)
                for record, key in layout_keys(parcel.records).items()
            ]
        if errors:
            self.memory.accumulator.propose(message, errors)
        payload = self._payload(Frame(Reply(accumulated=bool(errors)), parcel.header, [], blocks))
        raw_bytes = self._raw_bytes({SERVER: parcel.header}, plain)
        return Outgoing(payload, raw_bytes, perf_counter() - started)

    def refuse(self, cause: Dropped) -> Outgoing:
        """Tells the server, so that it need not wait for its time-out."""
        reply = Reply(refusal=str(cause), out_of_step=isinstance(cause, OutOfStep))
        payload = self._payload(Frame(reply, b"", [], []))
        return Outgoing(payload, {SERVER: payload.size_for(SERVER)}, 0.0)

    def _payload(self, frame: Frame[Reply]) -> Payload:
        shared = framing.write_shared(frame.blocks, self._holes)
        return Payload(shared, {SERVER: framing.write_own(frame, self._holes)})

    def _decode(self, block: Block, frame: Frame[Request]) -> dict[str, Array]:
        track, version = block.label.track, block.label.version
        if not track:
            return self._decode_values(self._down, block, self._filler, {})[1]
        copy = self.memory.copies.setdefault(track, Copy())
        if self._downlink.differences:
            missed = [step for step in frame.catch_ups if step.label.track == track]
            return follow(self._down, self._depth, copy.bases, [*missed, block]).arrays
        if self._holes and block.body and not copy.bases:
            raise OutOfStep("the client holds no model to fill the holes from")
        last = next(iter(copy.bases.values()), Base())
        known, arrays = self._decode_values(self._down, block, self._filler, last.arrays)
        if self._holes or version not in copy.bases:
            previous = copy.bases.get(version - 1, Base())
            copy.bases = {version: previous.replaced_by(known, self._depth)}
        return arrays

    def _note_given(self, blocks: list[Block], records: Mapping[str, dict[str, Array]]) -> None:
        for label in (block.label for block in blocks if block.label.track):
            copy = self.memory.copies[label.track]
            copy.version, copy.given = label.version, records[label.record]
            copy.patched, copy.includes_error = self._filler.alters, False

    def _start_from_error(
        self, blocks: list[Block], records: Mapping[str, Arrays]
    ) -> dict[str, dict[str, Array]]:
        """Or the app would learn again what still waits to be sent, and the model overshoot."""
        starts = {}
        for label in (block.label for block in blocks):
            if owed := self.memory.accumulator.owed.get(label.track):
                starts[label.record] = with_error(records[label.record], owed)
                self.memory.copies[label.track].includes_error = True
        return starts

    def _find_origins(self, frame: Frame[Request]) -> None:
        """The copies that the server can still add an update to. Drops those that it gave up."""
        copies, models = self.memory.copies, frame.envelope.models
        carried = {block.label.track for block in frame.blocks}
        for track, copy in list(copies.items()):
            if track not in models:
                if track < max(models, default=0):  # Else it began after this request was sent.
                    del copies[track]
                    self.memory.accumulator.owed.pop(track, None)
            elif copy.version == models[track][0] and copy.version in copy.bases:
                base = copy.bases[copy.version].shortened(models[track][1])
                # In split learning, the trained model answers a later request than brought it.
                within = COMPARABLE if track in carried else NEAR
                self._origins.append(_Origin(track, copy, base, within))
        self._origins.sort(key=lambda origin: origin.track not in carried)

    def _origin_of(self, arrays: Arrays) -> _Origin | None:
        for closeness in (SAME, NEAR, COMPARABLE):
            for origin in self._origins:
                if closeness <= origin.within and resembles(arrays, origin.copy.given, closeness):
                    return origin
        return None

    def _encode(self, record: str, arrays: Arrays, key: int, errors: Errors) -> Block:
        origin = self._origin_of(arrays)
        if origin is None:
            return self._encode_unmatched(record, arrays, key)
        label = Label(record, Role.PLAIN, origin.track)
        accumulator = self.memory.accumulator
        accumulate = (
            self._uplink.error_accumulation
            and accumulator.unsettled_reply is None
            and origin.track not in errors
        )
        pay = accumulate and not origin.copy.includes_error
        owed = accumulator.owed.get(origin.track, {}) if pay else {}
        if self._uplink.differences or origin.copy.patched:
            change = change_between(origin.copy.given, arrays, owed)
            block, decoded_change = self._up.encode_change(label, change, origin.base)
            decoded = decoded_change.values
        elif accumulate:
            change = change_between(None, arrays, owed)
            block, decoded = self._up.encode(label, change.values, change.whole)
        else:
            return self._up.encode(label, arrays)[0]
        if accumulate:
            lossy = (name for name in arrays if name not in change.whole)
            errors[origin.track] = {name: change.values[name] - decoded[name] for name in lossy}
        return block

    def _encode_unmatched(self, record: str, arrays: Arrays, key: int) -> Block:
        """Weights that the server has no copy of, until they prove to change like activations."""
        unmatched = self.memory.unmatched
        earlier = unmatched.pop(key, None)
        unmatched[key] = dict(arrays)
        if len(unmatched) > MAX_TRACKS:
            del unmatched[next(iter(unmatched))]
        if earlier is None or resembles(arrays, earlier, SAME):
            return self._up.encode(Label(record, Role.MODEL), arrays)[0].without_holes()
        return self._up.encode(Label(record), arrays)[0]
