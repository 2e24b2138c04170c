"""What a scenario's `radio` cannot be combined with."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from testbed.core.settings import BadKey
from testbed.link.radio.settings import CELL_KEYS, PLACES
from testbed.link.radio.track import hand_out

if TYPE_CHECKING:
    from testbed.scenario.model import Scenario

_CAPACITY_KEYS = ("rate", "trace", "traffic", "profile")
_REPLACED = "radio decides each client's rate."


def check_radio(scenario: "Scenario") -> None:
    groups = scenario.groups
    own_cells = {name for name, group in groups.items() if group.edge and group.radio}
    if not scenario.radio and not scenario.distinct("radio"):
        return
    for name, group in groups.items():
        _check_group(scenario, name, group)
    devices = [device for device in scenario.devices() if device.radio]
    for device in devices if not scenario.radio else ():
        if device.group not in own_cells:
            raise BadKey("radio", "the population has radio columns. Add it, like radio: uma.")
    if scenario.radio and scenario.cell:
        raise BadKey("cell", f"{_REPLACED} Remove cell, or radio.")
    if scenario.emulator == "netem":
        raise BadKey("emulator", "netem cannot emulate a radio. Write emulator: userspace.")
    links = {"link": scenario.link} if scenario.radio else {}
    for name, group in groups.items():
        if group.link and (scenario.radio or name in own_cells):
            links[f"groups.{name}.link"] = group.link
    for place, link in links.items():
        for key in _capacity_keys(link.written()):
            if key.endswith("profile"):
                raise BadKey(f"{place}.{key}", f"it has a rate, and {_REPLACED} Write its delay.")
            raise BadKey(f"{place}.{key}", f"{_REPLACED} Remove this key, or radio.")
    for keys in scenario.layers.varied("link") if scenario.radio else ():
        if not keys or set(keys) & set(_CAPACITY_KEYS):
            column = ".".join(("link", *keys))
            raise BadKey("population", f"{_REPLACED} Remove the column {column}, or radio.")
    try:
        hand_out({each.client: r.track for each in devices if (r := each.radio) and r.track})
    except ValueError as error:
        raise BadKey("radio.track", str(error)) from None


def _check_group(scenario: "Scenario", name: str, group: Any) -> None:
    if group.cell and (scenario.radio or group.radio):
        raise BadKey(f"groups.{name}.cell", f"{_REPLACED} Remove cell, or radio.")
    if not group.radio or group.edge:
        return
    if not scenario.radio:
        cause = "a group's radio changes the scenario's, and there is none."
        raise BadKey(f"groups.{name}.radio", f"{cause} Add one at the top, like radio: uma.")
    for key in group.radio.given():
        if key in CELL_KEYS:
            cause = "it is the same for the whole cell."
            fix = "Set it in the scenario's radio, or give the group an edge of its own."
            raise BadKey(f"groups.{name}.radio.{key}", f"{cause} {fix}")


def _capacity_keys(written: Any) -> Iterator[str]:
    items = enumerate(written) if isinstance(written, list) else written.items()
    for key, value in items:
        if key in _CAPACITY_KEYS:
            yield key
        elif isinstance(value, list | dict):
            yield from (f"{key}.{below}" for below in _capacity_keys(value))


def keys_without_effect(scenario: "Scenario") -> list[str]:
    """Those that are written, and that no client's radio uses."""
    layers = [scenario.radio, *(group.radio for group in scenario.groups.values())]
    written = {key for layer in layers if layer for key in layer.given()}
    radios = scenario.distinct("radio")
    idle = written.intersection(*(radio.without_effect() for radio in radios))
    if "speed" in written and all(radio.track for radio in radios):
        idle.add("speed")
    idle |= {key for key in written & set(PLACES) if all(getattr(r, key) is None for r in radios)}
    if scenario.uses_ideal_transport and any(radio.rlc == "um" for radio in radios):
        idle.add("rlc")
    return sorted(idle)


def written_with_radio(scenario: "Scenario", document: dict[str, Any]) -> dict[str, Any]:
    """The keys of a written scenario that its radio changes."""
    if not scenario.radio:
        return {}
    link = {key: value for key, value in document["link"].items() if key != "rate"}
    # The defaults follow these two keys, so they must not be passed down to an edge with others.
    own = [group.radio for group in scenario.groups.values() if group.radio]
    differs = any(radio.model or radio.fading for radio in own)
    radio = scenario.radio if differs else scenario.radio.with_defaults()
    return {"link": link, "radio": radio.written()}
