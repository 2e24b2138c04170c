"""The runtime that needs neither root nor Docker: one host process, and a network for each node."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Self

import psutil

from testbed.core.channel import Channel
from testbed.core.errors import InputError
from testbed.runtime.base import Host, Runtime, python_path
from testbed.scenario import Scenario

_CLEAN_UP_SECONDS = 30
_ANSWER_SECONDS = 0.2
_IN_NEW_NETWORK = (
    "from testbed.core import linux; linux.gain_network_rights(); linux.enter_new_network()"
)
_SWITCHES = {
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0", "AppArmor restricts"),
    "kernel.unprivileged_userns_clone": ("0", "1", "The kernel forbids"),
    "user.max_user_namespaces": ("0", "15000", "The kernel allows no"),
}


def run_in_new_network(code: str) -> subprocess.CompletedProcess[str]:
    """Runs our own Python code in a throwaway network namespace."""
    return subprocess.run(
        [sys.executable, "-P", "-c", f"{_IN_NEW_NETWORK}\n{code}"],
        env=os.environ | python_path(),
        capture_output=True,
        text=True,
        check=False,
    )


@cache
def unsupported_reason() -> str | None:
    """Why this user cannot run in namespaces here, and the fix."""
    if sys.platform != "linux":
        return (
            "Network namespaces exist only on Linux. Use a Linux machine, or write clock: virtual."
        )
    # AppArmor can grant the namespace and withhold the rights in it, so use one of them.
    probe = run_in_new_network("import socket; socket.socket(socket.AF_PACKET, socket.SOCK_RAW)")
    if probe.returncode == 0:
        return None
    for name, (blocking, allowing, cause) in _SWITCHES.items():
        switch = Path("/proc/sys", *name.split("."))
        if switch.exists() and switch.read_text().strip() == blocking:
            return f"{cause} user namespaces. Allow them with: sudo sysctl -w {name}={allowing}"
    refusal = probe.stderr.strip().rpartition("\n")[2]
    return (
        f"This user cannot make a network namespace ({refusal}). "
        "Inside a container, start it with --cap-add SYS_ADMIN --cap-add NET_ADMIN."
    )


def refuse_resource_limits(scenario: Scenario) -> None:
    if scenario.limits_resources:
        raise InputError(
            "resources: the namespaces runtime cannot hold a CPU or memory limit. "
            "Use runtime: docker, or describe a slow device with compute."
        )


class Namespaces(Runtime):
    name = "namespaces"
    in_containers = False

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        refuse_resource_limits(scenario)
        if cause := unsupported_reason():
            raise InputError(f"runtime: {cause}")

    @contextmanager
    def hosts(self, folder: Path) -> Iterator[dict[int, Host]]:
        environment = os.environ | python_path() | self.environment()
        warm = _warm.get()
        with ExitStack() as stack:
            if warm:
                host = stack.enter_context(warm.lend(self.scenario.app.folder, environment))
            else:
                host = stack.enter_context(_host_process(environment))
            yield dict.fromkeys(self.nodes, host)


class WarmHost:
    """While it is entered, runs of one app share a host, and load Flower and torch only once.

    A host never runs an app's own code, so nothing of one run reaches the next.
    """

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._hosts: dict[object, Host] = {}

    def __enter__(self) -> Self:
        self._token = _warm.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _warm.reset(self._token)
        self._end()

    @contextmanager
    def lend(self, app: Path, environment: dict[str, str]) -> Iterator[Host]:
        key = (app, *environment.items())
        if key not in self._hosts:
            self._end()
            self._hosts[key] = self._stack.enter_context(_host_process(environment))
        try:
            yield self._hosts[key]
            self._hosts[key].clear()
            self._hosts[key].preload("testbed.link.userspace.emulator")
        except BaseException:
            self._end()
            raise

    def _end(self) -> None:
        self._hosts.clear()
        self._stack.close()


_warm: ContextVar[WarmHost | None] = ContextVar("warm", default=None)


@contextmanager
def _host_process(environment: dict[str, str]) -> Iterator[Host]:
    near, far = Channel.pair()
    with closing(far):
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "testbed.runtime.host", "--fd", str(far.fileno())],
            env=environment,
            pass_fds=[far.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            process_group=0,  # Ctrl-C is the experiment's to handle.
        )
    try:
        yield Host(near)
    finally:
        near.close()
        _end_host(process)


def _end_host(host: subprocess.Popen[bytes]) -> None:
    """A host that is stopped, or deep in a library's import, cannot clean up for itself."""
    host.terminate()
    deadline = time.monotonic() + _CLEAN_UP_SECONDS
    while True:
        with suppress(subprocess.TimeoutExpired):
            host.wait(_ANSWER_SECONDS)
            return
        # The host goes last, since orphans come to it and can be found only through it.
        if not _kill_descendants_of(host.pid) or time.monotonic() > deadline:
            host.kill()


def _kill_descendants_of(pid: int) -> bool:
    """Whether any was still alive."""
    found = False
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found |= process.status() != psutil.STATUS_ZOMBIE
            process.kill()
    return found
