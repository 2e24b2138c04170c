"""Reaching the Docker engine that the user's `docker` command would reach."""

import json
import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from docker.client import DockerClient
from docker.context.config import get_context_id, get_current_context_name
from docker.errors import DockerException, InvalidConfigFile

from testbed.core.errors import InputError

# Holds compose.yaml and docker/, laid out as in the repository.
BUNDLED = Path(__file__).parent / "bundled"
REQUESTS_AT_ONCE = 8
ENGINE_ERRORS = (DockerException, OSError)
_DEFAULT_ADDRESS = "unix:///var/run/docker.sock"


def config_folder() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or "~/.docker").expanduser()


def find_address() -> str:
    """The SDK's own search takes a lost context for the default, and needs a config.json."""
    if host := os.environ.get("DOCKER_HOST"):
        return host
    name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name() or "default"
    if name == "default":
        return _DEFAULT_ADDRESS
    file = config_folder() / "contexts" / "meta" / get_context_id(name) / "meta.json"
    try:
        return str(json.loads(file.read_bytes())["Endpoints"]["docker"]["Host"])
    except (OSError, ValueError, LookupError, TypeError) as error:
        named_here = os.environ.get("DOCKER_CONTEXT")
        fix = "Unset DOCKER_CONTEXT." if named_here else "Run: docker context use default"
        raise InputError(f"The Docker context '{name}' is gone or damaged. {fix}") from error


def connect() -> DockerClient:
    address = find_address()
    if not address.startswith(("unix://", "http+unix://")):
        raise InputError(
            f"The Docker engine at {address} cannot share files with this machine. "
            "Set DOCKER_HOST to a local engine's unix:// socket."
        )
    try:
        return DockerClient(address, max_pool_size=REQUESTS_AT_ONCE)
    except (InvalidConfigFile, ValueError) as error:
        file = config_folder() / "config.json"
        raise InputError(f"Docker's {file} is damaged ({error}). Fix or remove it.") from error
    except ENGINE_ERRORS as error:
        path = Path(address.partition("://")[2])
        if os.access(path, os.F_OK) and not os.access(path, os.W_OK):
            cause = f"This user may not use {path}. Join the docker group, and log in again."
        else:
            cause = f"No Docker engine answers at {path}. Start one, or set DOCKER_HOST."
        raise InputError(cause) from error


def inspect() -> dict[str, Any]:
    """What `docker info` says. Raises InputError for an engine of a kind that cannot serve."""
    with closing(connect()) as engine:
        try:
            info: dict[str, Any] = engine.info()
        except ENGINE_ERRORS as error:
            raise InputError(f"The Docker engine fails: {explain(error)}. Restart it.") from error
    if "Docker Desktop" in info.get("OperatingSystem", ""):
        raise InputError(
            "Docker Desktop runs containers in a virtual machine, which a run's sockets "
            "cannot reach. Use Docker Engine on Linux."
        )
    if info.get("DockerRootDir", "").startswith("/var/snap/"):
        raise InputError(
            "Docker's snap sees only some of this machine's files, and cannot start a container "
            "that gives up new privileges. Install Docker from your distribution's packages."
        )
    if has_option(info, "userns"):
        raise InputError(
            "This Docker engine has userns-remap, so its containers cannot write your files. "
            "Use an engine without it."
        )
    return info


def unsupported_reason() -> str | None:
    """Why this user cannot run in containers here, and the fix."""
    try:
        inspect()
    except InputError as error:
        return str(error)
    return None


def has_option(info: Mapping[str, Any], name: str) -> bool:
    return f"name={name}" in (info.get("SecurityOptions") or ())


def explain(error: Exception) -> str:
    """The engine's own words, in one line and without the request's URL."""
    return " ".join(str(getattr(error, "explanation", None) or error).split()).rstrip(".")
