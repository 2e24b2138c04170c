"""A group's `edge`: the node between its clients and the server, and the link behind that."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictInt, model_validator

from testbed.core.events.edges import EdgeOrder
from testbed.core.plugins import Choice
from testbed.core.settings import BadKey, Settings
from testbed.core.units import Seconds, format_seconds
from testbed.link.settings import Cell, ClientLink, Link, resolve
from testbed.message.settings import CodecSettings, MessageSettings, NoiseSettings
from testbed.scenario.faults import Faults
from testbed.scenario.transports import ALL_TRANSPORTS, IdealTransport, TransportField
from testbed.transport.base import Transport

if TYPE_CHECKING:
    from testbed.scenario.model import Scenario

MAX_EDGES = 200
MAX_EDGE_ROUNDS = 1000


class Backhaul(Link):
    """The link between an edge and the server. It takes none of the clients' link's values."""

    transport: TransportField | None = None
    """The scenario's by default, or `fountain` where that one broadcasts or may leave holes."""
    codec: CodecSettings | None = None
    """The scenario's by default."""


def _read_mode(value: object) -> object:
    if isinstance(value, bool):
        return value
    if str(value).strip().lower() != "store":
        raise ValueError(f"{value!r:.60} is not understood. Write true, false or store.")
    return "store"


class Edge(Settings):
    """An edge server or a relay. `true` stands for one with every default."""

    aggregate: Annotated[Literal[True, False, "store"], BeforeValidator(_read_mode)] = True
    """`true` averages its clients' updates, `store` passes messages on, and `false` packets."""
    rounds: StrictInt = Field(default=1, ge=1, le=MAX_EDGE_ROUNDS)
    """How often it has its clients train, and averages, before it answers the server."""
    timeout: Seconds | None = None
    """Its longest wait for its clients in each edge round; by default, a share of the server's."""
    backhaul: Backhaul = Field(default={}, validate_default=True)
    """Its link to the server."""
    faults: Faults | None = None
    """Its late join, crashes and restarts. While it is down, its clients are out of reach."""

    @model_validator(mode="before")
    @classmethod
    def _from_true(cls, value: Any) -> Any:
        return {} if value is True else value

    @model_validator(mode="after")
    def _refuse_idle_keys(self) -> Self:
        if self.timeout == 0:
            raise BadKey("timeout", "no reply can come in no time. Write it like 20s.")
        if self.aggregate is not True:
            unused = {"rounds": self.rounds > 1, "timeout": self.timeout}
            for key, given in (unused | {"backhaul.codec": self.backhaul.codec}).items():
                if given:
                    cause = "a relay passes messages on as they are."
                    raise BadKey(key, f"{cause} Remove this key, or write aggregate: true.")
        if transport := self.backhaul.transport:
            if self.aggregate is False:
                cause = "the scenario's transport runs across a relay of packets, end to end."
                raise BadKey("backhaul.transport", f"{cause} Remove it, or write aggregate: store.")
            if not _suits_a_backhaul(transport):
                cause = f"{transport.name} does not bring each message whole to one peer."
                raise BadKey("backhaul.transport", f"{cause} Use fountain, quic or tcp.")
        return self


def _suits_a_backhaul(transport: Choice[Transport]) -> bool:
    broadcasts = getattr(transport.plugin, "multicast", False)
    return transport.plugin.reliable and not broadcasts and transport.name != "flower"


@dataclass(frozen=True)
class EdgeNode:
    """One edge, with all that it takes from the scenario filled in."""

    node: int
    group: str
    clients: tuple[int, ...]
    settings: Edge
    link: ClientLink
    cell: Cell | None
    transport: Choice[Transport]
    messages: MessageSettings | None
    """Of the backhaul. None for a relay, which decodes nothing."""

    @property
    def faults(self) -> Faults:
        return self.settings.faults or Faults()

    def order(self) -> EdgeOrder:
        messages = self.messages.written() if self.messages else None
        return EdgeOrder(self.group, self.settings.rounds, self.settings.timeout, messages)

    def plugins(self) -> list[Choice[Any]]:
        return [self.transport, *(self.messages.plugins() if self.messages else ())]


def place_edges(scenario: "Scenario") -> list[EdgeNode]:
    """They are numbered after the clients, in the order of their groups."""
    groups = {name: group.edge for name, group in scenario.groups.items() if group.edge}
    if len(groups) > MAX_EDGES:
        raise BadKey("groups", f"{len(groups)} have an edge, and the limit is {MAX_EDGES}.")
    members: dict[str | None, list[int]] = {}
    for device in scenario.devices() if groups else ():
        members.setdefault(device.group, []).append(device.client)
    edges = []
    for node, (name, edge) in enumerate(groups.items(), start=scenario.clients):
        try:
            edges.append(_place(scenario, node, name, edge, members.get(name, [])))
        except BadKey as error:
            raise BadKey(f"groups.{name}.edge.{error.key}".rstrip("."), str(error)) from None
    return edges


def faults_by_node(scenario: "Scenario") -> dict[int, Faults]:
    """Of the clients, and then of the edges."""
    own = {device.client: device.faults for device in scenario.devices()}
    return own | {edge.node: edge.faults for edge in scenario.edges}


def edge_orders(scenario: "Scenario") -> dict[int, EdgeOrder]:
    """Of the edges that have a process."""
    edges = (edge for edge in scenario.edges if edge.settings.aggregate is not False)
    return {edge.node: edge.order() for edge in edges}


def _place(scenario: "Scenario", node: int, name: str, edge: Edge, clients: list[int]) -> EdgeNode:
    if not clients:
        raise BadKey("", "its group has no clients. Give it some, or remove the edge.")
    if scenario.uses_stock_flower:
        raise BadKey("", "transport flower is stock Flower, which has none. Use transport tcp.")
    _check_ideal(scenario, edge)
    backhaul, transport, messages = edge.backhaul, scenario.transport, None
    if edge.aggregate is not False and not _suits_a_backhaul(transport):
        transport = ALL_TRANSPORTS.choose("fountain")
    if edge.aggregate is True:
        _check_averaging(scenario, edge)
        codec = backhaul.codec or scenario.codec
        messages = MessageSettings.of(codec, NoiseSettings(), None, scenario.planned_rounds)
    try:
        link = resolve(Link(mtu=scenario.link.mtu), backhaul)
    except BadKey as error:
        raise BadKey(f"backhaul.{error.key}", str(error)) from None
    cell = scenario.groups[name].cell or scenario.cell
    transport = backhaul.transport or transport
    return EdgeNode(node, name, tuple(clients), edge, link, cell, transport, messages)


def _check_ideal(scenario: "Scenario", edge: Edge) -> None:
    ideal, own = scenario.uses_ideal_transport, edge.backhaul.transport
    if ideal and edge.aggregate is False:
        cause = "transport ideal has no packets to forward."
        raise BadKey("aggregate", f"{cause} Write aggregate: store, or use transport fountain.")
    if own and (own.plugin is IdealTransport) != ideal:
        cause = "ideal runs on every hop or on none."
        raise BadKey("backhaul.transport", f"{cause} Remove this key, or change the scenario's.")


def _check_averaging(scenario: "Scenario", edge: Edge) -> None:
    if scenario.weighting != "none":
        cause = f"weighting: {scenario.weighting} needs each client's own update."
        raise BadKey("aggregate", f"{cause} Write aggregate: store, or remove weighting.")
    if scenario.selection.name in ("fedcs", "oort"):
        cause = f"selection: {scenario.selection.name} needs the time of each client's own reply."
        raise BadKey("aggregate", f"{cause} Write aggregate: store, or remove selection.")
    limit = scenario.round_timeout
    if edge.timeout and limit and edge.timeout * edge.rounds >= limit:
        waits = f"{edge.rounds} times {format_seconds(edge.timeout)}"
        raise BadKey(
            "timeout",
            f"a wait of {waits} leaves nothing of round_timeout ({format_seconds(limit)}) for the "
            "backhaul, so one straggler would cost the whole edge. Lower it, or remove it.",
        )
