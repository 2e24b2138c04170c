"""Holds the clients' states between their calls: in memory up to a limit, and then on disk."""

import os
import tempfile
from collections import defaultdict, deque
from pathlib import Path

MEMORY_BYTES = 256 << 20
_ALWAYS_IN_MEMORY = 4096
_MOST_AT_ONCE = 1 << 30


class StateStore:
    """Its file has no name, so that nothing is left of it however the run ends."""

    def __init__(self, folder: Path, memory_bytes: int = MEMORY_BYTES) -> None:
        self.file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self.released: deque[tuple[int | None, int]] = deque()
        """Offsets and sizes. Any thread may add to it."""
        self._memory_left, self._end = memory_bytes, 0
        self._free: defaultdict[int, list[int]] = defaultdict(list)

    def keep(self, data: bytes) -> "Stored":
        while self.released:
            offset, size = self.released.popleft()
            if offset is None:
                self._memory_left += size
            else:
                self._free[_slot_size(size)].append(offset)
        if len(data) <= max(self._memory_left, _ALWAYS_IN_MEMORY):
            self._memory_left -= len(data)
            return Stored(self, data, None, len(data))
        slot = _slot_size(len(data))
        if self._free[slot]:
            offset = self._free[slot].pop()
        else:
            offset, self._end = self._end, self._end + slot
        done, view = 0, memoryview(data)
        while done < len(data):
            done += os.pwrite(self.file.fileno(), view[done:][:_MOST_AT_ONCE], offset + done)
        return Stored(self, b"", offset, len(data))


class Stored:
    """Any thread may read it. Its place is used again once nobody refers to it."""

    __slots__ = ("_data", "_offset", "_size", "_store")

    def __init__(self, store: StateStore, data: bytes, offset: int | None, size: int) -> None:
        self._store, self._data, self._offset, self._size = store, data, offset, size

    def read(self) -> bytes:
        if self._offset is None:
            return self._data
        file, end = self._store.file.fileno(), self._offset + self._size
        starts = range(self._offset, end, _MOST_AT_ONCE)
        return b"".join(os.pread(file, min(end - at, _MOST_AT_ONCE), at) for at in starts)

    def __del__(self) -> None:
        self._store.released.append((self._offset, self._size))


def _slot_size(size: int) -> int:
    """At most an eighth more, so that states of nearly one size can take each other's place."""
    step = 1 << max(size.bit_length() - 4, 0)
    return -(-size // step) * step
