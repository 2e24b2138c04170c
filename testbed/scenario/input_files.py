"""Which files in a folder a run may have read: all but caches, environments, results and output."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import psutil

_OF_TOOLS = re.compile(
    r"__pycache__|nohup\.out|\.(git(ignore|attributes|hub)?|hg|svn|idea|vscode|ipynb_checkpoints|hypothesis|[tn]ox"
    r"|(mypy|pytest|ruff|import_linter)_cache|coverage|DS_Store|nfs\w+|.+\.sw[op])"
)
_MARKS = (
    ("pyvenv.cfg",),
    ("conda-meta",),
    ("sweep.json", "sweep.csv"),
    ("scenario.yaml", "sweep.csv"),
    ("scenario.yaml", "logs"),
    ("report.html", "figures"),
)
"""What an environment or a results folder holds."""
_LOGS = (".log", ".out", ".err", ".txt", "")
_FIRST_LINE = re.compile(rb"Sweeping [\d,]+ runs? into |Running .+ with [\d,]+ clients? over ")
_HEAD_BYTES = 1 << 16


def files_below(root: Path, enters: Callable[[Path], bool]) -> Iterator[Path]:
    """In a fixed order. Links are followed, so `enters` must refuse a folder that makes a loop."""
    output = _Output()
    for parent, folders, names in os.walk(root, followlinks=True):
        here = Path(parent)
        folders[:] = [n for n in sorted(folders) if _holds_input(here / n) and enters(here / n)]
        for file in (here / name for name in sorted(names) if not _OF_TOOLS.fullmatch(name)):
            if os.access(file, os.R_OK) and file.is_file() and not output.includes(file):
                yield file


def _holds_input(folder: Path) -> bool:
    if _OF_TOOLS.fullmatch(folder.name):
        return False
    return not any(all(os.access(folder / name, os.F_OK) for name in marks) for marks in _MARKS)


class _Output:
    """The logs of this command and of earlier ones, which change while no input does."""

    def includes(self, file: Path) -> bool:
        with suppress(FileNotFoundError):
            status = file.stat()
            if (status.st_dev, status.st_ino) in self._written_by_this_command:
                return True
            if file.suffix not in _LOGS:
                return False
            if not status.st_size:  # Such as the log of a command that had no error to tell.
                return file.suffix in (".log", ".out", ".err")
            with file.open("rb") as stream:
                return bool(_FIRST_LINE.search(stream.read(_HEAD_BYTES)))
        return True

    @cached_property
    def _written_by_this_command(self) -> set[tuple[int, int]]:
        """Its own output, and that of a `tee` in its pipeline, which shares its process group."""
        files = []
        for descriptor in (1, 2):
            with suppress(OSError):
                files.append(os.fstat(descriptor))
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getpgid(pid) == os.getpgrp():
                    opened = psutil.Process(pid).open_files()
                    paths = (Path(file.path) for file in opened if file.mode in ("w", "a"))
                    files += [path.stat() for path in paths if path.suffix in _LOGS]
        return {(status.st_dev, status.st_ino) for status in files}
