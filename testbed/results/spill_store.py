"""Records that wait on disk, so that a long run's memory does not grow with its rounds."""

import os
import pickle
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

T = TypeVar("T")


class SpillStore(Generic[T]):
    """A record for each number. Its file has no name, so it goes however the process ends."""

    def __init__(self, folder: Path, blank: Callable[[], T]) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._blank = blank
        self._offsets: dict[int, int] = {}
        self._in_memory: dict[int, T] = {}

    def __iter__(self) -> Iterator[T]:
        return map(self.read, sorted({*self._offsets, *self._in_memory}))

    def read(self, number: int) -> T:
        if number in self._in_memory:
            return self._in_memory[number]
        if number not in self._offsets:
            return self._blank()
        self._file.seek(self._offsets[number])
        return pickle.load(self._file)

    def edit(self, number: int) -> T:
        """The record, which may be changed until the next `spill`."""
        return self._in_memory.setdefault(number, self.read(number))

    def spill(self) -> None:
        for number, record in self._in_memory.items():
            self._offsets[number] = self._file.seek(0, os.SEEK_END)
            pickle.dump(record, self._file)
        self._in_memory.clear()

    def close(self) -> None:
        self._file.close()
