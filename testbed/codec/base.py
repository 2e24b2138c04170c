"""What a codec is. `testbed.codec.stream` calls it, and spares it all that is not compression."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from testbed.core.delivery import Buffer
from testbed.core.errors import InputError
from testbed.core.plugins import Plugin

Array = NDArray[Any]
Arrays = Mapping[str, Array]
Floats = NDArray[np.float32]
Shape = tuple[int, ...]
Ranges = Sequence[tuple[int, int]]
Kind = Literal["model", "difference", "transient"]


class StreamError(InputError):
    """Bytes that are not a stream, are damaged, or were coded against another context."""


@dataclass(frozen=True)
class Context:
    """What both ends know before a message. They must hold the same arrays, bit for bit."""

    kind: Kind = "difference"
    """Whole weights, a change to weights, or values that are used once, such as activations."""
    base: Arrays = field(default_factory=dict)
    """The model that a difference applies to."""
    history: Sequence[Arrays] = ()
    """Earlier differences as they were decoded, the newest first."""
    raw_bytes: int = 0
    """For an encoder with a byte budget: the size of all the message's arrays, exact ones too."""
    head_bytes: int = 0
    """Likewise: what the stream spends around the codec's data. The stream fills in both."""
    recurring: bool = False
    """For an encoder: though it has no base, this difference is one of a series of updates."""
    model_error: float = 1e-4
    """For an encoder: the most squared error that a model may get, as a share of its energy."""
    round: int = 0
    """The round in which the message was coded, or 0 outside a run."""
    client: int | None = None
    """The client that sends the message, or None for the server."""
    seed: int = 0
    """From the scenario's seed. It differs for each sender, message and record."""
    memory: dict[str, Array] = field(default_factory=dict)
    """For an encoder alone: what this sender put here when it last coded such a record."""
    arrived: Ranges | None = None
    """For a decoder that conceals holes: the byte ranges of the data that came, or None if all."""
    like: Arrays = field(default_factory=dict)
    """Without a base: arrays of the same names and shapes, which then need not be sent."""

    def generator(self) -> "np.random.Generator":
        """A new generator on each call, which draws the same numbers at both ends."""
        return np.random.default_rng(self.seed)


@dataclass(frozen=True)
class Coded:
    data: Buffer
    decoded: Mapping[str, Floats]
    """Exactly what `decode` makes of `data`, so that the sender need not decode."""
    vital_bytes: int = 0
    """For a codec that conceals holes: so many bytes at the start of `data` always arrive."""


class Codec(Plugin, ABC):
    """A lossy code for finite, non-empty float32 arrays. One instance may serve many clients."""

    lossless: ClassVar[bool] = False
    """Arrays travel as they are, in their own types, and the codec is never called."""
    value_bytes: ClassVar[int | None] = None
    """Set by a codec that stores each value in order in this many bytes, and so survives holes."""
    conceals_holes: ClassVar[bool] = False
    """Set by a codec that makes up for holes by itself, from `Context.arrived`."""
    seeded: ClassVar[bool] = True
    """False for one that ignores the round, client and seed, which take 10 bytes a request."""
    error_feedback: ClassVar[bool] = True
    """False for an unbiased codec, whose errors average out and would only grow if fed back."""
    meets_ratio: ClassVar[bool] = False
    """Its option `ratio` is a byte budget that decoding does not need, so `deadline` can set it."""

    def __init__(self, options: Any) -> None:
        self.options = options

    @classmethod
    def survives_holes(cls) -> bool:
        return cls.lossless or cls.conceals_holes or cls.value_bytes is not None

    @property
    def history_depth(self) -> int:
        """How many earlier differences are worth keeping for `Context.history`."""
        return 0

    def warm_up(self) -> None:
        """Imports, compiles or loads all that the first message would otherwise wait for."""

    @abstractmethod
    def encode(self, arrays: Mapping[str, Floats], context: Context) -> Coded:
        """Codes the arrays, and leaves them unchanged. Names and shapes travel separately."""

    @abstractmethod
    def decode(
        self, data: memoryview, shapes: Mapping[str, Shape], context: Context
    ) -> Mapping[str, Floats]:
        """The arrays of those names and shapes. Raises StreamError if the data is malformed."""
