"""Imports an app's ServerApp or ClientApp, and says what to do when that fails."""

import atexit
import gc
import io
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from testbed.core.errors import InputError
from testbed.flower.private import load_app
from testbed.scenario.app import App, find_app

Component = TypeVar("Component", ServerApp, ClientApp)


class _BadReference(Exception):
    """pyproject.toml names something that the module does not have."""


def load(kind: type[Component], app_folder: str) -> Component:
    app = find_app(Path(app_folder))
    key = kind.__name__.lower()
    reference = app.components[key]
    place = f'{app.folder / "pyproject.toml"}: {key} = "{reference}"'
    try:
        component = load_app(reference, _BadReference, app.folder)
    except _BadReference as error:
        if isinstance(missing := error.__cause__, ModuleNotFoundError):  # Flower 1.30 wraps it.
            raise InputError(f"{place}: {_explain(missing, app, reference)}") from missing
        cause = str(error).partition("\n")[0]
        raise InputError(f'{place}: {cause}. Write it as "package.module:app".') from error
    except (Exception, SystemExit) as error:  # Importing runs the app's own code.
        traceback.print_exc()
        raise InputError(f"{place}: {_explain(error, app, reference)}") from error
    if not isinstance(component, kind):
        found = type(component).__name__
        raise InputError(f"{place}: that is a {found}. Name the app's {kind.__name__} here.")
    return component


def _explain(error: BaseException, app: App, reference: str) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(app.folder)]
    where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    if isinstance(error, ModuleNotFoundError) and error.name:
        if not own and f"{reference.partition(':')[0]}.".startswith(f"{error.name}."):
            return f"there is no module '{error.name}' in {app.folder}. Correct the name."
        if "." not in error.name:
            return (
                f"the app imports '{error.name}'{where}, which is not installed. Install it beside "
                f"testbed: {sys.executable} -m pip install {_requirement(error.name, app)}"
            )
    return f"importing it raised {type(error).__name__}: {error}{where}. Fix the app's code."


def _requirement(module: str, app: App) -> str:
    """The app's own requirement for a module, if one is named like it; else all of them."""
    listed = [wanted for wanted in app.dependencies if module in wanted.lower().replace("-", "_")]
    return " ".join(f"'{wanted}'" for wanted in listed or app.dependencies or [module])


def unload() -> None:
    """What Python does for an app at exit, and a forked process leaves out."""
    atexit._run_exitfuncs()
    gc.unfreeze()  # Frozen objects are not listed.
    everything = gc.get_objects()
    kinds = {kind for kind in set(map(type, everything)) if issubclass(kind, io.IOBase)}
    for file in everything:
        if type(file) in kinds:
            with suppress(ValueError, OSError):  # It is closed already.
                file.flush()
