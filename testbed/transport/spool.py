"""A message's bytes in memory that another process can map."""

import mmap
import os
import weakref

from testbed.core.delivery import Buffer

_WORTH_MAPPING = 65536


class Spool:
    """Takes memory only for what has been written, so a size in a header allocates nothing."""

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = os.memfd_create("message") if descriptor is None else descriptor
        weakref.finalize(self, os.close, self.descriptor)

    def __len__(self) -> int:
        return os.fstat(self.descriptor).st_size

    def write(self, offset: int, data: Buffer) -> None:
        rest = memoryview(data)
        if not rest.nbytes:
            return
        rest = rest.cast("B")
        while rest:
            written = os.pwrite(self.descriptor, rest, offset)
            offset, rest = offset + written, rest[written:]

    def reserve(self, offset: int, size: int) -> None:
        """Takes the memory now, so that a write there is quick."""
        os.posix_fallocate(self.descriptor, offset, size)

    def append(self, data: Buffer) -> None:
        self.write(len(self), data)

    def view(self) -> memoryview:
        """All of it, writable, and valid after the spool is gone."""
        size = len(self)
        if size < _WORTH_MAPPING:
            return memoryview(bytearray(os.pread(self.descriptor, size, 0)))
        return memoryview(mmap.mmap(self.descriptor, size, mmap.MAP_SHARED | mmap.MAP_POPULATE))
