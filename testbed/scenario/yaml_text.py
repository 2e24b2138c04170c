"""YAML 1.2 in and out, with limits that refuse a huge or runaway document quickly."""

import io
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000
# Our words for the parser's commonest complaints, by a part of its own.
_PLAINER = {
    "'\\t'": "YAML allows no tab here. Use spaces",
    "mapping values are not allowed": "a key cannot stand here. Check its indentation, "
    "and that a plain space follows each colon",
    "'`' that cannot start": "a backtick cannot stand here. Remove the ``` lines",
}


class _Constructor(SafeConstructor):
    """Leaves dates as the text that was typed."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda _: True
    return yaml


def parse(text: str | bytes) -> Any:
    """Raises ValueError with the line and the cause."""
    if len(text) > MAX_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_BYTES // 1024} KiB.")
    try:
        _check_extent(text)
        return _yaml().load(text)
    except MarkedYAMLError as error:
        cause = str(error.problem)
        if isinstance(error, DuplicateKeyError):
            cause = f"{cause.partition(' with value')[0]}. Give each key once"
        cause = next((ours for part, ours in _PLAINER.items() if part in cause), cause)
        raise ValueError(f"line {error.problem_mark.line + 1}: {cause}.") from error
    except (YAMLError, TypeError) as error:
        raise ValueError(f"it is not YAML text in UTF-8: {str(error).splitlines()[0]}.") from error


def _check_extent(text: str | bytes) -> None:
    """Counts values as they would stand with every alias written out."""
    values = 0
    anchor_sizes: dict[str, int] = {}
    open_collections: list[tuple[str, int]] = []
    for event in _yaml().parse(text):
        if isinstance(event, events.CollectionStartEvent):
            open_collections.append((event.anchor, values))
            anchor_sizes[event.anchor] = MAX_VALUES  # An alias inside its own anchor never ends.
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = open_collections.pop()
            anchor_sizes[anchor] = values - before
        values += anchor_sizes.get(event.anchor, 1) if isinstance(event, events.AliasEvent) else 1
        if len(open_collections) > MAX_DEPTH:
            raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH} levels.")
        if values > MAX_VALUES:
            raise ValueError(f"it holds more than the limit of {MAX_VALUES:,} keys and values.")


def dump(document: Any) -> str:
    text = io.StringIO()
    _yaml().dump(document, text)
    return text.getvalue()
