"""The codecs and noises of clients that differ in them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import AfterValidator

from testbed.core.nodes import DIRECTIONS
from testbed.core.settings import BadKey
from testbed.message.settings import CodecSettings, MessageSettings, NoiseSettings, Variant
from testbed.scenario.node_config import anchored

if TYPE_CHECKING:
    from testbed.scenario.model import Scenario

MAX_VARIANTS = 1000
_S = TypeVar("_S", CodecSettings, NoiseSettings)

PluginOverride = Annotated[str | dict[str, Any], AfterValidator(anchored)]
"""It is checked once it lies over the scenario's."""


def merge_plugin(layers: Sequence[Any]) -> Any:
    """A layer that names a plugin starts afresh. Bare options change the one below."""
    merged, *overrides = layers
    for override in overrides:
        afresh = isinstance(override, str) or "name" in override
        merged = merged.model_validate(override if afresh else _changed(merged, override))
    return merged


def _changed(below: _S, override: dict[str, Any]) -> dict[str, Any]:
    common = {key: value for key, value in override.items() if key not in DIRECTIONS}
    options = [key for key in common if key not in type(below).model_fields]
    written = below.written()
    ways = {way: dict(written.pop(way, {})) for way in DIRECTIONS}
    if options and below.name == "none":  # They are meant for the directions that have a plugin.
        if not (named := [way for way in ways.values() if way.get("name", "none") != "none"]):
            kind = below.registry.kind
            cause = f"the scenario has no {kind} that could take it."
            raise BadKey(options[0], f"{cause} Name one, here or in the scenario's {kind}.")
        for way in named:
            way |= common
    else:
        written |= common
        for way in ways.values():
            same_plugin = way.get("name", below.name) == below.name
            for key in common if same_plugin else common.keys() - options:
                way.pop(key, None)
    for direction, way in ways.items():
        own = override.get(direction) or {}
        own = own if isinstance(own, dict) else {"name": own}
        written[direction] = (own if "name" in own else way | own) or None
    return written


def with_variants(scenario: "Scenario") -> MessageSettings:
    """The scenario's own settings, with those of the clients that have others."""
    settings = scenario.messages_with(scenario.codec, scenario.noise)
    members: dict[tuple[int, int], list[int]] = defaultdict(list)
    for device in scenario.devices():
        members[id(device.codec), id(device.noise)].append(device.client)
    members.pop((id(scenario.codec), id(scenario.noise)), None)
    variants = []
    for clients in members.values():
        device = scenario.devices()[clients[0]]
        try:
            scenario.messages_with(device.codec, device.noise)
        except BadKey as error:
            key = "noise" if error.key.startswith("noise") else "codec"
            raise scenario.layers.blame(device, key, error) from None
        variants.append(Variant(clients=clients, codec=device.codec, noise=device.noise))
    return settings.model_copy(update={"variants": variants}) if variants else settings
