"""Starting and stopping the services of compose.yaml."""

import os
import shutil
import socket
import subprocess
from contextlib import suppress

from testbed.core.errors import RunError
from testbed.runtime.docker.engine import BUNDLED, has_option, inspect

_DEFAULT_PORTS = {"prometheus": 9090, "grafana": 3000}
_SCRAPED_PORTS = range(9464, 9468)  # As in docker/prometheus.yml.


def start(service: str) -> str:
    """Returns its address. One that is up already is left as it is."""
    variable = f"TESTBED_{service.upper()}_PORT"
    port = os.environ.get(variable) or str(_DEFAULT_PORTS[service])
    if not (port.isdecimal() and 0 < int(port) < 2**16):
        raise RunError(f"{variable} is '{port}'. Set it to a port from 1 to 65535.")
    if not _compose("ps", "--quiet", service, show=False) and not _is_free(int(port)):
        raise RunError(f"port {port} is busy. Name another in {variable}.")
    _compose("up", "--detach", "--no-recreate", service)
    return f"http://127.0.0.1:{port}"


def stop() -> None:
    _compose("down", "--volumes")


def free_metrics_port() -> int:
    for port in filter(_is_free, _SCRAPED_PORTS):
        return port
    raise RunError(
        f"the ports that it scrapes, {_SCRAPED_PORTS[0]} to {_SCRAPED_PORTS[-1]}, are busy."
    )


def unsupported_reason() -> str | None:
    """Why an engine that can run containers cannot serve the dashboards."""
    if has_option(inspect(), "rootless"):
        return "Rootless Docker keeps them in a network of its own, apart from the run."
    probe = ["docker", "compose", "version"]
    if not shutil.which("docker") or subprocess.run(probe, capture_output=True).returncode:
        return "They need Docker's compose plugin, which is not installed."
    return None


def _compose(*words: str, show: bool = True) -> str:
    command = ["docker", "compose", "--file", str(BUNDLED / "compose.yaml"), *words]
    # With a COMPOSE_PROJECT_NAME of the user's, `down` would remove their own containers.
    own = {name: value for name, value in os.environ.items() if not name.startswith("COMPOSE_")}
    done = subprocess.run(command, env=own, stdout=None if show else subprocess.PIPE, text=True)
    if done.returncode:
        raise RunError(f"`docker compose {words[0]}` failed, as it says above.")
    return done.stdout or ""


def _is_free(port: int) -> bool:
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False
