"""Codes each record of a request against the best reference that its recipient holds.

There is no error feedback here. A reference lags behind the true record by just the error made so
far, so the next residual holds that error.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from testbed.codec.base import Arrays
from testbed.message.coder import Author, Coder, Reference
from testbed.message.effects import Effects
from testbed.message.framing import Block, Label, Mode
from testbed.message.prediction import (
    CLOSE,
    best_reference,
    identical,
    residual_share,
    use_slots,
)
from testbed.message.references import Version, bytes_of
from testbed.message.residual import Residual, subtract

_MOST_PASSES = 16
_ENOUGH = 0.6  # A client that has missed rounds gets passes until at most this share is left.
_BLOCKS_KEPT = 1.5  # Times the record's bytes.


@dataclass(frozen=True)
class Route:
    """How one client gets one record."""

    version: Version
    blocks: tuple[Block, ...]
    """The last can be shared with other clients."""


@dataclass(eq=False)
class Source:
    """A record's true value, and how it has been coded so far."""

    arrays: Arrays
    previous: Arrays
    residuals: dict[int, Route] = field(default_factory=dict)
    """By the number of the version that they start from."""
    wholes: dict[Mode | None, Route] = field(default_factory=dict)
    """By mode, with None for an exact copy."""
    made: dict[int, Version] = field(default_factory=dict)
    """By number."""


class Downlink:
    def __init__(
        self,
        coder: Coder,
        residuals: bool,
        depth: int,
        numbers: Iterator[int],
        effects: Effects,
        seed: int,
    ) -> None:
        self._coder, self._residuals, self._depth = coder, residuals, depth
        self._numbers, self._effects, self._author = numbers, effects, Author(seed)
        self.sources: dict[int, Source] = {}
        """By slot."""

    def update(self, records: Mapping[int, Arrays], kept: Iterable[int]) -> None:
        """Takes the records of the next request, by slot. The `kept` slots never count as idle."""
        before = dict(self.sources)
        changed = [
            s for s in records if s not in before or not identical(records[s], before[s].arrays)
        ]
        taken = {before[slot] for slot in records.keys() - changed}
        changes = {}
        for slot in changed:
            arrays, old = records[slot], before.get(slot)
            # A legacy app sends one model under two names, in turn.
            same = (s for s in before.values() if s not in taken and identical(arrays, s.arrays))
            self.sources[slot] = next(same, None) or Source(arrays, old.arrays if old else {})
            taken.add(self.sources[slot])
            if old:
                changes[slot] = old.arrays, arrays
        use_slots(self.sources, {*records, *kept})
        self._effects.observe(changes)

    def route(
        self, slot: int, held: Mapping[int, Mapping[int, Version]], round_: int, in_step: bool
    ) -> dict[int, Route]:
        """For each client, given its versions by slot.

        With `in_step`, clients that have missed blocks get those, and so share one stream again.
        Otherwise each gets its own residual, which takes fewer bytes.
        """
        source = self.sources[slot]
        if not self._residuals:
            mode = Mode.WHOLE if _has_values(source.previous) else Mode.KEY_FRAME
            return dict.fromkeys(held, self._whole(source, mode, round_))
        choices: dict[tuple[Version, ...], Version | None] = {}
        starts = {}
        for client, versions in held.items():
            key = tuple(versions.values())
            if key not in choices:
                choices[key] = _choose(source, key)
            starts[client] = choices[key]
        main = _most_reachable(list(starts.values())) if in_step else None
        routes = {}
        for client, start in starts.items():
            own = held[client].get(slot)
            if main and start is not main and (start or not own):
                missed = main.blocks_after(start.number if start else 0)
                if missed is not None:
                    ahead = self._residual(source, main, round_, True)
                    again = ahead.version is main
                    routes[client] = Route(
                        ahead.version, missed if again else missed + ahead.blocks
                    )
                    continue
            if start:
                routes[client] = self._residual(source, start, round_, start is main)
            else:
                routes[client] = self._whole(source, self._mode(slot, own, in_step), round_)
        return routes

    def exact(self, slot: int, clients: Sequence[int], round_: int) -> dict[int, Route]:
        return dict.fromkeys(clients, self._whole(self.sources[slot], None, round_))

    def truth_of(self, slot: int, version: Version) -> Arrays:
        """What the version was coded from, or else the version itself."""
        source = self.sources.get(slot)
        known = source and version.number in source.made
        return source.arrays if source and known else version.reference.arrays

    def _mode(self, slot: int, own: Version | None, in_step: bool) -> Mode:
        """For a client without a useful reference. A model must arrive fit to train from."""
        if not _has_values(self.sources[slot].previous):
            return Mode.KEY_FRAME
        if not (own and _has_values(own.reference.arrays)):
            return Mode.KEY_FRAME if in_step else Mode.LATE_KEY_FRAME
        return Mode.KEY_FRAME if own.steady or slot in self._effects.trained else Mode.WHOLE

    def _whole(self, source: Source, mode: Mode | None, round_: int) -> Route:
        if mode not in source.wholes:
            arrays, number = source.arrays, next(self._numbers)
            values = Residual(dict(arrays), arrays.keys()) if mode is None else subtract(arrays, {})
            continues = residual_share(arrays, source.previous) < 1 or mode != Mode.WHOLE
            label = Label("", Mode.WHOLE if mode is None else mode, 0, number, continues)
            block, decoded = self._coder.encode(
                label, values, author=replace(self._author, round=round_)
            )
            source.made[number] = Version(number, Reference(decoded.values), round_, (block,))
            source.wholes[mode] = Route(source.made[number], (block,))
        return source.wholes[mode]

    def _residual(self, source: Source, start: Version, round_: int, is_main: bool) -> Route:
        if start.number in source.made:
            # A residual goes again as it was coded. Leaving it out would flatter the ratio.
            if start.blocks[-1].label.mode == Mode.RESIDUAL:
                return Route(start, start.blocks[-1:])
            unchanged = Label("", Mode.RESIDUAL, start.number, start.number)
            return Route(start, (Block(unchanged, ()),))
        if start.number in source.residuals:
            return source.residuals[start.number]
        missed = round_ - start.round
        keep = is_main or missed <= 1  # History pays only from one round to the next.
        reference, number, blocks = start.reference, start.number, list[Block]()
        for _ in range(min(max(missed, 1), _MOST_PASSES)):
            label = Label("", Mode.RESIDUAL, number, number := next(self._numbers), keep)
            residual = subtract(source.arrays, reference.arrays)
            block, decoded = self._coder.encode(
                label, residual, reference, replace(self._author, round=round_)
            )
            reference = reference.after(label, decoded, self._depth)
            blocks.append(block)
            if block.squared_error <= _ENOUGH * blocks[0].energy:
                break
        kept = _latest([*start.blocks, *blocks], _BLOCKS_KEPT * bytes_of(source.arrays) * keep)
        steady = residual_share(source.arrays, start.reference.arrays) < CLOSE
        source.made[number] = Version(number, reference, round_, kept, steady)
        source.residuals[start.number] = Route(source.made[number], tuple(blocks))
        return source.residuals[start.number]


def _choose(source: Source, versions: Sequence[Version]) -> Version | None:
    for version in versions:
        if version.number in source.made:
            return version
    return best_reference(source.arrays, {each: each.reference.arrays for each in versions})[0]


def _most_reachable(starts: list[Version | None]) -> Version | None:
    """The version that most clients hold or can catch up with; the newest of equals."""
    holders = Counter(start.number for start in starts if start)

    def reach(version: Version) -> tuple[int, int]:
        earlier = sum(holders[block.label.reference] for block in version.blocks)
        return holders[version.number] + earlier, version.number

    return max(filter(None, dict.fromkeys(starts)), key=reach, default=None)


def _latest(blocks: list[Block], most_bytes: float) -> tuple[Block, ...]:
    excess, first = sum(block.size for block in blocks) - most_bytes, 0
    while excess > 0 and first < len(blocks) - 1:
        excess, first = excess - blocks[first].size, first + 1
    return tuple(blocks[first:])


def _has_values(arrays: Arrays) -> bool:
    """A model of zeros has shown a client nothing yet."""
    return any(array.any() for array in arrays.values() if array.ndim)
