"""What the ServerApp does with the replies, measured from the next records that it sends.

Two accounts are fitted to a record's change: the replies are new versions of it, or they are steps
that it takes with some gain, as gradients are. Only an account that is clearly better counts.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from testbed.codec.base import Array, Arrays
from testbed.codec.layout import is_float
from testbed.message.framing import Effect
from testbed.message.prediction import CLOSE, counterparts, sample, use_slots

_CLEARLY = 2  # The other account must leave so many times more of the change unexplained.
_ROUNDING = 1e-6


@dataclass
class _Replies:
    """Sums of samples, since the request's record last changed."""

    names: list[str]
    """Of that record's arrays which they answer."""
    replied: Array
    sent: Array
    count: int = 1


class Effects:
    def __init__(self) -> None:
        self.known: dict[int, Effect] = {}
        """By the slot of the reply's record. Each record is moved by at most one."""
        self.trained: set[int] = set()
        """The slots, of those that changed last, that came back close to what was sent."""
        self._replies: dict[int, dict[int, _Replies]] = {}

    def add_reply(self, replied: Mapping[int, Arrays], sent: Mapping[int, Arrays]) -> None:
        """Both by slot."""
        for moved, model in sent.items():
            sums = self._replies.setdefault(moved, {})
            for slot, arrays in replied.items():
                answers = counterparts(model, arrays)
                if not (names := [name for name in answers if is_float(model[name])]):
                    continue
                new = _Replies(names, _sample(answers, names), _sample(model, names))
                if old := sums.get(slot):
                    new = _Replies(
                        names, old.replied + new.replied, old.sent + new.sent, old.count + 1
                    )
                sums[slot] = new
            use_slots(sums, replied)
        use_slots(self._replies, sent)

    def observe(self, changes: Mapping[int, tuple[Arrays, Arrays]]) -> None:
        """By slot, the old and new values of the records that the server has changed."""
        fits, self.trained = [], set()
        for moved, (old, new) in changes.items():
            for slot, sums in self._replies.pop(moved, {}).items():
                change = _sample(new, sums.names) - _sample(old, sums.names)
                reply, update = sums.replied / sums.count, (sums.replied - sums.sent) / sums.count
                if _dot(update, update) < CLOSE * _dot(reply, reply):
                    self.trained.add(moved)
                if fit := _fit(change, reply, update):
                    fits.append((fit[1] is not None, fit[0], slot, Effect(moved, fit[1])))
        found: dict[int, Effect] = {}
        for _, _, slot, effect in sorted(fits, key=lambda fit: fit[:2]):
            if slot not in found and all(effect.slot != other.slot for other in found.values()):
                found[slot] = effect
        moved_slots = {effect.slot for effect in found.values()}
        self.known = {s: e for s, e in self.known.items() if e.slot not in moved_slots} | found
        use_slots(self.known, found)


def _fit(change: Array, reply: Array, update: Array) -> tuple[float, float | None] | None:
    """How badly the better account fits, and its gain. None if neither is clearly better."""
    if not (_dot(change, change) and _dot(reply, reply)):
        return None
    as_version, as_step = _unexplained(change, update), _unexplained(change, reply)
    if _CLEARLY * as_step < as_version:
        return as_step, _dot(change, reply) / _dot(reply, reply)
    # A server's momentum or noise hides the account, but no step lies so close to its model.
    left = _dot(update, update) / _dot(reply, reply)
    if left < CLOSE or (left < 1 and _CLEARLY * as_version < as_step):
        return _dot(change - update, change - update) / _dot(change, change), None
    return None


def _unexplained(change: Array, cause: Array) -> float:
    energies = _dot(change, change) * _dot(cause, cause)
    return 1 + _ROUNDING - (_dot(change, cause) ** 2 / energies if 0 < energies < np.inf else 0)


def _dot(first: Array, second: Array) -> float:
    return float((first * second).sum())


def _sample(arrays: Arrays, names: list[str]) -> Array:
    return np.concatenate([sample(arrays[name]) for name in names])
