"""What a scenario can say, but no machine can run."""

from testbed.core.errors import InputError
from testbed.link.emulator import Plan
from testbed.runtime.namespaces import refuse_resource_limits
from testbed.scenario import Scenario


def refuse_impossible(scenario: Scenario) -> None:
    """Starts nothing, and asks neither the kernel nor an engine."""
    if scenario.runtime == "namespaces":
        refuse_resource_limits(scenario)
    if scenario.emulator == "netem":
        from testbed.link.netem import unsupported  # pyroute2 is slow to import.

        links = {device.group: device.link for device in scenario.devices()}
        if cause := unsupported(Plan(list(links.values()), scenario.cell)):
            raise InputError(f"emulator: {cause} Write emulator: userspace.")
