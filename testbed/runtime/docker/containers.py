"""What each container is given: its files, its rights and its limits."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pooch
from docker.types import Mount

from testbed.apps.common.files import data_folder
from testbed.core.errors import InputError
from testbed.core.units import format_size
from testbed.runtime.base import AIR
from testbed.runtime.docker.engine import has_option
from testbed.scenario import Resources, Scenario
from testbed.scenario.node_config import paths_in

_SOCKET = "/run/testbed.sock"
_SHORTEST_QUOTA, _SHORT_PERIOD = 1000, 10_000  # Microseconds.
# Ten times a node's weight, since niceness does not reach across containers. Under cgroup v2 a
# node has 100, and runc makes 1,000 of these shares, or 1,400 by its newer formula.
_AIR_CPU_SHARES = {"1": 10 * 1024, "2": 26_200}
# A mount in or over these would cover the image's own files.
_SYSTEM_TREES = ("/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/usr")
_SYSTEM_FOLDERS = ("/", "/opt", "/opt/testbed", "/run", "/tmp", "/var")


def check_limits(scenario: Scenario, engine_info: Mapping[str, Any]) -> None:
    """An engine that cannot hold a limit only warns, and runs the container without it."""
    for limits in {device.resources for device in scenario.devices() if device.resources}:
        if limits.cpus and not engine_info["CpuCfsQuota"]:
            raise InputError(
                "resources.cpus: this Docker engine cannot limit CPU time. "
                "Give it the cpu cgroup controller, or describe a slow device with compute."
            )
        if limits.memory and not engine_info["MemoryLimit"]:
            raise InputError(
                "resources.memory: this Docker engine cannot limit memory. "
                "Give it the memory cgroup controller, or remove the limit."
            )
        if limits.cpus and limits.cpus > engine_info["NCPU"]:
            raise InputError(
                f"resources.cpus: {limits.cpus:g} is more than this machine has. "
                f"Write at most {engine_info['NCPU']}."
            )
        if limits.memory and limits.memory > engine_info["MemTotal"]:
            raise InputError(
                f"resources.memory: {format_size(limits.memory)} is more than this machine has. "
                f"Write at most {engine_info['MemTotal'] // 10**6}MB."
            )


class Blueprint:
    """The Docker SDK's arguments for the containers of one run."""

    def __init__(
        self,
        scenario: Scenario,
        folder: Path,
        environment: Mapping[str, str],
        engine_info: Mapping[str, Any],
    ) -> None:
        self._scenario = scenario
        self.log = folder / "logs" / "host.log"
        self._rootless = has_option(engine_info, "rootless")
        self._air_shares = _AIR_CPU_SHARES[engine_info.get("CgroupVersion") or "1"]

        # Kept between runs, for compiled code and for what an app downloads.
        home = pooch.os_cache("testbed") / "container-home"
        home.mkdir(parents=True, exist_ok=True)
        data = data_folder().resolve()
        with suppress(OSError):  # An app that needs the folder says so itself.
            data.mkdir(parents=True, exist_ok=True)
        self._environment = {
            **environment,
            "HOME": str(home),
            "NUMBA_CACHE_DIR": str(home / "numba"),
            "TESTBED_DATA": str(data),
            "USER": "testbed",  # The image has no account under the user's id.
        }
        read_only = dict.fromkeys(scenario.input_files(), True)
        read_only |= dict.fromkeys([scenario.app.folder, data, home, folder], False)
        self._mounts = [
            Mount(str(path), str(path), type="bind", read_only=read_only[path])
            for path in read_only
            if path.exists()
        ]

    def container(self, node: int, socket: Path) -> dict[str, Any]:
        rights = ["NET_ADMIN", "NET_RAW"] if node == AIR else ["NET_ADMIN"]
        arguments: dict[str, Any] = {
            "command": [*self._become_user(rights), *self._host()],
            "environment": self._environment,
            "mounts": [*self._mounts, Mount(_SOCKET, str(socket), type="bind")],
            "cap_drop": ["ALL"],
            "cap_add": [*rights, "SETUID", "SETGID"],
            "security_opt": ["no-new-privileges"],
            "shm_size": "4g",  # For a DataLoader's workers. Only what is used takes memory.
            "auto_remove": True,
        }
        if node == AIR:
            return arguments | {"network_mode": "none", "cpu_shares": self._air_shares}
        # A container's /proc/sys is read-only, so its modem cannot tune the kernel itself.
        arguments["sysctls"] = {
            name: value
            for transport in self._scenario.transports().values()
            for name, value in transport.plugin.sysctls(transport.options).items()
        }
        if not self._scenario.topology.is_client(node):
            return arguments
        device = self._scenario.devices()[node]
        arguments["mounts"] += [
            Mount(str(path), str(path), type="bind", read_only=True)
            for path in sorted(set(paths_in(device.node_config)))
            if self._needs_mount(path)
        ]
        return arguments | (_limits(device.resources) if device.resources else {})

    def _needs_mount(self, path: Path) -> bool:
        taken = [*_SYSTEM_TREES, *(mount["Target"] for mount in self._mounts)]
        return str(path) not in _SYSTEM_FOLDERS and not any(map(path.is_relative_to, taken))

    def _become_user(self, rights: list[str]) -> list[str]:
        """Docker's own --user would drop the network rights."""
        if self._rootless or os.geteuid() == 0:
            return []
        kept = ",".join(f"+{right.lower()}" for right in rights)
        return [
            "setpriv",
            f"--reuid={os.geteuid()}",
            f"--regid={os.getegid()}",
            f"--groups={','.join(map(str, {os.getegid(), *os.getgroups()}))}",
            f"--inh-caps={kept}",
            f"--ambient-caps={kept}",
        ]

    def _host(self) -> list[str]:
        # A container's own log is removed with it.
        logged = ["sh", "-c", 'exec "$@" >>"$0" 2>&1', str(self.log)]
        return [*logged, "python", "-P", "-m", "testbed.runtime.host", "--connect", _SOCKET]


def _limits(limits: Resources) -> dict[str, int]:
    arguments: dict[str, int] = {}
    if limits.cpus:
        # With the default period of 100 ms, a weak device would run in fits and starts.
        quota = max(round(limits.cpus * _SHORT_PERIOD), _SHORTEST_QUOTA)
        arguments |= {"cpu_quota": quota, "cpu_period": round(quota / limits.cpus)}
    if limits.memory:
        arguments |= {"mem_limit": limits.memory, "memswap_limit": limits.memory}
    return arguments
