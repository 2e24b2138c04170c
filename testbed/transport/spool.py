"""The buffer in which a transport puts a body together."""

from contextvars import ContextVar

from testbed.core.delivery import Buffer


class Memory:
    """Takes memory only for what has been written, so a size in a header allocates nothing."""

    def __init__(self) -> None:
        self._pieces: list[tuple[int, Buffer]] = []
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def write(self, offset: int, data: Buffer) -> None:
        if piece := bytes(data):
            self._pieces.append((offset, piece))
            self._size = max(self._size, offset + len(piece))

    def reserve(self, offset: int, size: int) -> None:
        """Takes the memory now, where that makes a later write quicker."""

    def tail(self, size: int) -> Buffer:
        return self.view()[-size:]

    def view(self) -> memoryview:
        """All of it, writable, and valid after this object is gone."""
        if len(self._pieces) != 1 or not isinstance(self._pieces[0][1], bytearray):
            whole = bytearray(self._size)
            for offset, piece in self._pieces:
                whole[offset : offset + len(piece)] = piece
            self._pieces = [(0, whole)]
        return memoryview(self._pieces[0][1])


SPOOL_MEMORY: ContextVar[type[Memory]] = ContextVar("spool memory", default=Memory)
"""A driver whose apps are other processes sets a kind that they can map."""


class Spool:
    """Takes writes in any order, in the kind of memory that the driver chose."""

    def __init__(self) -> None:
        self.memory = memory = SPOOL_MEMORY.get()()
        self.write, self.reserve, self.view = memory.write, memory.reserve, memory.view

    def __len__(self) -> int:
        return len(self.memory)

    def append(self, data: Buffer) -> None:
        self.write(len(self), data)
