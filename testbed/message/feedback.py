"""Error feedback: what a client's codec rounded away, which it owes with that record's next value.

A reply counts only once the server says that it has used it. One that is lost or late is then as
if it had never been made, just as in a run without a codec.
"""

from dataclasses import dataclass, field

import numpy as np

from testbed.codec.base import Array, Arrays
from testbed.message.exact import is_positive
from testbed.message.framing import RequestInfo
from testbed.message.prediction import counterparts, use_slots


@dataclass
class Carried:
    """What one record's reply leaves for the next. At most one of the two is set."""

    error: dict[str, Array] = field(default_factory=dict)
    last_value: dict[str, Array] = field(default_factory=dict)
    """As the server decoded it. A residual from it holds the error already."""


@dataclass
class ErrorFeedback:
    carried: dict[int, Carried] = field(default_factory=dict)
    """By slot."""
    unsettled_reply: int | None = None
    """While its fate is unknown, other replies leave `carried` alone, or they would pay twice."""
    carried_if_taken: dict[int, Carried] = field(default_factory=dict)

    def settle(self, message: int, request: RequestInfo) -> None:
        reply = self.unsettled_reply
        if reply is None or reply > message or reply in request.open:
            return
        if reply == request.taken:
            self.carried |= self.carried_if_taken
            use_slots(self.carried, self.carried_if_taken)
        self.unsettled_reply, self.carried_if_taken = None, {}

    def propose(self, message: int, carried: dict[int, Carried]) -> None:
        self.unsettled_reply, self.carried_if_taken = message, carried

    def of(self, slot: int) -> Carried:
        return self.carried.get(slot, Carried()) if self.unsettled_reply is None else Carried()


def payable(arrays: Arrays, owed: Arrays, gain: float = 1.0) -> dict[str, Array]:
    """The error to add to each array. It may take a variance down by half, but never to zero."""
    errors = {}
    for name, error in counterparts(arrays, owed).items():
        array = arrays[name]
        error = np.maximum(error * gain, array / -2) if is_positive(array) else error * gain
        errors[name] = error.astype(array.dtype, copy=False)
    return errors


def still_owed(wanted: Arrays, received: Arrays, owed: Arrays) -> dict[str, Array]:
    with np.errstate(invalid="ignore", over="ignore"):
        errors = {name: wanted[name] - received[name] + owed.get(name, 0) for name in wanted}
    return {name: np.where(np.isfinite(e), e, e.dtype.type(0)) for name, e in errors.items()}
