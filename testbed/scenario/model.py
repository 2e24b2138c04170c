"""The scenario: every key, its default, and the checks across keys."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from packaging.version import Version
from pydantic import (
    Field,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    StrictInt,
    model_validator,
)

from testbed.control.settings import AllocationField, SelectionField
from testbed.core.availability import Availability
from testbed.core.nodes import MAX_CLIENTS, MAX_VIRTUAL_CLIENTS, SERVER
from testbed.core.plugins import Choice
from testbed.core.settings import AnyCase, BadKey, Settings
from testbed.core.topology import Topology
from testbed.core.units import Seconds
from testbed.link.network import NetworkSpec, places_of
from testbed.link.radio.settings import Radio
from testbed.link.settings import Cell, Link
from testbed.message.noise_settings import Noise
from testbed.message.settings import CodecSettings, MessageSettings, NoiseSettings, Weighting
from testbed.scenario import yaml_text
from testbed.scenario.app import ROUNDS_KEY, App, ConfigValue, find_app
from testbed.scenario.coding import with_variants
from testbed.scenario.compute import ComputeField
from testbed.scenario.control import check_control
from testbed.scenario.device import SECTIONS, Device
from testbed.scenario.draws import Draw, take_draws, traces_in, with_draws
from testbed.scenario.edge import EdgeNode, place_edges
from testbed.scenario.energy import Energy
from testbed.scenario.groups import Group, Resources, assign
from testbed.scenario.layers import Layers
from testbed.scenario.node_config import NodeConfig, paths_in
from testbed.scenario.population import PopulationField, read_population
from testbed.scenario.radio import check_radio, written_with_radio
from testbed.scenario.study import Sweep, Target
from testbed.scenario.transports import IdealTransport, StockFlower, TransportField
from testbed.transport.base import DatagramTransport, Transport

MAX_ROUNDS = 1_000_000
_OLDEST_STOCK_FLOWER = Version("1.42")


AppField = Annotated[
    App,
    PlainValidator(find_app, json_schema_input_type=str),
    PlainSerializer(lambda app: app.name),
]


class Scenario(Settings):
    """One run."""

    app: AppField
    """A bundled app, or the folder of a Flower app."""
    config: dict[str, Any] = Field(default={})
    """Overrides of the app's run config, nested keys too."""
    node_config: NodeConfig = Field(default={})
    """More keys for each client's `context.node_config`; `{client}` stands for its number."""
    clients: StrictInt = Field(default=2, ge=1, le=MAX_VIRTUAL_CLIENTS)
    """How many clients there are, each a `partition-id`: 1,000 at most, or 30,000 if virtual."""
    rounds: Annotated[StrictInt, Field(ge=1, le=MAX_ROUNDS)] | None = None
    """Shorthand for the app's `num-server-rounds`."""
    seed: StrictInt = Field(default=0, ge=0, lt=2**63)
    """Fixes the links, the groups, the sampling, the noise and the app's random numbers."""
    round_timeout: Seconds | None = None
    """The longest wait for the replies to one exchange, if the app's own is longer."""
    clock: Annotated[Literal["real", "virtual"], AnyCase] = "real"
    """`virtual` simulates time, with no sockets, and ignores `runtime`."""
    runtime: Annotated[Literal["auto", "namespaces", "docker"], AnyCase] = "auto"
    """Where nodes run; `auto` takes namespaces wherever they can hold the scenario."""
    emulator: Annotated[Literal["auto", "userspace", "netem"], AnyCase] = "auto"
    """What shapes the links; `auto` takes netem for containers where it can, else userspace."""
    threads: StrictInt = Field(default=1, ge=1, le=1024)
    """Threads that each app process computes with; another count may round differently."""
    link: Link = Field(default={}, validate_default=True)
    """Each client's own radio link."""
    cell: Cell | None = None
    """Capacity that all clients share."""
    radio: Radio | None = None
    """A cell with positions, fading and a scheduler, in place of `link.rate` and `cell`."""
    compute: ComputeField | None = None
    """How long a client's training takes, or a mapping with a time for each kind of work."""
    resources: Resources | None = None
    """CPU and memory limits for each client; they need the `docker` runtime."""
    availability: Availability | None = None
    """When clients are online: a list of windows, or `mean_on` and `mean_off`."""
    energy: Energy | None = None
    """The power that a client draws: a profile's name, or figures."""
    groups: dict[str, Group] = Field(default={})
    """Named groups of clients that differ from the rest."""
    population: PopulationField | None = None
    """A CSV file with a row for each client, whose headers are dotted keys of a group."""
    transport: TransportField = Field(default="fountain", validate_default=True)
    """How messages cross the link: a name, or a mapping of `name` and options."""
    codec: CodecSettings = Field(default="none", validate_default=True)
    """How arrays are compressed: a name, or a mapping of `name` and options."""
    noise: NoiseSettings = Field(default="none", validate_default=True)
    """What the channel adds to arrays: a name, or a mapping of `name` and options."""
    weighting: Weighting = "none"
    """With `arrival`, each update is scaled by one over its client's measured chance to arrive."""
    selection: SelectionField = Field(default="random", validate_default=True)
    """Which clients train, in place of the strategy's random draw: a name, or with options."""
    allocation: AllocationField = Field(default="equal", validate_default=True)
    """How the band or the cell is divided among the clients that train."""
    target: Target | None = None
    """The goal for time and bytes to target."""
    sweep: Sweep | None = None
    """The grid that `testbed sweep` runs."""
    _draws: list[Draw] = PrivateAttr(default_factory=list)

    @model_validator(mode="wrap")
    @classmethod
    def _take_draws(cls, value: Any, validate: Callable[[Any], Self]) -> Self:
        """A field holds its distribution's median. It stands first, so that the checks follow."""
        if not isinstance(value, dict):
            return validate(value)
        if value.get("clients") is None and value.get("population") is not None:
            with suppress(ValueError):  # The field says why.
                value = value | {"clients": len(read_population(value["population"]).rows)}
        value, draws = take_draws(value)
        scenario = validate(value)
        scenario._draws = draws
        return scenario

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, value: Any) -> Any:
        """A key whose lines are all commented out reads as null, and means its default."""
        if not isinstance(value, dict):
            return value
        known = cls.model_fields
        return {key: item for key, item in value.items() if item is not None or key not in known}

    @model_validator(mode="before")
    @classmethod
    def _refuse_stray_link_keys(cls, value: Any) -> Any:
        for key in value if isinstance(value, dict) else ():
            if key in Link.model_fields:
                raise BadKey(key, f"unknown key. Did you mean 'link.{key}', indented under link?")
        return value

    @model_validator(mode="after")
    def _check_across_keys(self) -> Self:
        if self.round_timeout == 0:
            raise BadKey("round_timeout", "no reply can come in no time. Write it like 60s.")
        if self.clock == "virtual":
            self._check_virtual_clock()
        else:
            self._check_real_clock()
        _ = self.run_config, self.messages, self.edges
        self._complete_configs()
        check_radio(self)
        self._check_availability()
        check_control(self)
        for transport in self.transports().values():
            if self.devices()[0].link.mtu < (least := transport.plugin.min_mtu):
                raise BadKey("link.mtu", f"{transport.name} needs at least {least} bytes.")
        if self.uses_stock_flower and Version(found := version("flwr")) < _OLDEST_STOCK_FLOWER:
            raise BadKey(
                "transport",
                f"flower needs Flower {_OLDEST_STOCK_FLOWER} or later, and this is {found}. "
                "Upgrade it, or use transport tcp.",
            )
        for choice in self.messages.plugins() if self.uses_stock_flower else ():
            if choice.name != "none":
                raise BadKey(
                    "noise" if issubclass(choice.plugin, Noise) else "codec",
                    f"transport flower is stock Flower, which has no place for {choice.name}. "
                    "Remove this key, or use transport tcp.",
                )
        return self

    def _complete_configs(self) -> None:
        devices = (self.layers.baseline(), *self.devices())
        for device in {id(device.config): device for device in devices}.values():
            for key, value in device.config.items():  # A spreadsheet may save 2 as 2.0.
                if type(self.run_config.get(key)) is int and type(value) is float and not value % 1:
                    device.config[key] = int(value)
            try:
                device.config.update(self.app.configured(self.run_config | device.config))
            except ValueError as error:
                raise self.layers.blame(device, "config", error) from None

    def _check_availability(self) -> None:
        if self.uses_stock_flower and self.distinct("availability"):
            raise BadKey("availability", "stock Flower has no place for it. Use transport tcp.")

    def _check_real_clock(self) -> None:
        if self.clients > MAX_CLIENTS:
            cause = f"the real clock holds at most {MAX_CLIENTS}."
            raise BadKey("clients", f"{cause} Use fewer, or write clock: virtual.")
        for key, transport in self.transports().items():
            if transport.plugin is IdealTransport:
                cause = "ideal sends no packets, so it cannot cross real sockets."
                raise BadKey(key, f"{cause} Write clock: virtual, or use transport fountain.")
        for key, compute in self._at_each_level("compute").items():
            if compute.needs_virtual_clock():
                cause = "the real clock holds only a fixed time for training."
                raise BadKey(key, f"{cause} Write it like 2s, or write clock: virtual.")

    def _check_virtual_clock(self) -> None:
        for key, transport in self.transports().items():
            if not issubclass(transport.plugin, DatagramTransport | IdealTransport):
                cause = f"{transport.name} uses the kernel's sockets, which need the real clock."
                raise BadKey(key, f"{cause} Use transport quic or ideal, or clock: real.")
        for place in places_of(self.network) if self.uses_ideal_transport else ():
            cause = f"ideal has no packets for the `traffic` of the {place.name} to compete with."
            raise BadKey("transport", f"{cause} Use fountain, or write cell.background.")
        if self.emulator == "netem":
            cause = "netem is in the kernel, which has no virtual clock."
            raise BadKey("emulator", f"{cause} Write emulator: auto, or clock: real.")
        for key, resources in self._at_each_level("resources").items():
            if resources.written():
                cause = "on the virtual clock a client has no container to limit."
                raise BadKey(key, f"{cause} Describe a slow device with compute.")

    def _at_each_level(self, key: str) -> dict[str, Any]:
        """The values that the scenario and its groups give a key, by where they are written."""
        levels = {"": self, **{f"groups.{name}.": group for name, group in self.groups.items()}}
        values = {prefix + key: getattr(level, key) for prefix, level in levels.items()}
        values = {place: value for place, value in values.items() if value is not None}
        if self.layers.varied(key):
            for device in self.devices():
                if (value := getattr(device, SECTIONS[key].attribute or key)) is not None:
                    values[f"{key} of client {device.client}"] = value
        return values

    @cached_property
    def run_config(self) -> dict[str, ConfigValue]:
        """What the app gets: its defaults, then `config`, then `rounds`."""
        config = self.app.configured(self.config)
        if self.rounds is None:
            return config
        if ROUNDS_KEY not in config:
            raise BadKey(
                "rounds",
                f"the app has no '{ROUNDS_KEY}' setting. Remove rounds, "
                f"and set the app's own key under config: {', '.join(config) or 'it has none'}.",
            )
        if self.config.get(ROUNDS_KEY, self.rounds) != self.rounds:
            raise BadKey("rounds", f"config.{ROUNDS_KEY} says otherwise. Keep one of them.")
        return config | {ROUNDS_KEY: self.rounds}

    @property
    def planned_rounds(self) -> int | None:
        """None for an app that does not say."""
        rounds = self.run_config.get(ROUNDS_KEY)
        return rounds if type(rounds) is int and 1 <= rounds <= MAX_ROUNDS else None

    @cached_property
    def messages(self) -> MessageSettings:
        return with_variants(self)

    def messages_with(self, codec: CodecSettings, noise: NoiseSettings) -> MessageSettings:
        return MessageSettings.of(
            codec,
            noise,
            self.transport,
            self.planned_rounds,
            self.run_config,
            self.weighting,
        )

    @cached_property
    def edges(self) -> list[EdgeNode]:
        return place_edges(self)

    @cached_property
    def topology(self) -> Topology:
        parents = [SERVER] * (self.clients + len(self.edges))
        for edge in self.edges:
            for client in edge.clients:
                parents[client] = edge.node
        routers = tuple(edge.node for edge in self.edges if edge.settings.aggregate is False)
        return Topology(self.clients, tuple(parents), routers)

    @cached_property
    def network(self) -> NetworkSpec:
        links = [device.link for device in self.devices()] + [edge.link for edge in self.edges]
        cells = {edge.node: edge.cell for edge in self.edges if edge.cell}
        if self.cell and self.topology.clients_of(SERVER):
            cells[SERVER] = self.cell
        radios = {device.client: device.radio for device in self.devices() if device.radio}
        for client in radios:  # An edge with a radio of its own takes no cell from the scenario.
            cells.pop(self.topology.parents[client], None)
        return NetworkSpec(self.topology, links, cells, self.seed, radios=radios)

    @property
    def uses_stock_flower(self) -> bool:
        return self.transport.plugin is StockFlower

    @property
    def uses_ideal_transport(self) -> bool:
        return self.transport.plugin is IdealTransport

    @property
    def limits_resources(self) -> bool:
        return any(device.resources for device in self.devices())

    def devices(self) -> list[Device]:
        return self._devices

    @cached_property
    def _devices(self) -> list[Device]:
        members = {}
        if self.population:
            self.population.check(self.clients)
            members = self.population.members(self.groups)
        members = members or assign(self.groups, self.clients, self.seed)
        return [self.layers.device(client, members.get(client)) for client in range(self.clients)]

    @cached_property
    def layers(self) -> Layers:
        return Layers(self, self.groups, self._draws, self.population, self.seed)

    def distinct(self, attribute: str) -> list[Any]:
        """The values that the devices have, without repeats of one object."""
        values = (getattr(device, attribute) for device in self.devices())
        return list({id(value): value for value in values if value is not None}.values())

    def run_config_of(self, node: int) -> dict[str, ConfigValue]:
        return self.devices()[node].config if self.topology.is_client(node) else self.run_config

    def transports(self) -> dict[str, Choice[Transport]]:
        """The clients' and each backhaul's own, by where they are written."""
        edges = {name: group.edge for name, group in self.groups.items() if group.edge}
        return {"transport": self.transport} | {
            f"groups.{name}.edge.backhaul.transport": edge.backhaul.transport
            for name, edge in edges.items()
            if edge.backhaul.transport
        }

    def plugins(self) -> list[Choice[Any]]:
        backhauls = [choice for edge in self.edges for choice in edge.plugins()]
        return [
            self.transport,
            self.selection,
            self.allocation,
            *self.messages.plugins(),
            *backhauls,
        ]

    def input_files(self) -> list[Path]:
        """The plugins, traces and tables that the run reads, apart from the app."""
        files = {*(choice.file for choice in self.plugins()), *self.app.files_in(self.run_config)}
        files.update(file for link in self.distinct("link") for file in link.files())
        files.update(file for folder in self.trace_folders() for file in traces_in(folder))
        files.update(radio.track.file for radio in self.distinct("radio") if radio.track)
        files.add(self.population.file if self.population else None)
        files.update(file for edge in self.edges for file in edge.link.files())
        return sorted(file for file in files if file)

    def trace_folders(self) -> list[Path]:
        return [draw.folder for draw in self._draws if draw.folder]

    def data_paths(self) -> list[Path]:
        """The files and folders that the clients' node configs name."""
        return sorted({path for device in self.devices() for path in paths_in(device.node_config)})

    def written(self) -> dict[str, Any]:
        """With every default spelled out, so that it means the same in a later release."""
        config = dict(self.run_config)
        if self.planned_rounds:
            del config[ROUNDS_KEY]
        document = super().written() | {
            "config": config,
            "rounds": self.planned_rounds,
            "link": self.link.with_defaults().written(),
        }
        document |= written_with_radio(self, document)
        document, keys = with_draws(document, self._draws), type(self).model_fields
        return {key: document[key] for key in keys if document.get(key) not in (None, {})}

    def to_yaml(self) -> str:
        return yaml_text.dump(self.written())
