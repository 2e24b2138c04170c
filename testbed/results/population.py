"""population.csv: what each client got, in the keys that differ, as `population` reads them."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from testbed.core.nodes import DIRECTIONS
from testbed.link.radio.settings import CLIENT_KEYS
from testbed.link.settings import ClientLink, LinkKeys, Phase
from testbed.message.settings import CodecSettings, NoiseSettings
from testbed.results.files import write_lines
from testbed.scenario import Scenario
from testbed.scenario.app import flatten
from testbed.scenario.device import SECTIONS
from testbed.scenario.population import write_cell

_Flat = dict[str, Any]
_CAPACITY = ("rate", "trace")


def write_population(scenario: Scenario, file: Path) -> None:
    devices = scenario.devices()
    header: list[str] = ["client", "group"]
    rows: list[list[Any]] = [[device.client, device.group] for device in devices]
    for key, section in SECTIONS.items():
        name = section.attribute or key
        values = [getattr(device, name) for device in devices]
        baseline = getattr(scenario.layers.baseline(), name)
        flat = _flat_link if key == "link" else _flat
        flats = {id(value): flat(value) for value in {id(v): v for v in values}.values()}
        varied = scenario.layers.varied(key)
        named = _named_in_link(varied) if key == "link" else _named(varied)
        below = _differing(flat(baseline), flats.values(), named)
        columns = _COLUMNS.get(key, _same_names)(below, list(flats.values()))
        header += [f"{key}.{column}" if column else key for column in columns]
        cells = {
            identity: [write_cell(each[k]) if k in each else None for k in columns.values()]
            for identity, each in flats.items()
        }
        for row, value in zip(rows, values, strict=True):
            row += cells[id(value)]
    write_lines(file, [header, *rows])


def _flat(value: Any) -> _Flat:
    return flatten(value if isinstance(value, dict) else value.written() if value else {})


def _differing(baseline: _Flat, flats: Iterable[_Flat], named: set[str]) -> list[str]:
    """Also all keys below the `named` ones, though the clients may agree on them by chance."""
    known: dict[str, bool] = {}
    for flat in flats:
        for key, value in flat.items():
            known[key] = known.get(key) or key not in baseline or baseline[key] != value
    prefixes = tuple(f"{name}." if name else "" for name in named)
    return [key for key, differs in known.items() if differs or f"{key}.".startswith(prefixes)]


def _named(varied: set[tuple[str, ...]]) -> set[str]:
    """A profile stands for all keys beside it."""
    return {"" if keys[:1] == ("profile",) else ".".join(keys) for keys in varied}


def _named_in_link(varied: set[tuple[str, ...]]) -> set[str]:
    conditions: set[str] = set()
    for keys in varied:
        first = next((key for key in keys if key not in DIRECTIONS), "profile")
        conditions.update(("rate", "delay") if first == "profile" else [first])
    return {f"{direction}.{name}" for direction in DIRECTIONS for name in conditions}


def _same_names(keys: list[str], flats: list[_Flat]) -> dict[str, str]:
    """By its header below the section's key, the key whose values a column holds."""
    return {key: key for key in keys}


def _flat_link(link: ClientLink) -> _Flat:
    flat: _Flat = {}
    for direction in DIRECTIONS:
        phases = getattr(link, direction).phases()
        conditions = [_conditions(phase) for phase in phases]
        steps = [
            {"at": f"{phase.at}s"} | _changes(*pair)
            for phase, pair in zip(phases[1:], pairwise(conditions), strict=True)
        ]
        traffic = [source.written() for source in getattr(link, direction).traffic or ()]
        flat |= flatten(conditions[0] | {"schedule": steps, "traffic": traffic}, f"{direction}.")
    return flat


def _conditions(phase: Phase) -> _Flat:
    keys = LinkKeys.model_fields.keys() - {"rate" if phase.trace else "trace"}
    return phase.model_dump(mode="json", include=keys, exclude_none=True)


def _changes(before: _Flat, after: _Flat) -> _Flat:
    return {key: value for key, value in after.items() if before.get(key) != value}


def _link_columns(keys: list[str], flats: list[_Flat]) -> dict[str, str]:
    """One column for both directions where they agree. A trace is written whole or not at all."""
    known = dict.fromkeys(key.partition(".")[2] for flat in flats for key in flat)
    differing = {key.split(".")[1] for key in keys}
    if not differing.isdisjoint(_CAPACITY):
        differing.update(_CAPACITY)
    columns = {}
    for condition in (*LinkKeys.model_fields, "schedule", "traffic"):
        names = [name for name in known if name.partition(".")[0] == condition]
        together = (name for name in known if _family(name) == _family(condition))
        agree = all(
            flat.get(f"uplink.{name}") == flat.get(f"downlink.{name}")
            for name in (together if condition in differing else ())
            for flat in flats
        )
        for name in names if condition in differing else ():
            if agree:
                columns[name] = f"uplink.{name}"
            else:
                columns |= {f"{way}.{name}": f"{way}.{name}" for way in DIRECTIONS}
    return {name: key for name, key in columns.items() if any(key in flat for flat in flats)}


def _family(name: str) -> str:
    condition = name.partition(".")[0]
    return "rate" if condition in _CAPACITY else condition


def _compute_columns(keys: list[str], flats: list[_Flat]) -> dict[str, str]:
    return {"": "train"} if keys == ["train"] else _same_names(keys, flats)


def _plugin_columns(
    kind: type[CodecSettings | NoiseSettings], keys: list[str], flats: list[_Flat]
) -> dict[str, str]:
    """A name starts afresh, so beside it stands every option that is not at its default."""
    changed = ["name"] if keys else []
    for name in dict.fromkeys(flat["name"] for flat in flats if keys):
        defaults = {}
        with suppress(ValueError):  # A plugin may have an option without a default.
            defaults = flatten(kind.model_validate(name).written())
        changed += _differing(defaults, (flat for flat in flats if flat["name"] == name), set())
    return _same_names(changed, flats)


def _whole(keys: list[str], flats: list[_Flat]) -> dict[str, str]:
    """For a key that a row replaces, and does not add to."""
    return _same_names([key for flat in flats if keys for key in flat], flats)


_COLUMNS: dict[str, Callable[[list[str], list[_Flat]], dict[str, str]]] = {
    "link": _link_columns,
    "radio": lambda keys, _: {key: key for key in keys if key.split(".")[0] in CLIENT_KEYS},
    "compute": _compute_columns,
    "availability": _whole,
    "codec": partial(_plugin_columns, CodecSettings),
    "noise": partial(_plugin_columns, NoiseSettings),
}
