"""The real air between empty namespaces, for measuring it with other people's tools."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from testbed.core.channel import Channel
from testbed.core.events import Event
from testbed.core.events.link import (
    AirOrder,
    LinkCounters,
    LinkMeasured,
    ReadCounters,
    StartClock,
)
from testbed.core.events.run import Stop
from testbed.core.nodes import SERVER
from testbed.core.topology import Topology
from testbed.link.network import NetworkSpec
from testbed.link.settings import Cell, Link, resolve

BARE_VETH = "bare"
"""As the emulator: the server and one client on the two ends of a veth pair, with no air."""


class Wired(Event, frozen=True):
    descriptors: list[int]
    """Those of the nodes' namespaces, in the holder's process."""


@dataclass
class Rig:
    air: "subprocess.Popen[bytes]"
    control: Channel
    namespaces: list[int]

    def command(self, node: int, *words: object) -> list[str]:
        """The command line that runs a program in a node's namespace."""
        enter = ["nsenter", f"--net=/proc/{self.air.pid}/fd/{self.namespaces[node - SERVER]}"]
        if os.geteuid():
            enter += [f"--user=/proc/{self.air.pid}/ns/user", "--preserve-credentials"]
        return [*enter, *map(str, words)]

    def run(self, node: int, *words: object) -> str:
        done = subprocess.run(self.command(node, *words), capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{words[0]} failed: {done.stdout}{done.stderr}")
        return done.stdout

    @contextmanager
    def running(self, node: int, *words: object) -> Iterator["subprocess.Popen[str]"]:
        """A program in the background, with all that it prints in `stdout`."""
        command, pipe = self.command(node, *words), subprocess.PIPE
        with subprocess.Popen(command, stdout=pipe, stderr=subprocess.STDOUT, text=True) as process:
            try:
                yield process
            finally:
                process.terminate()
                process.communicate()

    def start_clock(self) -> None:
        self.control.send(StartClock(time.monotonic()))

    def counters(self) -> LinkCounters:
        self.control.send(ReadCounters())
        return self.control.expect(LinkCounters)

    def finish(self) -> LinkMeasured:
        self.control.send(Stop())
        return self.control.expect(LinkMeasured)


@contextmanager
def rig(
    links: list[Any],
    cell: Any = None,
    seed: int = 0,
    emulator: str = "userspace",
    pcap_folder: Path | None = None,
    topology: Topology | None = None,
    radio: Any = None,
) -> Iterator[Rig]:
    """Each node's link, and the server's cell, are as a scenario writes them. A star by default."""
    radios = NetworkSpec.star(links, radio=radio).radios
    order = AirOrder(
        emulator=emulator,
        in_containers=False,
        seed=seed,
        topology=topology or Topology.star(len(links)),
        links=[resolve(Link.model_validate(link)).written() for link in links],
        cells={SERVER: Cell.model_validate(cell).written()} if cell else {},
        pcap_folder=str(pcap_folder) if pcap_folder else None,
        radios={client: own.written() for client, own in radios.items()},
    )
    near, far = Channel.pair()
    # The tools keep their rights across exec only as root, if only of a user namespace.
    command = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else []), sys.executable]
    command += ["-m", "benchmarks.links.holder", str(far.fileno())]
    with closing(far):
        air = subprocess.Popen(command, pass_fds=[far.fileno()], cwd=Path(__file__).parents[2])
    with air, closing(near):
        try:
            near.send(order)
            yield Rig(air, near, near.expect(Wired).descriptors)
        finally:
            air.kill()
