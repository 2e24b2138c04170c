"""The keys that a scenario adds to a client's `context.node_config`."""

import glob
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainValidator

from testbed.core.settings import BadKey, locate
from testbed.scenario.app import ConfigValue, flatten

_CLIENT = "{client}"


def _parse(written: object) -> dict[str, ConfigValue]:
    if not isinstance(written, Mapping):
        raise ValueError(f"expected keys and values, not {written!r:.60}.")
    config = flatten(written)
    for key, value in config.items():
        if value is None and key.endswith(".client"):  # YAML reads bare braces as a mapping.
            raise BadKey(key.removesuffix(".client"), f'put "{_CLIENT}" in quotes.')
        if not isinstance(value, ConfigValue):
            raise BadKey(key, "Flower takes a number, text, true or false here.")
    return {key: anchored(value) for key, value in config.items()}


def anchored(value: Any) -> Any:
    """Apps work in another folder, so a relative path to something that exists turns absolute.

    A bare word stays: `dataset: mnist` names no folder, even where there is one of that name.
    """
    if isinstance(value, Mapping):
        return {key: anchored(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [anchored(item) for item in value]
    if isinstance(value, str) and ".py:" in value:  # A plugin: file.py:Class.
        file, _, name = value.rpartition(":")
        return f"{anchored(file)}:{name}"
    if not isinstance(value, str) or value.startswith("/") or "\0" in value:
        return value
    if not ("/" in value or Path(value).suffix):
        return value
    place = locate(value)
    pattern = "[0-9]*".join(map(glob.escape, str(place).split(_CLIENT)))
    if not any(glob.iglob(pattern)):  # noqa: PTH207 (Path.glob takes no absolute pattern.)
        return value
    return f"{place}/" if value.endswith("/") else str(place)


NodeConfig = Annotated[
    dict[str, ConfigValue], PlainValidator(_parse, json_schema_input_type=dict[str, Any])
]


def for_client(config: Mapping[str, ConfigValue], client: int) -> dict[str, ConfigValue]:
    def filled(value: ConfigValue) -> ConfigValue:
        if value == _CLIENT:
            return client
        return value.replace(_CLIENT, str(client)) if isinstance(value, str) else value

    return {key: filled(value) for key, value in config.items()}


def paths_in(config: Mapping[str, ConfigValue]) -> Iterator[Path]:
    for value in config.values():
        # A bare slash is a separator. Path.exists raises for text that is too long to be a path.
        if not (isinstance(value, str) and value.startswith("/") and value.strip("/")):
            continue
        if os.path.exists(value):  # noqa: PTH110
            yield Path(value)
