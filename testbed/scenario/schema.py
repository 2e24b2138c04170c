"""The JSON Schema of a scenario file, made from the settings and the bundled plugins."""

import pkgutil
from typing import Any

from pydantic.json_schema import models_json_schema

from testbed.codec.registry import CODECS
from testbed.control.allocation import ALLOCATIONS
from testbed.control.selection import SELECTIONS
from testbed.core.plugins import Registry
from testbed.core.settings import Settings
from testbed.message.noise_settings import NOISES
from testbed.scenario.app import bundled_apps
from testbed.scenario.model import Scenario
from testbed.scenario.transports import ALL_TRANSPORTS

Schema = dict[str, Any]

REGISTRIES: tuple[Registry[Any], ...] = (ALL_TRANSPORTS, CODECS, NOISES, SELECTIONS, ALLOCATIONS)
_TAKE_A_BARE_NAME = ("Compute", "Link", "Profile", "Trace")
_TAKE_A_BARE_NAME_OR_LIST = ("Availability", "Energy")


def bundled_options(registry: Registry[Any]) -> dict[str, type[Settings]]:
    return {name: pkgutil.resolve_name(place).Options for name, place in registry.bundled.items()}


def scenario_schema() -> Schema:
    models = [model for registry in REGISTRIES for model in bundled_options(registry).values()]
    models.append(Scenario)
    references, schema = models_json_schema([(model, "validation") for model in models])
    definitions = schema["$defs"]

    def take(reference: Schema) -> Schema:
        found: Schema = definitions[reference["$ref"].rpartition("/")[2]]
        return found

    root = take(references[Scenario, "validation"])
    keys = root["properties"]
    keys["app"]["examples"] = bundled_apps()
    for name in _TAKE_A_BARE_NAME:
        definitions[name]["type"] = ["object", "string"]
    for name in _TAKE_A_BARE_NAME_OR_LIST:
        definitions[name]["type"] = ["object", "string", "array"]
    for registry in REGISTRIES:
        key = keys[registry.kind]
        common = take(key)["properties"] if "$ref" in key else {}
        options = {
            name: take(references[model, "validation"])["properties"]
            for name, model in bundled_options(registry).items()
        }
        keys[registry.kind] = {"description": key["description"], **_plugin(common, options)}
    used = {name: value for name, value in definitions.items() if f"/{name}'" in repr(schema)}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": used}


def _plugin(common: Schema, options: dict[str, Schema]) -> Schema:
    """Any name passes, since outside plugins have their own. Bundled ones have known options."""
    name = {"type": "string", "examples": list(options)}
    by_name = [
        {
            "if": {"properties": {"name": {"const": plugin}}, "required": ["name"]},
            "then": {
                "properties": dict.fromkeys([*common, "name"], True) | own,
                "additionalProperties": False,
            },
        }
        for plugin, own in options.items()
    ]
    mapping = {"type": "object", "properties": common | {"name": name}, "allOf": by_name}
    return {"anyOf": [name, mapping]}
