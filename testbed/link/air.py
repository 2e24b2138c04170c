"""The process that stands between all nodes."""

import os
from pathlib import Path
from typing import Protocol

import msgspec

from testbed.core.channel import Channel
from testbed.core.errors import InputError
from testbed.core.events.link import (
    AirOrder,
    AirReady,
    LinkCounters,
    LinkMeasured,
    RadioOrder,
    ReadCounters,
    SetRouter,
    StartClock,
)
from testbed.core.events.run import Stop
from testbed.link import wiring
from testbed.link.network import NetworkSpec
from testbed.link.radio.settings import Radio
from testbed.link.settings import Cell, ClientLink


class Emulator(Protocol):
    """Made from a network and the interface index of each node's port.

    The ports are up and in no bridge, and the emulator's namespace ends with its process.
    """

    def start_clock(self, at: float) -> None:
        """Schedules and traces start at this reading of `time.monotonic()`."""

    def run_until_readable(self, descriptor: int) -> None:
        """Keeps the links going until there is something to read from the descriptor."""

    def counters(self) -> LinkCounters: ...

    def finish(self) -> LinkMeasured: ...


def main(order: AirOrder, fds: list[int], control: Channel) -> None:
    network = _network(order)
    name = _choose(order, network)
    ports = wiring.connect(order.topology, fds, network.mtu)
    for namespace in fds:
        os.close(namespace)
    emulator = _start(name, network, ports)
    control.send(AirReady(name))
    while True:
        emulator.run_until_readable(control.fileno())
        match control.receive():
            case StartClock(at=at):
                emulator.start_clock(at)
            case SetRouter(node=node, up=up):
                emulator.set_router(node, up)  # type: ignore[attr-defined]  # netem refuses routers.
            case RadioOrder() as radio_order:
                emulator.obey(radio_order)  # type: ignore[attr-defined]  # netem refuses cells.
            case ReadCounters():
                control.send(emulator.counters())
            case Stop():
                control.send(emulator.finish())
                return


def _network(order: AirOrder) -> NetworkSpec:
    keys = [msgspec.msgpack.encode(link) for link in order.links]
    distinct = dict(zip(keys, order.links, strict=True))
    links = {key: ClientLink.model_validate(link) for key, link in distinct.items()}
    return NetworkSpec(
        topology=order.topology,
        links=[links[key] for key in keys],
        cells={parent: Cell.model_validate(cell) for parent, cell in order.cells.items()},
        seed=order.seed,
        pcap_folder=Path(order.pcap_folder) if order.pcap_folder else None,
        radios={client: Radio.model_validate(radio) for client, radio in order.radios.items()},
    )


def _choose(order: AirOrder, network: NetworkSpec) -> str:
    """`auto` takes netem for containers, where the kernel has it and it can express the links."""
    if order.emulator == "userspace" or (order.emulator == "auto" and not order.in_containers):
        return "userspace"
    from testbed.link.netem import unsupported_reason

    cause = unsupported_reason(network)
    if cause and order.emulator == "netem":
        raise InputError(f"emulator: {cause} Write emulator: userspace.")
    return "userspace" if cause else "netem"


def _start(name: str, network: NetworkSpec, ports: dict[int, int]) -> Emulator:
    """Imports only the chosen emulator, since numba is slow to load."""
    if name == "netem":
        from testbed.link.netem import Netem

        return Netem(network, ports)
    from testbed.link.userspace.emulator import Userspace

    return Userspace(network, ports)
