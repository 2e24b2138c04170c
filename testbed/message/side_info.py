"""Side information: what the two endpoints tell each other beside a parcel."""

import msgspec


class NoiseDraw(msgspec.Struct, frozen=True, array_like=True):
    """The noise that one message meets."""

    power: float
    seed: int


class Effect(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """How a record of the replies has been seen to move a record of the requests."""

    slot: int
    """Of the record that it moves."""
    gain: float | None = None
    """That record moves by the gain times the mean reply. None: the replies are versions of it."""


class RequestInfo(msgspec.Struct, frozen=True, omit_defaults=True, rename=lambda name: name[0]):
    references: list[int] = []
    """Beside those that the request makes, the ones that a reply may refer to."""
    pinned: list[int] = []
    """Further ones, which the server may yet code against."""
    last_values: list[int] = []
    """The slots of this client's replies whose last value the server holds."""
    taken: int | None = None
    """The last reply with feedback that the server has used."""
    open: list[int] = []
    """Other requests whose replies the server still waits for."""
    effects: dict[int, Effect] = {}
    """By the slot of the reply's record."""
    for_training: bool = msgspec.field(default=False, name="T")
    clipping_norm: float | None = None
    model_wanted: bool = False
    noise: NoiseDraw | None = None
    faded: bool = False


class ReplyInfo(msgspec.Struct, frozen=True, omit_defaults=True, rename=lambda name: name[0]):
    feedback: bool = False
    """The client's state depends on whether the server uses this reply."""
    refusal: str = ""
    """Why the client could not use the request."""
    out_of_step: bool = False
