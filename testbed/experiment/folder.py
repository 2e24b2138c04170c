"""Claiming a results folder, and room in it, without ever overwriting one."""

import itertools
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from testbed.core.errors import InputError, shortages_explained
from testbed.results.population import write_population
from testbed.runtime.orders import MODEL_FILE
from testbed.scenario import Scenario

_RESERVED_BYTES = 32 << 10
_FOLDERS = ("logs", "work", "pcap", "figures")
_FILES = (
    "scenario.yaml",
    "summary.json",
    "rounds.csv",
    "transfers.csv",
    "clients.csv",
    "population.csv",
    "tracks.csv",
    "backhaul.csv",
    "edges.csv",
    "details.json",
    "sweep.csv",
    "sweep.json",
    "report.html",
    MODEL_FILE,
)


@contextmanager
def new_folder(name: str) -> Iterator[Path]:
    """An empty folder under results/ that no other run has. It goes again if it stays empty."""
    stem = f"{re.sub(r'[^A-Za-z0-9_.-]+', '-', name)[:60]}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in itertools.count(1):
        folder = Path("results", stem if attempt == 1 else f"{stem}-{attempt}")
        with shortages_explained(), writing(folder), suppress(FileExistsError):
            Path("results").mkdir(exist_ok=True)
            folder.mkdir()
            break
        if not folder.parent.is_dir():
            raise InputError("--out: `results` here is not a folder. Name another with --out.")
    try:
        yield folder
    finally:
        with suppress(OSError):
            folder.rmdir()


def refuse_taken(folder: Path) -> None:
    with writing(folder):
        if folder.exists() and not folder.is_dir():
            raise InputError(f"--out: {folder} is a file. Name a new folder.")
        for name in (*_FILES, *_FOLDERS):
            if (folder / name).exists():
                raise InputError(
                    f"--out: {folder} already holds results ({name}), and they are never "
                    "overwritten. Name a new folder."
                )


@contextmanager
def claimed(folder: Path, scenario: Scenario) -> Iterator[None]:
    """Lays the folder out. Input that is refused before round 1 leaves it as it was found."""
    refuse_taken(folder)
    existed = folder.exists()
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        # Exclusive, so that of two runs that race for one folder only one goes on.
        (folder / "scenario.yaml").touch(exist_ok=False)
    try:
        with writing(folder):
            (folder / "scenario.yaml").write_text(scenario.to_yaml(), encoding="utf-8")
            write_population(scenario, folder / "population.csv")
            (folder / "logs").mkdir()
            (folder / "work").mkdir()
        yield
    except InputError:
        for name in _FOLDERS:
            shutil.rmtree(folder / name, ignore_errors=True)
        for name in _FILES:
            (folder / name).unlink(missing_ok=True)
        if not existed:
            with suppress(OSError):
                folder.rmdir()
        raise


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"cannot write to {folder}: {error.strerror}"
        raise InputError(f"--out: {cause}. Name another folder.") from None


@contextmanager
def reserved_space(folder: Path) -> Iterator[IO[bytes]]:
    """Held back, so that a run which fills the disk can still say so. Closing the file frees it."""
    # It has no name, so it goes however the process ends.
    with tempfile.TemporaryFile(dir=folder) as file:
        os.write(file.fileno(), os.urandom(_RESERVED_BYTES))  # Zeros might be compressed away.
        yield file
