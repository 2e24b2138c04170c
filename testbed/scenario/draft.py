"""A scenario as it was written, which overrides can still change."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from testbed.core.errors import InputError, suggest
from testbed.core.settings import explain, home_expanded, paths_found_by
from testbed.scenario import yaml_text
from testbed.scenario.app import ROUNDS_KEY, bundled_apps, flatten
from testbed.scenario.distributions import is_distribution
from testbed.scenario.dotted import with_value
from testbed.scenario.model import Scenario

BUNDLED = Path(__file__).parent / "bundled"
_MAX_PROBLEMS = 8


@dataclass(frozen=True)
class Draft:
    document: dict[str, Any]
    source: str
    """The file or the bundled name, for messages."""
    folder: Path
    """What its paths are relative to."""
    current_folder: Path | None = None
    """Where a path in an override is looked for if `folder` lacks it."""
    overrides: tuple[Any, ...] = ()
    """The values that `with_value` has set."""

    @property
    def name(self) -> str:
        return Path(self.source).stem

    def with_value(self, dotted_key: str, value: Any) -> "Draft":
        keys = dotted_key.strip().split(".")
        if not all(keys) or len(keys) > yaml_text.MAX_DEPTH:
            raise InputError(f"'{dotted_key}' is not a key. Write it like link.loss.")
        document, config = self.document, self.document.get("config")
        try:
            # The rounds have two spellings, and an override of one replaces the other.
            if keys == ["config", ROUNDS_KEY]:
                document = document | {"rounds": None}
            elif keys == ["rounds"] and isinstance(config, dict) and ROUNDS_KEY in config:
                document = with_value(document, ["config", ROUNDS_KEY], value)
            # The run config may be nested or dotted. Flat, each key has one spelling.
            if keys[0] == "config" and isinstance(config, dict):
                flat = flatten(config, keep=is_distribution)
                document, keys = document | {"config": flat}, ["config", *_flat(keys[1:], flat)]
            document = with_value(document, keys, value)
        except ValueError as error:
            raise InputError(f"{self.source}: {dotted_key}: {error}") from None
        return replace(self, document=document, overrides=(*self.overrides, value))

    def resolve(self) -> Scenario:
        try:
            with paths_found_by(self._find):
                return Scenario.model_validate(self.document)
        except ValidationError as error:
            problems = explain(error)[:_MAX_PROBLEMS]
            raise InputError("\n".join(f"{self.source}: {line}" for line in problems)) from None
        except OSError as error:
            raise InputError(f"{self.source}: {error.filename}: {error.strerror}.") from None

    def _find(self, path: Path) -> Path:
        """The file's own paths never depend on the current folder."""
        beside = self.folder / path
        if self.current_folder and not beside.exists() and path in _as_paths(self.overrides):
            return self.current_folder / path
        return beside


def _flat(keys: list[str], config: dict[str, Any]) -> list[str]:
    """One dotted key, and any keys of the distribution that it holds."""
    held = (n for n in range(1, len(keys)) if is_distribution(config.get(".".join(keys[:n]))))
    end = next(held, len(keys))
    return [".".join(keys[:end]), *keys[end:]] if keys else []


def _as_paths(value: Any) -> Iterator[Path]:
    """Each text in a value, as the path that it would name."""
    if isinstance(value, str):
        yield Path(value)
        yield Path(value.rpartition(":")[0] or value)  # A plugin: file.py:Class.
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _as_paths(item)


def bundled_names() -> list[str]:
    return sorted(file.stem for file in BUNDLED.glob("*.yaml"))


def parse_value(text: str, where: str) -> Any:
    """A YAML value from the command line."""
    try:
        return yaml_text.parse(text)
    except ValueError as error:
        raise InputError(f"{where}: {str(error).removeprefix('line 1: ')}") from None


def parse_sets(sets: Iterable[str]) -> dict[str, Any]:
    """`key=value` overrides, in the order in which they last appear."""
    values: dict[str, Any] = {}
    for assignment in sets:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: write key=value, like link.loss=30%.")
        values.pop(key, None)
        values[key] = parse_value(value, f"--set {key}")
    return values


def read(source: str | Path, sets: Iterable[str] = ()) -> Draft:
    """From a file or a bundled name, with `key=value` overrides."""
    file = home_expanded(source)
    folder = file.parent.resolve()  # For a bundled name, the current one.
    if str(source) in bundled_names() and not file.is_file():
        file = BUNDLED / f"{source}.yaml"
    draft = Draft(_document_in(file, str(source)), str(source), folder, current_folder=Path())
    for key, value in parse_sets(sets).items():
        draft = draft.with_value(key, value)
    return draft


def _document_in(file: Path, source: str) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            document = yaml_text.parse(stream.read(yaml_text.MAX_BYTES + 1))
    except (FileNotFoundError, IsADirectoryError):
        raise InputError(_no_scenario(file, source)) from None
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None
    if not isinstance(document, dict | None):
        raise InputError(f"{source}: a scenario is keys and values, such as `app: digits`.")
    return document or {}


def _no_scenario(file: Path, source: str) -> str:
    if source in bundled_apps() or (file / "pyproject.toml").is_file():
        return f"{source} is an app, not a scenario. Try: quickstart --set app={source}"
    if file.is_dir():
        return f"{source} is a folder. Name a scenario file, with `app:` in it."
    return f"{source}: no such file or bundled scenario. {suggest(source, bundled_names())}"
