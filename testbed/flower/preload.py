"""Loads an app's libraries once, so that all nodes forked afterwards share their memory.

The app's own code is not run here: it may touch CUDA or start threads, which a fork breaks.
"""

import ast
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path

from testbed.scenario.app import BUNDLED_APPS, find_app

OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def preload(app_folder: str, trains: bool = True) -> None:
    os.environ.update(OFFLINE)  # Flower reads these as it is imported.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # A check that survives a fork.
    from testbed.flower import private

    private.check()
    # Even when off, it would write an id into the user's home.
    private.telemetry.state["source"] = "none"
    private.update_console_handler(colored=False)
    libraries, optimises = libraries_of(Path(app_folder))
    for library in libraries:
        with suppress(Exception):  # The node that needs it will meet the error, and report it.
            parent, _, name = library.rpartition(".")
            __import__(parent or name, fromlist=[name] if parent else [])
    if trains and optimises and "torch" in sys.modules:
        importlib.import_module("torch._dynamo")  # A node's first optimiser would: 100 MB each.


def libraries_of(folder: Path) -> tuple[list[str], bool]:
    """What the app's modules import at their top, and whether they name an optimiser."""
    modules = [target.partition(":")[0] for target in find_app(folder).components.values()]
    own = {module.partition(".")[0] for module in modules}
    libraries, optimises = [], False
    for module in modules:  # Grows as imports are found.
        bundled = module.startswith("testbed.apps.")
        root = BUNDLED_APPS.parent.parent if bundled else folder
        top = root / module.partition(".")[0]
        if not (top.name in own or top.is_dir() or top.with_suffix(".py").is_file()):
            libraries.append(module)
            continue
        path = root.joinpath(*module.split("."))
        file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
        package = module if path.is_dir() else module.rpartition(".")[0]
        with suppress(OSError, SyntaxError, ValueError, ImportError):
            source = file.read_bytes()
            optimises |= b"optim." in source or b".optim " in source
            found = dict.fromkeys((package, *_imports(source, package)))
            modules += [name for name in found if name and name not in modules]
    return libraries, optimises


def _imports(source: bytes, package: str) -> Iterator[str]:
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            module = resolve_name("." * statement.level + (statement.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in statement.names)
