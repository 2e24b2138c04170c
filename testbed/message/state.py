"""All that a client keeps from one request to the next."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from testbed.codec import stream
from testbed.codec.base import Array
from testbed.codec.header import read_header
from testbed.message.budget import UploadBudget
from testbed.message.coder import NO_CODEC, Reference
from testbed.message.feedback import ErrorFeedback


@dataclass
class Received:
    """A version of one of the server's records."""

    reference: Reference
    message: int
    """The latest request that brought it."""
    slot: int
    model: bool = True
    """It did not come as values that stand alone, such as gradients at a cut."""
    given: dict[str, Array] = field(default_factory=dict)
    """As the app got it, if that differs. A reply's residual is measured from this."""
    concealed: bool = False
    """It had erasures, which a reply must not carry back to the server."""

    @property
    def origin(self) -> dict[str, Array]:
        return self.given or self.reference.arrays


@dataclass
class ClientState:
    received: dict[int, Received] = field(default_factory=dict)
    """By number."""
    feedback: ErrorFeedback = field(default_factory=ErrorFeedback)
    bound_to: dict[int, int] = field(default_factory=dict)
    """For a reply's slot, the version to which its error was added and which it must refer to."""
    arrivals: list[float] = field(default_factory=lambda: [0.0, 0.0])
    """The concealer's count of bytes sent and arrived."""
    codec_memory: dict[int, dict[str, Array]] = field(default_factory=dict)
    """By slot, what the uplink's codec keeps from one reply to the next."""
    budget: UploadBudget = field(default_factory=UploadBudget)

    def to_bytes(self) -> bytes:
        """For a client whose process ends after each message. Shared arrays are stored once."""
        arrays: dict[str, Array] = {}

        def set_aside(array: Array) -> str:
            arrays[str(id(array))] = array
            return str(id(array))

        outline = msgspec.json.encode(self, enc_hook=set_aside).decode()
        return stream.pack(NO_CODEC, arrays, exact=(), notes={"outline": outline}).to_bytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> "ClientState":
        arrays = stream.unpack(NO_CODEC, data).arrays
        outline = read_header(memoryview(data))[0].notes["outline"]

        def take_back(_: Any, key: str) -> Array:
            return arrays[key]

        return msgspec.json.decode(outline, type=cls, dec_hook=take_back)
