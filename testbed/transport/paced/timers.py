"""Many deadlines, at a cost that hardly grows with their number."""

from collections.abc import Hashable
from heapq import heappop, heappush
from itertools import count
from typing import Generic, TypeVar

from testbed.transport.base import NEVER

Key = TypeVar("Key", bound=Hashable)


class Timers(Generic[Key]):
    """One for each key. The heap keeps replaced entries until they come to its top."""

    def __init__(self) -> None:
        self.at: dict[Key, float] = {}
        self._heap: list[tuple[float, int, Key]] = []
        self._order = count()

    def set(self, key: Key, at: float) -> None:
        if at == NEVER:
            self.at.pop(key, None)
        elif self.at.get(key) != at:
            self.at[key] = at
            heappush(self._heap, (at, next(self._order), key))

    def earliest(self) -> float:
        heap = self._heap
        while heap:
            at, _, key = heap[0]
            if self.at.get(key) == at:
                return at
            heappop(heap)
        return NEVER

    def pop_due(self, now: float) -> list[Key]:
        heap, due = self._heap, []
        while heap and heap[0][0] <= now:
            at, _, key = heappop(heap)
            if self.at.get(key) == at:
                del self.at[key]
                due.append(key)
        return due
