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
from testbed.scenario.distributions import EXAMPLES
from testbed.scenario.groups import Overrides
from testbed.scenario.model import Scenario
from testbed.scenario.transports import ALL_TRANSPORTS

Schema = dict[str, Any]

REGISTRIES: tuple[Registry[Any], ...] = (ALL_TRANSPORTS, CODECS, NOISES, SELECTIONS, ALLOCATIONS)
_TAKE_A_BARE_NAME = ("Backhaul", "Compute", "Link", "Profile", "Radio", "Source", "Trace", "Track")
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
    definitions["Edge"]["type"] = ["object", "boolean"]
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
    _allow_distributions(keys, definitions)
    used = {name: value for name, value in definitions.items() if f"/{name}'" in repr(schema)}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": used}


def _allow_distributions(keys: Schema, definitions: Schema) -> None:
    """In the place of each value below the keys in which clients can differ."""
    seen = set()

    def widened(schema: Schema) -> Schema:
        descend(schema)
        shown = {key: schema.pop(key) for key in ("description", "default") if key in schema}
        return shown | {"anyOf": [schema, {"$ref": "#/$defs/Distribution"}]}

    def descend(schema: Schema) -> None:
        if (name := schema.get("$ref", "").rpartition("/")[2]) and name not in seen:
            seen.add(name)
            descend(definitions[name])
        for key, below in schema.get("properties", {}).items():
            if isinstance(below, dict) and key != "name":
                schema["properties"][key] = widened(dict(below))
        if isinstance(schema.get("items"), dict):
            schema["items"] = widened(schema["items"])
        for part in (*schema.get("anyOf", ()), *(each["then"] for each in schema.get("allOf", ()))):
            descend(part)

    for layer in (keys, definitions["Group"]["properties"]):
        layer |= {key: widened(layer[key]) for key in Overrides.model_fields if key in layer}
    definitions["Distribution"] = {
        "description": "Each client draws a value of its own.",
        "type": "object",
        "properties": {name: {"description": f"Like {text}"} for name, text in EXAMPLES.items()},
        "additionalProperties": False,
        "minProperties": 1,
        "maxProperties": 1,
    }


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
