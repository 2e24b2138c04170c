"""What each client ends up with: the scenario's keys, then its group's, then its own row's.

To let a key differ between clients, add it to `Overrides`, to `Device` and to `SECTIONS`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from testbed.core.availability import Availability
from testbed.core.settings import Settings
from testbed.link.radio.settings import Radio, placed, resolve_radio
from testbed.link.settings import ClientLink, resolve
from testbed.message.settings import CodecSettings, NoiseSettings
from testbed.scenario.app import ConfigValue, flatten
from testbed.scenario.coding import MAX_VARIANTS, merge_plugin
from testbed.scenario.compute import Compute
from testbed.scenario.energy import Energy, merge_energy
from testbed.scenario.faults import Faults
from testbed.scenario.groups import Resources
from testbed.scenario.node_config import for_client

_S = TypeVar("_S", bound=Settings)


@dataclass(frozen=True)
class Device:
    """One client. Clients that agree on a key share the object that holds it."""

    client: int
    group: str | None
    link: ClientLink
    radio: Radio | None
    work: Compute | None
    """None if its work takes the time that it takes on this machine."""
    resources: Resources | None
    faults: Faults
    node_config: dict[str, ConfigValue]
    config: dict[str, ConfigValue]
    """Its run config."""
    codec: CodecSettings
    noise: NoiseSettings
    availability: Availability | None
    energy: Energy | None

    @property
    def compute(self) -> float | None:
        """The fixed time of a training call, which is all that the real clock holds."""
        train = self.work.train if self.work else None
        return train.seconds if train and not train.per_example else None


@dataclass(frozen=True)
class Section:
    """How one key of `Overrides` reaches a device."""

    merge: Callable[[Sequence[Any]], Any]
    """From the values that the layers give it, lowest first. Raises ValueError."""
    each: Callable[[Any, int, int], Any] | None = None
    """Finishes the merged value, given the seed and the client."""
    attribute: str = ""
    """Its name in `Device`, if that is not the key."""
    most: float = math.inf
    """How many different values a run can hold."""


def overlay(layers: Sequence[_S]) -> _S | None:
    """Each key from the last layer that gives it. None if none gives any."""
    if len(layers) == 1:
        return layers[0] if any(value is not None for _, value in layers[0]) else None
    written = _union([layer.written() for layer in layers])
    return type(layers[0]).model_validate(written) if written else None


def _union(layers: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {key: value for layer in layers for key, value in layer.items()}


def _faults(layers: Sequence[Faults]) -> Faults:
    return Faults(**_union([layer.model_dump(exclude_unset=True) for layer in layers]))


SECTIONS = {
    "link": Section(lambda layers: resolve(*layers)),
    "radio": Section(resolve_radio, placed),
    "compute": Section(overlay, attribute="work"),
    "resources": Section(overlay),
    "faults": Section(_faults),
    "node_config": Section(_union, lambda config, _, client: for_client(config, client)),
    "config": Section(lambda layers: _union([flatten(layer) for layer in layers])),
    "codec": Section(merge_plugin, most=MAX_VARIANTS),
    "noise": Section(merge_plugin, most=MAX_VARIANTS),
    "availability": Section(lambda layers: layers[-1] if layers else None),
    "energy": Section(merge_energy),
}
