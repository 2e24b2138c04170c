"""Residuals to blocks and back, through any codec."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from dataclasses import replace as changed

import numpy as np
from msgspec.structs import replace

from testbed.codec import stream
from testbed.codec.base import Array, Arrays, Codec, Context
from testbed.codec.plain import NoCodec
from testbed.core.seeds import derive_seed
from testbed.message.erasures import Concealer
from testbed.message.framing import Block, Label, Mode
from testbed.message.prediction import energy, slot_of, use_slots
from testbed.message.residual import Residual

NO_CODEC = NoCodec(NoCodec.Options())
_CONTEXTS = {
    Mode.KEY_FRAME: Context("model"),
    Mode.LATE_KEY_FRAME: Context("model", model_error=0.01),
    Mode.WHOLE: Context("transient"),
    Mode.UPDATE: Context("difference", recurring=True),
}


@dataclass(frozen=True)
class Reference:
    """Arrays that both ends hold bit for bit, and the residuals that led to them, newest first."""

    arrays: dict[str, Array] = field(default_factory=dict)
    history: tuple[dict[str, Array], ...] = ()

    def after(self, label: Label, decoded: Residual, depth: int) -> "Reference":
        """What a block makes of it. Both ends call this, so their references are equal."""
        if label.mode != Mode.RESIDUAL:
            return Reference(decoded.values)
        arrays = decoded.added_to(self.arrays)
        if not (label.keep and depth):
            return Reference(arrays)
        latest = decoded.values | {name: np.zeros_like(arrays[name]) for name in decoded.exact}
        return Reference(arrays, (latest, *self.history)[:depth])


NO_REFERENCE = Reference()


@dataclass(frozen=True)
class Author:
    """Who codes a block, and when. A codec's seed follows from it."""

    seed: int = 0
    round: int = 0
    client: int | None = None
    """None for the server, whose blocks are told apart by their labels."""
    message: int = 0
    memory: dict[int, dict[str, Array]] = field(default_factory=dict)
    """By slot, what the sender's codec keeps."""

    def seeded(self, context: Context, label: Label) -> Context:
        if self.client is None:
            return changed(context, round=label.round, seed=derive_seed(self.seed, label.number))
        seed = derive_seed(self.seed, self.client, self.message, label.record)
        return changed(context, round=self.round, client=self.client, seed=seed)


def plain_block(record: str, arrays: Arrays) -> Block:
    """The record as it travels without a codec."""
    packed = stream.pack(NO_CODEC, arrays, exact=(), holes=True)
    return Block(Label(record), packed.head, packed.body)


class Coder:
    """One direction's codec."""

    def __init__(self, codec: Codec, erasures: bool) -> None:
        self.codec = codec
        self.erasures = erasures
        # Transports check what they deliver. A coded stream's checksum also guards its reference.
        self._unchecked = erasures or codec.lossless

    def encode(
        self,
        label: Label,
        residual: Residual,
        reference: Reference = NO_REFERENCE,
        author: Author | None = None,
    ) -> tuple[Block, Residual]:
        """The block, and what the receiver will decode."""
        values, author = residual.values, author or Author()
        label = replace(
            label,
            round=author.round if self.codec.seeded and author.client is None else 0,
            exact=_as_bits(values, residual.exact),
            positive=_as_bits(values, residual.positive),
        )
        codec, context = self._codec_and_context(label, reference, author)
        slot = slot_of(label.record, values)
        context = changed(context, memory=author.memory.get(slot, {}))
        packed = stream.pack(codec, values, context, residual.exact, self._unchecked)
        if context.memory:
            author.memory[slot] = context.memory
            use_slots(author.memory, [slot])
        decoded = Residual(packed.decoded, residual.exact, residual.positive)
        lossy = [] if codec.lossless else [n for n in values if n not in residual.exact]
        total = sum(energy(values[name]) for name in lossy)
        error = _squared_error(values, decoded.values, lossy)
        if label.number and label.mode == Mode.RESIDUAL and error and not self.codec.error_feedback:
            # The next residual holds this error, and an unbiased codec's may exceed its input.
            # Scaled by least squares, it cannot.
            sent = sum(energy(decoded.values[name]) for name in lossy)
            label = replace(label, scale=(total + sent - error) / (2 * sent) if sent else 1.0)
            decoded = decoded.scaled(label.scale)
            error = _squared_error(values, decoded.values, lossy)
        count = sum(values[name].size for name in lossy)
        return Block(label, packed.head, packed.body, None, error, total, count), decoded

    def decode(
        self,
        block: Block,
        reference: Reference = NO_REFERENCE,
        concealer: Concealer | None = None,
        known: Arrays | None = None,
        author: Author | None = None,
    ) -> Residual:
        """The concealer puts the `known` values, or zeros, in the place of erased ones."""
        label, body = block.label, block.body[0] if block.body else None
        codec, context = self._codec_and_context(label, reference, author or Author())
        unpacked = stream.unpack(codec, block.head[0], context, body, block.arrived)
        values = concealer.fill(unpacked, known or {}) if concealer else unpacked.arrays
        exact, positive = _from_bits(values, label.exact), _from_bits(values, label.positive)
        return Residual(values, exact, positive).scaled(label.scale)

    def _codec_and_context(
        self, label: Label, reference: Reference, author: Author
    ) -> tuple[Codec, Context]:
        context = self._context(label, reference)
        # Such a codec spreads a hole over all values, and a model has to stay fit to train from.
        is_model = context.kind == "model" or (author.client is None and label.keep)
        if self.erasures and self.codec.conceals_holes and is_model:
            return NO_CODEC, context
        return self.codec, author.seeded(context, label) if self.codec.seeded else context

    def _context(self, label: Label, reference: Reference) -> Context:
        if label.like:
            return changed(_CONTEXTS[label.mode], like=reference.arrays)
        if label.mode != Mode.RESIDUAL:
            return _CONTEXTS[label.mode]
        if self.erasures:  # The two ends then hold nothing bit for bit.
            return Context()
        history = reference.history[: self.codec.history_depth]
        return Context("difference", reference.arrays, history)


def _squared_error(values: Arrays, decoded: Arrays, names: Iterable[str]) -> float:
    with np.errstate(invalid="ignore", over="ignore"):
        return sum(energy(values[name] - decoded[name]) for name in names)


def _as_bits(names: Iterable[str], chosen: Collection[str]) -> bytes:
    return np.packbits(np.array([name in chosen for name in names], bool)).tobytes().rstrip(b"\0")


def _from_bits(names: Iterable[str], bits: bytes) -> set[str]:
    flags = np.unpackbits(np.frombuffer(bits, np.uint8))
    return {name for name, flag in zip(names, flags, strict=False) if flag}
