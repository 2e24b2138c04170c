"""The references that clients are known to hold, within a bound on the server's memory."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from testbed.codec.base import Arrays
from testbed.message.coder import Reference
from testbed.message.framing import Block
from testbed.message.prediction import use_slots

# The bound, in times the largest message's arrays and in bytes. The least holds over both.
MOST_MESSAGES, MOST_BYTES, LEAST_MESSAGES = 160, 2**30, 8


@dataclass(frozen=True, eq=False)
class Version:
    """A reference, with what the server knows of it. Clients that are in step share one."""

    number: int
    reference: Reference
    round: int
    blocks: tuple[Block, ...] = ()
    """The latest of those that led to it, oldest first."""
    steady: bool = False
    """It lay close to its own reference, as a model does."""

    @property
    def nbytes(self) -> int:
        held = (self.reference.arrays, *self.reference.history)
        return sum(map(bytes_of, held)) + sum(block.size for block in self.blocks)

    def blocks_after(self, number: int) -> tuple[Block, ...] | None:
        """What leads to it from that version, or from nothing for 0, if that is still known."""
        for index, block in enumerate(self.blocks):
            if block.label.reference == number:
                return self.blocks[index:]
        return None


class ReferenceStore:
    """When it is full the oldest goes, and its clients get a key frame."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._largest_message = 0
        self._versions: dict[int, Version] = {}
        self._holders: Counter[int] = Counter()

    @property
    def limit(self) -> int:
        largest = self._largest_message
        return max(min(MOST_MESSAGES * largest, MOST_BYTES), LEAST_MESSAGES * largest)

    def make_room_for(self, records: Mapping[str, Arrays]) -> None:
        self._largest_message = max(self._largest_message, sum(map(bytes_of, records.values())))

    def find(self, numbers: dict[int, int]) -> dict[int, Version]:
        """Those that are still here, under the same keys."""
        return {key: self._versions[n] for key, n in numbers.items() if n in self._versions}

    def hold(
        self, numbers: dict[int, int], versions: Mapping[int, Version], kept: Iterable[int]
    ) -> None:
        """Enters the versions in a client's `numbers`, by slot. The `kept` slots are never idle."""
        before = Counter(numbers.values())
        numbers |= {slot: version.number for slot, version in versions.items()}
        use_slots(numbers, {*versions, *kept})
        after = Counter(numbers.values())
        for number in (before - after).elements():
            self._remove_holder(number)
        by_number = {version.number: version for version in versions.values()}
        for number in (after - before).elements():
            self._add_holder(by_number[number])

    def release(self, numbers: dict[int, int]) -> None:
        """Empties a client's `numbers`."""
        while numbers:
            self._remove_holder(numbers.popitem()[1])

    def _add_holder(self, version: Version) -> None:
        self._holders[version.number] += 1
        if version.number not in self._versions:
            self._versions[version.number] = version
            self.nbytes += version.nbytes
        while self.nbytes > self.limit:
            self._drop(next(iter(self._versions)))

    def _remove_holder(self, number: int) -> None:
        self._holders[number] -= 1
        if not self._holders[number]:
            del self._holders[number]
            self._drop(number)

    def _drop(self, number: int) -> None:
        if version := self._versions.pop(number, None):
            self.nbytes -= version.nbytes


def bytes_of(arrays: Arrays) -> int:
    return sum(array.nbytes for array in arrays.values())
