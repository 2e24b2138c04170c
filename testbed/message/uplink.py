"""Codes each record of a reply against the best reference, with its error feedback.

Whatever the reference, what is coded is the reply, less that reference as the app got it, plus the
error owed. So what the server decodes and what is still owed always add up to the replies.
"""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import astuple

from testbed.codec.base import Arrays
from testbed.codec.layout import layout_of, names_and_shapes
from testbed.message.coder import NO_REFERENCE, Author, Coder, Reference
from testbed.message.feedback import Carried, payable, still_owed
from testbed.message.framing import LAST_VALUE, Block, Label, Mode, RequestInfo, Seeding
from testbed.message.prediction import best_reference, is_update, slot_of
from testbed.message.residual import Residual, clip, distance, subtract
from testbed.message.settings import Coding
from testbed.message.state import ClientState

_WORTH_IT = 0.9  # Of the energy. Any far smaller record leaves about 1, and at times just under.
_ROUNDING = 1.01  # Of a clipped update's length, in the arrays' own type.


class ReplyEncoder:
    """For one reply."""

    def __init__(
        self,
        coder: Coder,
        coding: Coding,
        state: ClientState,
        request: RequestInfo,
        brought: Sequence[int],
        message: int,
    ) -> None:
        """`brought` has the numbers of the request's records."""
        self._coder, self._coding, self._state, self._request = coder, coding, state, request
        self._brought = brought
        seed, round_, client = astuple(request.seeding or Seeding())
        author = Author(seed, round_, client, message, state.codec_memory)
        self._encode = partial(coder.encode, author=author)
        numbers = (number for number in (*brought, *request.references) if number in state.received)
        self._usable = {number: state.received[number] for number in numbers}
        self._settled = state.feedback.unsettled_reply is None
        self.carried: dict[int, Carried] = {}
        """By slot, what the records leave for their next values."""

    def encode(self, record: str, arrays: Arrays) -> Block:
        if record in self._coding.exact:
            return self._encode(Label(record), Residual(dict(arrays), arrays.keys()))[0]
        if self._request.model_wanted:
            label = Label(record, Mode.KEY_FRAME)
            return self._encode(label, subtract(arrays, {}))[0].without_erasures()
        slot = slot_of(record, arrays)
        if number := self._clipped_from(arrays):
            return self._with_feedback(record, arrays, slot, number, clipped=True)
        number = self._reference(slot, arrays)
        if number or self._is_update(slot, arrays):
            return self._with_feedback(record, arrays, slot, number, clipped=False)
        return self._from_last_value(record, arrays, slot)

    def _clipped_from(self, arrays: Arrays) -> int:
        """The request's record from which the reply lies within the clipping norm, or 0."""
        if (bound := self._request.clipping_norm) is not None:
            for number in self._brought:
                origin = self._usable[number].origin
                same = list(origin) == list(arrays) and all(
                    origin[n].shape == arrays[n].shape for n in arrays
                )
                if same and distance(arrays, origin, arrays) <= bound * _ROUNDING:
                    return number
        return 0

    def _reference(self, slot: int, arrays: Arrays) -> int:
        if (number := self._state.bound_to.get(slot, 0)) in self._usable:
            return number
        if (effect := self._request.effects.get(slot)) and effect.gain:
            return 0  # The server would add the downlink's error to a step.
        origins = {number: received.origin for number, received in self._usable.items()}
        best, share = best_reference(arrays, origins)
        return best if best and share < _WORTH_IT else 0

    def _is_update(self, slot: int, arrays: Arrays) -> bool:
        models = (received.origin for received in self._usable.values() if received.model)
        return slot in self._request.effects or (
            self._request.for_training and is_update(arrays, models)
        )

    def _laid_out_like(self, arrays: Arrays) -> int:
        """A version from which the server can tell their names and shapes, or 0."""
        wanted = names_and_shapes(layout_of(arrays))
        layouts = ((n, layout_of(each.reference.arrays)) for n, each in self._usable.items())
        return next((n for n, layout in layouts if names_and_shapes(layout) == wanted), 0)

    def _with_feedback(
        self, record: str, arrays: Arrays, slot: int, number: int, clipped: bool
    ) -> Block:
        received = self._usable.get(number)
        mode, reference, origin = Mode.WHOLE if received else Mode.UPDATE, NO_REFERENCE, {}
        if received and (self._coding.differences or received.concealed):
            mode, reference, origin = Mode.RESIDUAL, received.reference, received.origin
        residual = subtract(arrays, origin)
        lossy = {name: array for name, array in arrays.items() if name not in residual.exact}
        feeds_back = self._coding.error_accumulation and self._settled and lossy
        owed = self._state.feedback.of(slot).error if feeds_back else {}
        for name, error in payable(lossy, owed).items():
            residual.values[name] = residual.values[name] + error
        if like := 0 if received else self._laid_out_like(arrays):
            reference = self._usable[like].reference
        label = Label(record, mode, number, clipped=clipped, like=like)
        block, decoded = self._encode(label, residual, reference)
        if feeds_back:
            arrives = decoded.added_to(origin)
            if received and clipped:
                arrives = clip(
                    arrives, received.origin, self._request.clipping_norm or 0, decoded.exact
                )
            self.carried[slot] = Carried(error=still_owed(lossy, arrives, owed))
        return block

    def _from_last_value(self, record: str, arrays: Arrays, slot: int) -> Block:
        """For activations, or weights that the server never sends. Neither is summed there."""
        known = slot in self._request.last_values
        last = self._state.feedback.of(slot).last_value if known else {}
        near = best_reference(arrays, {LAST_VALUE: last})[0] or 0
        residuals = self._coding.differences and self._coder.codec.error_feedback
        residuals = residuals and not self._coder.erasures
        keep = self._settled and (residuals or self._coder.erasures)
        if near and residuals:
            label = Label(record, Mode.RESIDUAL, LAST_VALUE, slot, keep)
            block, decoded = self._encode(label, subtract(arrays, last), Reference(last))
            value = decoded.added_to(last)
        else:
            label = Label(record, Mode.WHOLE, near, slot, keep)
            block, decoded = self._encode(label, subtract(arrays, {}))
            value = decoded.values
        if keep:
            self.carried[slot] = Carried(last_value=value)
        return block if known else block.without_erasures()
