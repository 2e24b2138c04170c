"""What a runtime gives the experiment: a host process for each node and for the air."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import ClassVar

from testbed.core.channel import Channel
from testbed.core.errors import RunError
from testbed.core.events.run import Failed
from testbed.runtime.protocol import Clear, OpenNetwork, Preload
from testbed.scenario import Scenario

AIR = -2


class Host:
    """The experiment's handle on a host process, which forks the processes of its nodes."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._preloaded: set[tuple[str, ...]] = set()

    def open_network(self) -> int:
        """The descriptor of a network namespace for one node. Call it before any spawn."""
        self.channel.send(OpenNetwork())
        reply, fds = self.channel.receive_with_fds()
        if isinstance(reply, Failed):
            raise RunError(f"Cannot make a network namespace: {reply.cause}")
        return fds[0]

    def preload(self, entry: str, arguments: Sequence[str] | None = None) -> None:
        """Imports an entry, and calls it if there are arguments, so that later forks share it."""
        if (entry, *(arguments or ())) not in self._preloaded:
            self._preloaded.add((entry, *(arguments or ())))
            self.channel.send(Preload(entry, None if arguments is None else list(arguments)))

    def clear(self) -> None:
        """Returns when all processes that the host has started are gone."""
        self.channel.send(Clear())
        while not isinstance(self.channel.receive(), Clear):
            pass


class Runtime(ABC):
    """The constructor starts nothing, and raises InputError for a scenario that it cannot hold."""

    name: ClassVar[str]
    in_containers: ClassVar[bool]

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.nodes = [AIR, *scenario.topology.nodes]

    def prepare(self) -> None:  # noqa: B027
        """Does ahead of time the slow work that `hosts` would otherwise do."""

    @abstractmethod
    def hosts(self, folder: Path) -> AbstractContextManager[dict[int, Host]]:
        """The host of each of `nodes`. On leaving, all their processes are gone."""

    def versions(self) -> dict[str, str]:
        """The versions that hold in the nodes, where they differ from this process's."""
        return {}

    def environment(self) -> dict[str, str]:
        """The variables that every host starts with."""
        return node_environment(self.scenario)


def node_environment(scenario: Scenario) -> dict[str, str]:
    pools = ("OMP", "MKL", "OPENBLAS", "NUMBA")
    variables = {f"{pool}_NUM_THREADS": str(scenario.threads) for pool in pools}
    if data := os.environ.get("TESTBED_DATA"):
        variables["TESTBED_DATA"] = str(Path(data).expanduser().resolve())
    return variables | {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1"}


def python_path() -> dict[str, str]:
    """Nodes work in another folder, yet must find the modules that this process finds."""
    return {"PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)}
