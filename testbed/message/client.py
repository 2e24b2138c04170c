"""A client's end of the message layer."""

from collections.abc import Callable

from testbed.codec.base import Array, Arrays
from testbed.core.delivery import Delivery, Send, Timing
from testbed.core.events import Event
from testbed.core.nodes import SERVER
from testbed.message import framing
from testbed.message.coder import NO_REFERENCE, Author, Coder, Reference
from testbed.message.endpoint import Endpoint, Packed, count_record, plain_blocks, raw_sizes
from testbed.message.erasures import Concealer
from testbed.message.exact import is_lossless
from testbed.message.feedback import payable
from testbed.message.framing import Block, Mode, ReplyInfo, RequestInfo, Seeding
from testbed.message.noise import add_noise
from testbed.message.parcel import Dropped, OutOfStep, Parcel
from testbed.message.prediction import identical, slot_of
from testbed.message.settings import MessageSettings
from testbed.message.state import ClientState, Received
from testbed.message.uplink import ReplyEncoder


class ClientEndpoint(Endpoint):
    """Packs the reply to one request before it unpacks the next.

    Between the two, all that it knows is in `state`. So one endpoint can serve many clients.
    """

    def __init__(
        self, settings: MessageSettings, report: Callable[[Event], None] | None = None
    ) -> None:
        super().__init__(settings, report)
        self.state, self._settings = ClientState(), settings
        self._noiseless = settings.noise.exact_records("downlink")
        self._request, self._peer = RequestInfo(), SERVER
        self._carried: list[int] = []
        self._last_sent: Timing | None = None

    def unpack(self, delivery: Delivery) -> Parcel:
        """Raises Dropped if the request cannot be used. The reply is then `refuse`."""
        request, header, catch_ups, blocks = framing.read(delivery, RequestInfo, self._erasures)
        self._request, self._peer = request, delivery.sender
        self.state.feedback.settle(delivery.message, request)
        self._last_sent = delivery.measured.sent
        if request.faded:
            raise Dropped("the downlink was in a deep fade")
        if self._plain:
            records = {b.label.record: self._down.decode(b).values for b in blocks}
            return Parcel(header, records)
        concealer = Concealer(self._missing, self.state.arrivals)
        concealer.inspect(delivery)
        records = {
            block.label.record: self._decode(block, catch_ups, delivery.message, concealer)
            for block in blocks
        }
        self._carried = [block.label.number for block in blocks]
        self._drop_old_versions(delivery.message)
        given = add_noise(records, request.noise, self._noiseless) if request.noise else records
        if self._uplink.differences:
            records = given  # A residual takes the downlink's noise out of the update.
        for block in blocks:
            record, received = block.label.record, self.state.received[block.label.number]
            if ahead := self._look_ahead(block.label.number, given[record]):
                records[record] = given[record] = ahead
            received.given = {} if records[record] is received.reference.arrays else records[record]
        return Parcel(header, given)

    def pack(self, message: int, parcel: Parcel) -> Packed:
        blocks = plain = plain_blocks(parcel.records)
        reply = ReplyInfo()
        if not self._plain:
            coder = self._reply_coder(message, parcel, plain)
            encoder = ReplyEncoder(
                coder, self._uplink, self.state, self._request, self._carried, message
            )
            blocks = [encoder.encode(record, arrays) for record, arrays in parcel.records.items()]
            if encoder.carried:
                self.state.feedback.propose(message, encoder.carried)
                reply = ReplyInfo(feedback=True)
        counts = {b.label.record: count_record(p, [b]) for p, b in zip(plain, blocks, strict=True)}
        self._count("uplink", counts)
        raw_bytes = raw_sizes({self._peer: parcel.header}, plain)
        return self._send(message, reply, parcel.header, blocks), raw_bytes

    def refuse(self, message: int, cause: Dropped) -> Packed:
        """Tells the server, so that it need not wait for its time-out."""
        reply = ReplyInfo(refusal=str(cause), out_of_step=isinstance(cause, OutOfStep))
        send = self._send(message, reply, b"", [])
        return send, {self._peer: send.size_for(self._peer)}

    def _reply_coder(self, message: int, parcel: Parcel, plain: list[Block]) -> Coder:
        """With the options that the server has assigned, and the ratio that meets the deadline."""
        choice, deadline = self._uplink.codec, self._uplink.deadline
        if self._request.codec:
            assigned = self._settings.codec.recoded(self._request.codec)
            choice, deadline = assigned.choice, assigned.deadline
        options = choice.options
        if deadline:
            exact = sum(block.size for block in plain if block.label.record in self._uplink.exact)
            coded = sum(block.size for block in plain) - exact
            fixed, most = len(parcel.header) + exact, getattr(options, "ratio", None) or 1.0
            self.state.budget.observe(self._last_sent, deadline)
            if coded:
                ratio = self.state.budget.ratio_for(message, deadline, fixed, coded, most)
                options = options.model_copy(update={"ratio": ratio})
        same = options is self._uplink.codec.options
        return self._up if same else Coder(choice.plugin(options), self._erasures)

    def _send(self, message: int, info: ReplyInfo, header: bytes, blocks: list[Block]) -> Send:
        own = framing.write_own(info, header, [], blocks, self._erasures)
        return Send(message, framing.write_shared(blocks, self._erasures), {self._peer: own})

    def _decode(
        self, block: Block, catch_ups: list[Block], message: int, concealer: Concealer
    ) -> dict[str, Array]:
        label = block.label
        if self._erasures:
            reference, arrays = self._conceal(block, concealer)
        else:
            missed = [each for each in catch_ups if each.label.record == label.record]
            reference = self._follow([*missed, block])
            arrays = reference.arrays
        model = label.mode == Mode.RESIDUAL or label.keep
        slot = slot_of(label.record, arrays)
        self.state.received[label.number] = Received(
            reference, message, slot, model, {}, concealer.alters
        )
        return arrays

    def _follow(self, blocks: list[Block]) -> Reference:
        held = self.state.received
        first = blocks[0].label
        if done := [index for index, block in enumerate(blocks) if block.label.number in held]:
            reference, blocks = (
                held[blocks[done[-1]].label.number].reference,
                blocks[done[-1] + 1 :],
            )
        elif first.mode != Mode.RESIDUAL:
            reference = NO_REFERENCE
        elif first.reference in held:
            reference = held[first.reference].reference
        else:
            raise OutOfStep("the client does not hold the reference that the residual applies to")
        for block in blocks:
            decoded = self._down.decode(block, reference, author=self._server)
            reference = reference.after(block.label, decoded, self._depth)
        return reference

    @property
    def _server(self) -> Author:
        return Author((self._request.seeding or Seeding()).seed)

    def _conceal(self, block: Block, concealer: Concealer) -> tuple[Reference, dict[str, Array]]:
        """The values now known, and those for the app. They differ only with `rescale`."""
        known: Arrays = {}
        if block.body and block.label.keep:
            record = block.label.record
            slot = slot_of(record, self._down.decode(block, author=self._server).values)
            held = self.state.received.values()
            # By layout, since a legacy app sends one model under two names.
            earlier = [each for each in held if slot_of(record, each.reference.arrays) == slot]
            if not earlier:
                raise OutOfStep("the client holds no model to fill the erasures from")
            known = max(
                earlier, key=lambda each: (each.slot == slot, each.message)
            ).reference.arrays
        decoded = self._down.decode(block, concealer=concealer, known=known, author=self._server)
        exposed = decoded.values.keys() - decoded.exact if block.body else ()
        return Reference(decoded.values), concealer.rescale(decoded.values, known, exposed)

    def _drop_old_versions(self, message: int) -> None:
        wanted = {*self._request.references, *self._request.pinned}
        state = self.state
        state.received = {
            number: received
            for number, received in state.received.items()
            if number in wanted or received.message >= message
        }
        for number in self._request.pinned:
            if number in state.received:
                state.received[number].given = {}
        state.bound_to = {
            slot: number
            for slot, number in state.bound_to.items()
            if number in state.received and number not in self._carried
        }

    def _look_ahead(self, number: int, arrays: Arrays) -> dict[str, Array] | None:
        """The record as it will be once the error is paid, or the app would learn that again."""
        if not (self._request.for_training and self._uplink.error_accumulation == "before"):
            return None
        # Of records with equal values, such as a model and its anchor, nobody knows which trains.
        own, *brought = (self.state.received[each] for each in (number, *self._carried))
        equals = (
            r for r in brought if r is own or identical(r.reference.arrays, own.reference.arrays)
        )
        slots = {received.slot for received in equals}
        for answer, effect in self._request.effects.items():
            owed = self.state.feedback.of(answer).error
            if effect.slot in slots and owed and (effect.gain or self._uplink.differences):
                if effect.gain is None and effect.slot == own.slot:
                    self.state.bound_to[answer] = number
                errors = payable(arrays, owed, effect.gain or 1.0)
                lossy = (name for name in errors if not is_lossless(arrays[name]))
                return {**arrays, **{name: arrays[name] + errors[name] for name in lossy}}
        return None


def preload(settings: str) -> None:
    """Loads the codecs of settings written as JSON, once for all processes forked afterwards."""
    ClientEndpoint(MessageSettings.model_validate_json(settings))
