"""The base of all settings, and the wording of what is wrong with them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    model_validator,
)

from testbed.core.errors import suggest

_find_path: ContextVar[Callable[[Path], Path]] = ContextVar("find_path", default=Path)


class BadKey(ValueError):
    """Raised by a validator to blame one dotted key below the value that it checks."""

    def __init__(self, key: object, cause: str) -> None:
        super().__init__(cause)
        self.key = str(key)


class Settings(BaseModel):
    """Frozen settings that refuse unknown keys. A field's docstring documents it."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, value: Any) -> Any:
        if isinstance(value, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in value:
                if key not in known:
                    raise BadKey(key, f"unknown key. {suggest(key, known)}")
        return value

    def written(self) -> dict[str, Any]:
        """Plain data that validates to equal settings, from any folder."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


def explain(error: ValidationError) -> list[str]:
    """A line 'key: cause' for each problem."""
    lines = []
    for problem in error.errors():
        keys = [str(key) for key in problem["loc"] if key != "[key]"]
        raised = problem.get("ctx", {}).get("error")
        if isinstance(raised, BadKey):
            keys.append(raised.key)
        if raised:
            cause = str(raised)
        elif problem["type"] == "missing":
            cause = "this key is required."
        elif problem["loc"][-1:] == ("[key]",):
            cause = "a name must be text. Put it in quotes."
        elif problem["type"] in ("tuple_type", "list_type"):
            cause = f"expected a list, not {problem['input']!r:.60}."
        elif problem["type"] in ("model_type", "dict_type"):
            cause = f"expected keys and values, not {problem['input']!r:.60}."
        else:
            cause = f"{problem['msg'].removeprefix('Input ')}, not {problem['input']!r:.60}."
        lines.append(f"{'.'.join(keys)}: {cause}" if keys else cause)
    return lines


@contextmanager
def paths_found_by(find: Callable[[Path], Path]) -> Iterator[None]:
    token = _find_path.set(find)
    try:
        yield
    finally:
        _find_path.reset(token)


def home_expanded(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises for an unknown user.)


def locate(path: str | Path) -> Path:
    """The absolute form of a path that stands in the settings being read."""
    return _find_path.get()(home_expanded(path)).resolve()


def existing_file(path: str | Path) -> Path:
    found = locate(path)
    if not found.is_file():
        raise ValueError(f"there is no file {found}.")
    return found


ExistingFile = Annotated[Path, AfterValidator(existing_file)]
# For a Literal of names: `Annotated[Literal["bbr", "reno"], AnyCase]`.
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
