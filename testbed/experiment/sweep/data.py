"""What a run may read on this machine besides its app: hidden files, linked folders, data sets."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import pooch

from testbed.apps.common.files import data_folder
from testbed.experiment import provenance
from testbed.scenario import Scenario
from testbed.scenario.input_files import files_below

# Past these, size and time stand for the content, so that planning never reads a data set.
_MOST_FILES_READ = 1000
_LARGEST_FILE_READ = 1 << 20
_OUR_CACHES = ("unpacked", "container-home")


def places_of(scenario: Scenario) -> tuple[Path, ...]:
    app = [] if scenario.app.bundled else [scenario.app.folder]
    return (*app, *scenario.data_paths(), data_folder().resolve())


class Data:
    """The state of the files in some places at one moment."""

    def __init__(self, places: tuple[Path, ...]) -> None:
        self.places = places
        self._entered = {(pooch.os_cache("testbed") / name).resolve() for name in _OUR_CACHES}
        self.files: list[str] = []
        self._stamps: dict[str, str] = {}
        for place in places:
            self._enters(place)
            self._stamp([place] if place.is_file() else files_below(place, self._enters))

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr(sorted(self._stamps.items())).encode()).hexdigest()

    def has_only_grown_from(self, earlier: "Data") -> bool:
        return earlier._stamps.items() < self._stamps.items()

    def _enters(self, folder: Path) -> bool:
        """Each folder once, however many links lead to it."""
        target = folder.resolve()
        if folder.is_symlink():
            self._stamps[str(folder)] = str(target)
        first = target not in self._entered
        self._entered.add(target)
        return first

    def _stamp(self, files: Iterable[Path]) -> None:
        for file in files:
            with suppress(OSError):
                status = file.stat()
                self.files.append(str(file))
                read = len(self.files) < _MOST_FILES_READ and status.st_size <= _LARGEST_FILE_READ
                self._stamps[str(file)] = (
                    provenance.sha256_of(file) if read else f"{status.st_size} {status.st_mtime_ns}"
                )
