"""A scenario's app, plugins and traces, packed for a machine that shares no disk with this one.

Inputs keep their absolute paths, below a root on the other machine. Putting that root before
the scenario's paths, and taking it out of the results, is all the translation there is.
"""

import hashlib
import io
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from testbed.core.errors import InputError
from testbed.scenario.app import BUNDLED_APPS, App, bundled_apps
from testbed.scenario.input_files import files_below
from testbed.scenario.model import Scenario

MAX_INPUT_BYTES = 10**9
OTHER_CODE = "A Ray node has another version of testbed. Install the same one on every node."


def code_hash() -> str:
    """Of the testbed's code, which in a checkout changes while its version does not."""
    root = Path(__file__).parents[1]
    code = hashlib.sha256()
    for file in sorted(root.rglob("*.py")):
        if file.relative_to(root).parts[0] != "apps":
            code.update(file.read_bytes())
    return code.hexdigest()


def app_files(app: App) -> Iterator[Path]:
    """The app as it goes to another machine: without hidden files, or data behind a link."""
    root = root_of(app)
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


def root_of(app: App) -> Path:
    return BUNDLED_APPS if app.bundled else app.folder


def paths_of(scenario: Scenario) -> tuple[Path, ...]:
    """The app's folder, unless it comes with the testbed, and the plugins and traces."""
    app = [] if scenario.app.bundled else [scenario.app.folder]
    return (*app, *scenario.input_files(), *scenario.trace_folders())


def pack_inputs(scenario: Scenario) -> bytes:
    app = [] if scenario.app.bundled else app_files(scenario.app)
    files = {*app, *scenario.input_files()}
    if sum(file.stat().st_size for file in files) > MAX_INPUT_BYTES:
        raise InputError(
            f"--ray: the app, plugins and traces pass the limit of {MAX_INPUT_BYTES // 10**9} GB."
            " Keep data sets outside the app's folder, and copy them to the nodes."
        )
    return zipped(files, Path("/"))


def zipped(files: Iterable[Path], base: Path) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", strict_timestamps=False) as archive:
        for file in files:
            if file.is_file() or file.is_dir():
                archive.write(file, file.relative_to(base))
    return content.getvalue()


def places_below(root: Path, paths: Iterable[str]) -> dict[str, str]:
    return {path: f"{root}{path}" for path in paths}


def moved(value: Any, places: Mapping[str, str]) -> Any:
    """With each path that lies in one of `places` in its new place."""
    if isinstance(value, dict):
        return {key: moved(item, places) for key, item in value.items()}
    if isinstance(value, list):
        return [moved(item, places) for item in value]
    # A plugin is `/path/file.py:Class`, and the run config may name a file of the app.
    for old, new in places.items() if isinstance(value, str) else ():
        if f"{value}/".startswith((f"{old}/", f"{old}:")):
            return new + value.removeprefix(old)
    return value
