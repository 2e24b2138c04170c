"""Starts a container for each host, and waits until it has called back."""

import os
import secrets
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from docker.client import DockerClient
from docker.errors import NotFound
from docker.models.containers import Container

from testbed.core.channel import Channel
from testbed.core.errors import InputError, RunError
from testbed.core.nodes import name_of
from testbed.runtime.base import AIR, Host, Runtime
from testbed.runtime.docker.cleanup import RUN_LABEL, tidy_run
from testbed.runtime.docker.containers import Blueprint, check_limits
from testbed.runtime.docker.engine import ENGINE_ERRORS, REQUESTS_AT_ONCE, connect, obstacle
from testbed.runtime.docker.image import Image, read_versions
from testbed.scenario import Scenario

_CHECK_SECONDS = 1


class Docker(Runtime):
    name = "docker"
    in_containers = True

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        if cause := obstacle():
            raise InputError(f"runtime: {cause}")
        with closing(connect()) as engine:
            self._engine_info = engine.info()
        check_limits(scenario, self._engine_info)
        self._versions = {"docker": self._engine_info["ServerVersion"]}

    def versions(self) -> dict[str, str]:
        return self._versions

    def prepare(self) -> None:
        with closing(connect()) as engine:
            try:
                Image(self.scenario).build_if_missing(engine)
            except ENGINE_ERRORS as error:
                raise RunError(f"Docker could not build the image: {error}") from error

    @contextmanager
    def hosts(self, folder: Path) -> Iterator[dict[int, Host]]:
        run = secrets.token_hex(4)
        with closing(connect()) as engine, ExitStack() as stack:
            try:
                self._versions["image"] = Image(self.scenario).build_if_missing(engine)
                sockets = stack.enter_context(tidy_run(engine, run))
                hosts = self._start(engine, run, folder, sockets, stack)
                self._versions |= read_versions(engine, f"testbed-{run}-air")
            except ENGINE_ERRORS as error:
                raise RunError(f"Docker could not start the run: {error}") from error
            yield hosts

    def _start(
        self, engine: DockerClient, run: str, folder: Path, sockets: Path, stack: ExitStack
    ) -> dict[int, Host]:
        rootless = "name=rootless" in (self._engine_info["SecurityOptions"] or ())
        blueprint = Blueprint(self.scenario, folder, self.environment(), rootless)
        socket_folder = os.open(sockets, os.O_PATH)
        stack.callback(os.close, socket_folder)

        def start(node: int) -> Host:
            name = "air" if node == AIR else name_of(node)
            with socket.socket(socket.AF_UNIX) as listener:
                # A socket's path holds 107 bytes, and TMPDIR may be longer.
                listener.bind(f"/proc/self/fd/{socket_folder}/{name}")
                listener.listen()
                container = engine.containers.create(
                    self._versions["image"],
                    name=f"testbed-{run}-{name}",
                    hostname=name,
                    labels={RUN_LABEL: run},
                    **blueprint.container(node, sockets / name),
                )
                container.start()
                return Host(stack.enter_context(closing(_await_call(listener, container))))

        nodes = range(AIR, self.scenario.clients)
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return dict(zip(nodes, pool.map(start, nodes), strict=True))


def _await_call(listener: socket.socket, container: Container) -> Channel:
    listener.settimeout(_CHECK_SECONDS)
    while True:
        with suppress(TimeoutError):
            return Channel(listener.accept()[0])
        try:
            container.reload()
        except NotFound:
            raise RunError(
                f"The container {container.name} ended as it started. "
                "See logs/host.log; if that is empty, it ran out of memory."
            ) from None
