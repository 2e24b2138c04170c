"""Groups, the one way to make clients differ, and the device that each client ends up with."""

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field, StrictInt, model_validator

from testbed.core.seeds import derive_seed
from testbed.core.settings import BadKey, Settings
from testbed.core.units import Fraction, Size
from testbed.link.settings import Cell, ClientLink, Link
from testbed.scenario.app import ConfigValue
from testbed.scenario.compute import Compute, ComputeField
from testbed.scenario.edge import Edge
from testbed.scenario.faults import Faults
from testbed.scenario.node_config import NodeConfig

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


class Group(Settings):
    """Clients that differ from the rest."""

    clients: tuple[Annotated[StrictInt, Field(ge=0)], ...] | None = None
    """Its members, numbered from 0."""
    share: Fraction | None = None
    """Or its part of all clients, drawn by the seed from those that no group lists."""
    link: Link | None = None
    """Overrides of the scenario's link."""
    compute: ComputeField | None = None
    """Overrides of the scenario's compute times."""
    node_config: NodeConfig | None = None
    """Overrides of the scenario's node config."""
    resources: Resources | None = None
    """Overrides of the scenario's resources."""
    faults: Faults | None = None
    """Late joins, crashes and restarts."""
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
        if (self.clients is None) == (self.share is None):
            raise ValueError("give either clients, like [0, 1], or share, like 30%.")
        if self.cell and not self.edge:
            cause = "only a group with an edge has a cell of its own."
            raise BadKey("cell", f"{cause} Add edge: true, or move cell to the top level.")
        return self


@dataclass(frozen=True)
class Device:
    """One client, with its group's settings laid over the scenario's."""

    client: int
    group: str | None
    link: ClientLink
    work: Compute | None
    """None if its work takes the time that it takes on this machine."""
    resources: Resources | None
    faults: Faults
    node_config: dict[str, ConfigValue]

    @property
    def compute(self) -> float | None:
        """The fixed time of a training call, which is all that the real clock holds."""
        train = self.work.train if self.work else None
        return train.seconds if train and not train.per_example else None


def assign(groups: Mapping[str, Group], clients: int, seed: int) -> dict[int, str]:
    """The group of each client that has one."""
    members: dict[int, str] = {}
    for name, group in groups.items():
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
