"""The keys in which clients can differ, and the groups that set them for several at once."""

import math
import random
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, StrictInt, model_validator

from testbed.core.availability import Availability
from testbed.core.seeds import derive_seed
from testbed.core.settings import BadKey, Settings
from testbed.core.units import Fraction, Size
from testbed.link.radio.settings import CELL_KEYS, Radio
from testbed.link.settings import Cell, Link
from testbed.scenario.app import ROUNDS_KEY
from testbed.scenario.coding import PluginOverride
from testbed.scenario.compute import ComputeField
from testbed.scenario.edge import Edge
from testbed.scenario.energy import Energy
from testbed.scenario.faults import Faults
from testbed.scenario.node_config import NodeConfig

SHARED_KEYS = ("link.mtu", f"config.{ROUNDS_KEY}", *(f"radio.{key}" for key in CELL_KEYS))
"""Below the keys of `Overrides`, yet neither drawn nor read from a population."""
FLAT_KEYS = ("config", "node_config")
"""What lies below these is the app's, with dots in its names."""
_ONE_MEMBERSHIP = "give either clients, like [0, 1], or share, like 30%."
_MIN_MEMORY = 6 * 2**20  # The least that a container engine takes.


class Resources(Settings):
    """Limits on a client's container."""

    cpus: Annotated[float, Field(ge=0.01)] | None = None
    """How many cores' worth of time the client gets."""
    memory: Size | None = None
    """The most memory that it may hold, with no swap."""

    @model_validator(mode="after")
    def _check_memory(self) -> Self:
        if self.memory is not None and self.memory < _MIN_MEMORY:
            raise BadKey("memory", f"{self.memory} bytes is too little. Write it like 512MB.")
        return self


class Overrides(Settings):
    """What a group, or a row of the population, can set for a client."""

    link: Link | None = None
    """Overrides of the scenario's link."""
    radio: Radio | None = None
    """Overrides of the scenario's radio. Only a group with an `edge` may change a whole cell's."""
    compute: ComputeField | None = None
    """Overrides of the scenario's compute times."""
    node_config: NodeConfig | None = None
    """Overrides of the scenario's node config."""
    resources: Resources | None = None
    """Overrides of the scenario's resources."""
    faults: Faults | None = None
    """Late joins, crashes and restarts."""
    config: NodeConfig | None = None
    """Overrides of the run config, as its ClientApp sees it."""
    codec: PluginOverride | None = None
    """Other options for the scenario's codec, or with a name, another codec."""
    noise: PluginOverride | None = None
    """Other options for the scenario's noise, or with a name, another noise."""
    availability: Availability | None = None
    """When it is online, in the place of the scenario's; `always` lifts that."""
    energy: Energy | None = None
    """Overrides of the scenario's energy figures."""


def refuse_shared(dotted_key: str) -> None:
    if any(f"{dotted_key}.".startswith(f"{shared}.") for shared in SHARED_KEYS):
        raise ValueError("it is the same for all clients. Write one value in the scenario.")


class Group(Overrides):
    """Clients that differ from the rest."""

    clients: tuple[Annotated[StrictInt, Field(ge=0)], ...] | None = None
    """Its members, numbered from 0."""
    share: Fraction | None = None
    """Or its part of all clients, drawn by the seed from those that no group lists."""
    edge: Edge | None = None
    """An edge server or a relay, through which these clients reach the server."""
    cell: Cell | None = None
    """Capacity that the clients of its `edge` share; by default, a cell like the scenario's."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_bare_clients(cls, value: Any) -> Any:
        listed = value.get("clients") if isinstance(value, dict) else None
        if isinstance(listed, int):
            cause = f"a bare {listed} is ambiguous. List clients, as [{listed}], or use share."
            raise BadKey("clients", cause)
        if isinstance(listed, str):
            raise BadKey("clients", f"{listed!r:.60} is not a list. Write it like [0, 1, 2].")
        return value

    @model_validator(mode="after")
    def _check_one_membership(self) -> Self:
        if self.clients is not None and self.share is not None:
            raise ValueError(_ONE_MEMBERSHIP)
        if ROUNDS_KEY in (self.config or {}):
            raise BadKey(f"config.{ROUNDS_KEY}", "all clients share it. Set the scenario's rounds.")
        if self.cell and not self.edge:
            cause = "only a group with an edge has a cell of its own."
            raise BadKey("cell", f"{cause} Add edge: true, or move cell to the top level.")
        return self


def assign(groups: Mapping[str, Group], clients: int, seed: int) -> dict[int, str]:
    """The group of each client that has one."""
    members: dict[int, str] = {}
    for name, group in groups.items():
        if group.clients is None and group.share is None:
            raise BadKey(f"groups.{name}", _ONE_MEMBERSHIP)
        for client in group.clients or ():
            key = f"groups.{name}.clients"
            if client >= clients:
                raise BadKey(key, f"there is no client {client}. They are 0 to {clients - 1}.")
            if members.setdefault(client, name) != name:
                raise BadKey(key, f"client {client} is in '{members[client]}' too. Keep it in one.")
    free = [client for client in range(clients) if client not in members]
    random.Random(derive_seed(seed, "groups")).shuffle(free)
    total_share, taken = 0.0, 0
    for name, group in groups.items():
        if not group.share:
            continue
        # Rounding the running total keeps shares that add up to 100% from overflowing.
        total_share += group.share
        end = math.floor(round(total_share * clients, 6) + 0.5)
        key = f"groups.{name}.share"
        if end > len(free):
            raise BadKey(key, f"the groups ask for more than {clients} clients. Lower a share.")
        if end == taken:
            raise BadKey(key, f"this leaves it none of {clients} clients. Raise it, or clients.")
        members |= dict.fromkeys(free[taken:end], name)
        taken = end
    return members
