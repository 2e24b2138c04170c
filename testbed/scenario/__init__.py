"""Scenario files to frozen, validated settings."""

from testbed.scenario.device import Device
from testbed.scenario.draft import Draft, read
from testbed.scenario.groups import Resources
from testbed.scenario.model import Scenario

__all__ = ["Device", "Draft", "Resources", "Scenario", "read"]
