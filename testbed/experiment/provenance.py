"""What really ran: library versions, and hashes of the app, plugins and traces."""

import hashlib
import inspect
import os
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from testbed.core.text import escaped
from testbed.scenario import Scenario
from testbed.scenario.bundle import app_files, root_of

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
    root = root_of(scenario.app)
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


def sha256_of(file: Path) -> str:
    status = file.stat()
    return _sha256_of_version(file, status.st_size, status.st_ctime_ns)


@cache
def _sha256_of_version(file: Path, size: int, changed: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
