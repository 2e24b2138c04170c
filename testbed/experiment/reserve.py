"""Room on the disk that is held back, so that a run which fills the disk can still say so."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

_RESERVED_BYTES = 32 << 10


@contextmanager
def reserved_space(folder: Path) -> Iterator[IO[bytes]]:
    """Closing the file frees the room. It has no name, so it goes however the process ends."""
    with tempfile.TemporaryFile(dir=folder) as file:
        os.posix_fallocate(file.fileno(), 0, _RESERVED_BYTES)
        yield file
