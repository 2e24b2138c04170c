"""What really ran: library versions, and hashes of the app, plugins and traces."""

import hashlib
import inspect
import os
import platform
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from testbed.core.text import escaped
from testbed.experiment.input_files import files_below
from testbed.scenario import Scenario
from testbed.scenario.app import BUNDLED_APPS, App, bundled_apps

_LIBRARIES = ("flwr", "torch", "numpy", "numba", "raptorq", "aioquic")
_ON_LINUX = platform.system() == "Linux"  # Elsewhere raptorq is not installed.


@cache
def versions() -> dict[str, str]:
    return {
        "testbed": version("wireless-fl-testbed"),
        "python": platform.python_version(),
        "linux": platform.release(),
        **{name: version(name) for name in _LIBRARIES if name != "raptorq" or _ON_LINUX},
    }


def inputs(scenario: Scenario) -> dict[str, Any]:
    root = _root_of(scenario.app)
    app = hashlib.sha256()
    for file in app_files(scenario.app):
        app.update(os.fsencode(file.relative_to(root)) + b"\0" + sha256_of(file).encode())
    installed = (
        Path(inspect.getfile(choice.plugin))
        for choice in scenario.plugins()
        if not choice.plugin.__module__.startswith("testbed.")
    )
    files = {str(file): sha256_of(file) for file in (*scenario.input_files(), *installed)}
    return {"app": app.hexdigest(), "files": escaped(files)}


def app_files(app: App) -> Iterator[Path]:
    """The app as it goes to another machine: without hidden files, or data behind a link."""
    root = _root_of(app)
    others = {BUNDLED_APPS / name for name in bundled_apps()} - {app.folder}

    def enters(folder: Path) -> bool:
        if folder.name.startswith(".") or folder in others:
            return False
        if not folder.is_symlink():
            return True
        # A linked data set may be huge, and a link to a parent never ends.
        loops = any(above.resolve().is_relative_to(folder.resolve()) for above in folder.parents)
        return not loops and (any(folder.glob("*.py")) or any(folder.glob("*/__init__.py")))

    return (file for file in files_below(root, enters) if not file.name.startswith("."))


def _root_of(app: App) -> Path:
    return BUNDLED_APPS if app.bundled else app.folder


def sha256_of(file: Path) -> str:
    status = file.stat()
    return _sha256_of_version(file, status.st_size, status.st_ctime_ns)


@cache
def _sha256_of_version(file: Path, size: int, changed: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
