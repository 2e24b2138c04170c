"""What a Flower app's pyproject.toml says, read without loading Flower."""

import importlib
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import AliasPath, BaseModel, Field, ValidationError

from testbed.apps.common.errors import AppInputError
from testbed.core.errors import suggest
from testbed.core.settings import BadKey, existing_file, explain, locate
from testbed.scenario.yaml_text import MAX_BYTES

BUNDLED_APPS = Path(__file__).resolve().parent.parent / "apps"
ROUNDS_KEY = "num-server-rounds"
_APP_TABLE = ("tool", "flwr", "app")

ConfigValue = bool | int | float | str


class _Project(BaseModel):
    """The parts of a pyproject.toml that a run needs."""

    dependencies: list[str] = Field([], validation_alias=AliasPath("project", "dependencies"))
    components: dict[str, str] = Field({}, validation_alias=AliasPath(*_APP_TABLE, "components"))
    config: dict[str, Any] = Field({}, validation_alias=AliasPath(*_APP_TABLE, "config"))


@dataclass(frozen=True)
class App:
    name: str
    """A bundled app's name, or the absolute path of a user's."""
    folder: Path
    defaults: dict[str, ConfigValue]
    """Its run config, flat, with dotted keys."""
    dependencies: tuple[str, ...]
    components: dict[str, str]
    """Where its `serverapp` and `clientapp` are, as `module:attribute`."""

    @property
    def bundled(self) -> bool:
        return self.folder.parent == BUNDLED_APPS

    def configured(self, overrides: Mapping[str, Any]) -> dict[str, ConfigValue]:
        """The run config with the scenario's `config` laid over it."""
        config = dict(self.defaults)
        for key, value in flatten(overrides).items():
            if key not in config:
                hint = suggest(key, config)
                raise BadKey(f"config.{key}", f"the app has no such setting. {hint}")
            if not isinstance(value, ConfigValue):
                raise BadKey(f"config.{key}", "Flower takes a number, text, true or false here.")
            if isinstance(config[key], bool) and isinstance(value, str):
                raise BadKey(f"config.{key}", f"write true or false, not '{value}'.")
            config[key] = value
        if self.bundled:
            self._check_bundled(config)
        return config

    def files_in(self, config: Mapping[str, ConfigValue]) -> list[Path]:
        """The files that a bundled app's run config names."""
        return [Path(str(config[key])) for key in self._path_keys() if config[key]]

    def _settings(self) -> Any:
        return importlib.import_module(f"testbed.apps.{self.name}.settings").RunConfig

    def _path_keys(self) -> tuple[str, ...]:
        return getattr(self._settings(), "PATHS", ()) if self.bundled else ()

    def _check_bundled(self, config: dict[str, ConfigValue]) -> None:
        """Bundled apps can check their values without loading Flower."""
        for key in filter(config.get, self._path_keys()):
            try:
                config[key] = str(existing_file(str(config[key])))
            except ValueError as error:
                raise BadKey(f"config.{key}", str(error)) from None
        try:
            self._settings().of(config)
        except AppInputError as error:
            raise ValueError(str(error)) from None


def flatten(
    tree: Mapping[str, Any], prefix: str = "", keep: Callable[[Any], bool] = lambda _: False
) -> dict[str, Any]:
    """With dotted keys. A mapping for which `keep` is true stays a value."""
    flat = {}
    for key, value in tree.items():
        name, nested = f"{prefix}{key}", isinstance(value, Mapping) and not keep(value)
        flat.update(flatten(value, f"{name}.", keep) if nested else {name: value})
    return flat


def bundled_apps() -> list[str]:
    return sorted(file.parent.name for file in BUNDLED_APPS.glob("*/pyproject.toml"))


def find_app(written: object) -> App:
    """A bundled name wins over a folder of that name, which `./name` reaches."""
    if not isinstance(written, str | Path):
        raise ValueError("name a bundled app, or the folder of a Flower app.")
    name = str(written).lower()
    if name in bundled_apps():
        return _read_app(name, BUNDLED_APPS / name)
    folder = locate(written)
    if folder.name == "pyproject.toml":
        folder = folder.parent
    if not folder.is_dir():
        hint = suggest(written, bundled_apps())
        raise ValueError(f"'{written}' is no bundled app, and there is no folder {folder}. {hint}")
    return _read_app(str(folder), folder)


def _read_app(name: str, folder: Path) -> App:
    file = folder / "pyproject.toml"
    try:
        if file.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES // 1024} KiB")
        project = _Project.model_validate(tomllib.loads(file.read_text("utf-8-sig")))
        defaults = flatten(project.config)
    except FileNotFoundError:
        raise ValueError(
            f"{folder} is no Flower app: it has no pyproject.toml. Name the folder that has one."
        ) from None
    except ValidationError as error:
        raise ValueError(f"{file}: {explain(error)[0]}") from None
    except RecursionError:
        raise ValueError(f"cannot read {file}: it is nested too deeply.") from None
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read {file}: {error}.") from None
    components = {kind: project.components.get(kind, "") for kind in ("serverapp", "clientapp")}
    for kind, place in components.items():
        if not place:
            raise ValueError(
                f"{folder} is no Flower app: its pyproject.toml names no {kind}. "
                f'Write {kind} = "module:attribute" under [tool.flwr.app.components].'
            )
    for key, value in defaults.items():
        if not isinstance(value, ConfigValue):
            raise ValueError(f"{file}: Flower takes a number, text, true or false for '{key}'.")
    return App(name, folder, defaults, tuple(project.dependencies), components)
