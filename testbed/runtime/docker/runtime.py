"""Starts a container for each host, and waits until it has called back."""

import math
import os
import secrets
import socket
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from docker.client import DockerClient
from docker.errors import NotFound
from docker.models.containers import Container

from testbed.core.channel import Channel
from testbed.core.errors import InputError, RunError
from testbed.core.nodes import SERVER
from testbed.runtime.base import AIR, Host, Runtime
from testbed.runtime.docker.cleanup import RUN_LABEL, tidy_run
from testbed.runtime.docker.containers import Blueprint, check_limits
from testbed.runtime.docker.engine import ENGINE_ERRORS, REQUESTS_AT_ONCE, connect, explain, inspect
from testbed.runtime.docker.image import Image, read_versions
from testbed.scenario import Scenario

_CHECK_SECONDS = 1
_TRIAL_SECONDS = 120


class Docker(Runtime):
    name = "docker"
    in_containers = True

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        try:
            self._engine_info = inspect()
        except InputError as error:
            raise InputError(f"runtime: {error}") from error
        check_limits(scenario, self._engine_info)
        self._versions = {"docker": self._engine_info["ServerVersion"]}

    def versions(self) -> dict[str, str]:
        return self._versions

    def prepare(self) -> None:
        with closing(connect()) as engine:
            self._versions["image"] = Image(self.scenario).build_if_missing(engine)

    def try_out(self, folder: Path) -> None:
        """Raises RunError unless containers start here and can write where the results will go."""
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        if not os.access(nearest, os.W_OK):
            return  # No fault of the engine's: the run refuses such a folder.
        self.prepare()
        try:
            with tempfile.TemporaryDirectory(prefix=".testbed-", dir=nearest) as trial:
                Path(trial, "logs").mkdir()
                with self._containers(Path(trial), [AIR, SERVER], _TRIAL_SECONDS):
                    pass
        except ENGINE_ERRORS as error:
            raise RunError(f"Docker could not start a container: {explain(error)}.") from error

    @contextmanager
    def hosts(self, folder: Path) -> Iterator[dict[int, Host]]:
        self.prepare()
        with self._containers(folder, self.nodes, math.inf) as hosts:
            yield hosts

    @contextmanager
    def _containers(
        self, folder: Path, nodes: Sequence[int], patience: float
    ) -> Iterator[dict[int, Host]]:
        run = secrets.token_hex(4)
        with closing(connect()) as engine, ExitStack() as stack:
            try:
                hosts = self._start(engine, run, folder, nodes, patience, stack)
                self._versions |= read_versions(engine, f"testbed-{run}-air")
            except ENGINE_ERRORS as error:
                raise RunError(f"Docker could not start a container: {explain(error)}.") from error
            yield hosts

    def _start(
        self,
        engine: DockerClient,
        run: str,
        folder: Path,
        nodes: Sequence[int],
        patience: float,
        stack: ExitStack,
    ) -> dict[int, Host]:
        blueprint = Blueprint(self.scenario, folder, self.environment(), self._engine_info)
        sockets = stack.enter_context(tidy_run(engine, run))
        socket_folder = os.open(sockets, os.O_PATH)
        stack.callback(os.close, socket_folder)

        def start(node: int) -> Host:
            name = "air" if node == AIR else self.scenario.topology.name_of(node)
            arguments = blueprint.container(node, sockets / name)
            with socket.socket(socket.AF_UNIX) as listener:
                # A socket's path holds 107 bytes, and TMPDIR may be longer.
                listener.bind(f"/proc/self/fd/{socket_folder}/{name}")
                listener.listen()
                container = engine.containers.create(
                    self._versions["image"],
                    name=f"testbed-{run}-{name}",
                    hostname=name,
                    labels={RUN_LABEL: run},
                    **arguments,
                )
                # The engine's log of a container goes with it, so listen from the start.
                with closing(container.attach(stream=True)) as output:
                    container.start()
                    if channel := _await_call(listener, container, patience):
                        return Host(stack.enter_context(closing(channel)))
                    cause = _cause_of_death(output, blueprint.log, "mem_limit" in arguments)
                    raise RunError(f"The container {container.name} ended as it started{cause}")

        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return dict(zip(nodes, pool.map(start, nodes), strict=True))


def _await_call(listener: socket.socket, container: Container, patience: float) -> Channel | None:
    """None if the container has ended."""
    deadline = time.monotonic() + patience
    listener.settimeout(_CHECK_SECONDS)
    while time.monotonic() < deadline:
        with suppress(TimeoutError):
            return Channel(listener.accept()[0])
        try:
            container.reload()
        except NotFound:
            return None
    raise RunError(f"The container {container.name} did not answer within {patience:g} s.")


def _cause_of_death(output: Iterable[bytes], log: Path, has_memory_limit: bool) -> str:
    said = b"".join(output).strip() or (log.read_bytes().strip() if log.exists() else b"")
    cause = f": {said.splitlines()[-1].decode(errors='replace').rstrip('.')}." if said else "."
    if has_memory_limit:
        return f"{cause} If it ran out of memory, raise resources.memory."
    return cause if said else ", and printed nothing. The engine's own log may say why."
