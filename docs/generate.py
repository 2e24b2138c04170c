"""Writes the two files in docs/ that are made from the settings: `make docs`."""

import json
from pathlib import Path

from pydantic import TypeAdapter

from testbed.core.availability import Availability
from testbed.link.radio.settings import Radio
from testbed.link.radio.track import Track
from testbed.link.settings import Capacity, Link
from testbed.link.traces.settings import Trace
from testbed.link.traffic import Source
from testbed.message.settings import CodecSettings, NoiseSettings
from testbed.scenario import Resources, Scenario
from testbed.scenario.compute import Compute
from testbed.scenario.distributions import EXAMPLES
from testbed.scenario.edge import Backhaul, Edge
from testbed.scenario.energy import Energy
from testbed.scenario.faults import Faults
from testbed.scenario.groups import Group
from testbed.scenario.schema import REGISTRIES, bundled_options, scenario_schema
from testbed.scenario.study import Sweep, Target

INTRODUCTION = """# Scenario reference

`make docs` writes this page from the settings. [Scenarios](scenarios.md) explains how to use them.
"""
SECTIONS = {
    "Top level": Scenario,
    "`link`": Link,
    "`link.trace`": Trace,
    "`link.traffic` and `cell.traffic`": Source,
    "`cell`": Capacity,
    "`radio`": Radio,
    "`radio.track`": Track,
    "`compute`": Compute,
    "`availability`": Availability,
    "`energy`": Energy,
    "`groups.NAME`": Group,
    "`groups.NAME.faults`": Faults,
    "`groups.NAME.edge`": Edge,
    "`groups.NAME.edge.backhaul`": Backhaul,
    "`resources`": Resources,
    "`target`": Target,
    "`sweep`": Sweep,
    "`codec`": CodecSettings,
    "`noise`": NoiseSettings,
}
NOTES = {
    Scenario: "A value below a key that a group can set may be a [distribution](clients.md): "
    f"{', '.join(f'`{name}`' for name in EXAMPLES)}.",
    Backhaul: "It takes the keys of `link`, and these.",
    Capacity: "`cell.uplink` and `cell.downlink` take the same keys, for one direction.",
    Link: "`uplink`, `downlink` and each step of a `schedule` take the keys from `loss` to "
    "`queue`. A step also has `at`, the time since round 1 began.",
}


def table(model):
    rows = ["| key | default | meaning |", "|---|---|---|"]
    for name, field in model.model_fields.items():
        if model is not Backhaul or name not in Link.model_fields:
            rows.append(f"| `{name}` | {default_of(field)} | {meaning(field)} |")
    return "\n".join(rows)


def default_of(field):
    if field.is_required():
        return "required"
    written = field.get_default(call_default_factory=True)
    if written in (None, {}, [], ()):
        return ""
    if not field.validate_default:
        written = TypeAdapter(field.rebuild_annotation()).dump_python(written, mode="json")
    return f"`{written if isinstance(written, str) else json.dumps(written)}`"


def meaning(field):
    return " ".join(field.description.split()).replace("|", "\\|")


def reference():
    parts = [INTRODUCTION.strip()]
    for title, model in SECTIONS.items():
        parts += [f"## {title}", *([NOTES[model]] if model in NOTES else []), table(model)]
    for registry in REGISTRIES:
        for name, model in bundled_options(registry).items():
            options = table(model) if model.model_fields else "It has no options."
            parts += [f"## `{registry.kind}: {name}`", options]
    return "\n\n".join(parts) + "\n"


def generated():
    return {
        "reference/keys.md": reference(),
        "scenario.schema.json": json.dumps(scenario_schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    for name, text in generated().items():
        (Path(__file__).parent / name).write_text(text, encoding="utf-8")
