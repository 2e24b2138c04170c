"""Which runtime a scenario gets, and what none can run."""

from pathlib import Path

from testbed.core.errors import InputError, RunError
from testbed.runtime import namespaces
from testbed.runtime.base import Runtime
from testbed.scenario import Scenario


def refuse_impossible(scenario: Scenario) -> None:
    """What no machine can run. Starts nothing, and asks neither the kernel nor an engine."""
    if scenario.runtime == "namespaces":
        namespaces.refuse_resource_limits(scenario)
    if scenario.emulator == "netem":
        from testbed.link.netem import unsupported  # pyroute2 is slow to import.

        if cause := unsupported(scenario.network):
            raise InputError(f"emulator: {cause} Write emulator: userspace.")


def choose_runtime(scenario: Scenario) -> Runtime:
    """`auto` takes namespaces, which start faster, wherever they can hold the scenario."""
    if scenario.runtime == "docker":
        return _docker(scenario)
    try:
        return namespaces.Namespaces(scenario)
    except InputError as first:
        if scenario.runtime == "namespaces":
            raise
        try:
            return _docker(scenario)
        except InputError as second:
            raise InputError(f"{first}\n{second}") from None


def prefer_containers(scenario: Scenario, folder: Path) -> tuple[Runtime, str | None]:
    """Here `auto` takes containers if they really start. Also says in a line why Docker cannot."""
    from testbed.runtime.docker import Docker, unsupported_reason

    if scenario.runtime != "auto":
        return choose_runtime(scenario), unsupported_reason()
    try:
        containers = Docker(scenario)
        containers.try_out(folder)
    except (InputError, RunError) as first:
        try:
            fallback = namespaces.Namespaces(scenario)
        except InputError as second:
            raise InputError(f"{first}\n{second}") from None
        return fallback, str(first).removeprefix("runtime: ").splitlines()[0]
    return containers, None


def _docker(scenario: Scenario) -> Runtime:
    from testbed.runtime.docker import Docker  # The SDK is slow to import.

    return Docker(scenario)
