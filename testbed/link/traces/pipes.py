"""A pipe gives its bytes once. The emulator and any rerun need them too, and get a copy."""

import hashlib
import os
import tempfile
from pathlib import Path

from testbed.core.settings import existing_file, home_expanded, locate
from testbed.link.traces.layout import MAX_FILE_BYTES, TOO_LARGE

_copies: dict[tuple[int, int, int], Path] = {}


def file_or_copy(path: Path) -> Path:
    found = locate(path)
    # /dev/stdin and /dev/fd/63 open, but resolve to no path.
    source = home_expanded(path) if path.is_absolute() and not found.exists() else found
    if not (source.is_fifo() or (source.is_file() and not found.exists())):
        return existing_file(path)
    if copy := _copies.get(_identity(source)):  # A sweep resolves its scenario many times.
        return copy
    with source.open("rb") as stream:
        content = stream.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"{path}: {TOO_LARGE}")
    if not content:
        raise ValueError(f"{path}: nothing came through this pipe. Check the command behind it.")
    copy = _copies[_identity(source)] = _keep(content)
    return copy


def _identity(source: Path) -> tuple[int, int, int]:
    status = source.stat()
    return status.st_dev, status.st_ino, status.st_ctime_ns


def _keep(content: bytes) -> Path:
    """Named by its hash, so that a sweep on the same bytes resumes."""
    data = home_expanded(os.environ.get("XDG_DATA_HOME") or "~/.local/share")
    folder = (data / "testbed" / "traces").resolve()
    copy = folder / f"pipe-{hashlib.sha256(content).hexdigest()[:16]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not copy.exists():
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                (whole := Path(scratch, copy.name)).write_bytes(content)
                whole.replace(copy)
    except OSError as error:
        raise ValueError(
            f"cannot keep a copy of the pipe in {folder}: {error.strerror}. "
            "Save the trace as a file, or set XDG_DATA_HOME."
        ) from None
    return copy
