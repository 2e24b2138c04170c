"""What `selection` and `allocation` need of the rest of a scenario."""

from typing import TYPE_CHECKING, Any

from testbed.control.allocation import Equal
from testbed.control.selection import BestChannel, FedCs, Random
from testbed.core.settings import BadKey

if TYPE_CHECKING:
    from testbed.scenario.model import Scenario


def control_order(scenario: "Scenario") -> dict[str, Any]:
    """ControlSettings, as written."""
    network = scenario.network
    return {
        "selection": scenario.selection.written(),
        "allocation": scenario.allocation.written(),
        "cells": list(network.cells),
        "radios": {
            client: radio.written() for client, radio in getattr(network, "radios", {}).items()
        },
        "unable": _why_no_shares(scenario),
    }


def check_control(scenario: "Scenario") -> None:
    selection, allocation = scenario.selection, scenario.allocation
    if selection.plugin is not Random and scenario.uses_stock_flower:
        cause = "transport flower is stock Flower, which measures nothing to choose by."
        raise BadKey("selection", f"{cause} Remove this key, or use transport tcp.")
    deadline = getattr(selection.options, "deadline", None) or scenario.round_timeout
    if issubclass(selection.plugin, FedCs) and not deadline:
        raise BadKey("selection", "fedcs needs a deadline. Set round_timeout, or its deadline.")
    if issubclass(selection.plugin, BestChannel) and not _channels_differ(scenario):
        cause = "best-channel has nothing to rank by: there is no radio, and all links are alike."
        raise BadKey("selection", f"{cause} Add a radio, or give the clients different links.")
    if allocation.plugin is Equal:
        return
    if not (scenario.network.cells or getattr(scenario.network, "radios", {})):
        cause = f"{allocation.name} has nothing to divide, as each client has a link of its own."
        raise BadKey("allocation", f"{cause} Add a radio or a cell.")
    if cause := _why_no_shares(scenario):
        raise BadKey("allocation", cause)
    if scenario.edges or scenario.uses_stock_flower:
        where = "behind an edge" if scenario.edges else "under transport flower"
        raise BadKey("allocation", f"the server cannot time a client {where}. Remove this key.")


def _channels_differ(scenario: "Scenario") -> bool:
    first, *others = scenario.distinct("link")
    ways = first.uplink, first.downlink
    varies = any(phase.trace or phase.burst for way in ways for phase in way.phases())
    return (
        bool(getattr(scenario.network, "radios", {}))
        or varies
        or any(link != first for link in others)
    )


def _why_no_shares(scenario: "Scenario") -> str:
    in_containers = scenario.runtime == "docker" or scenario.limits_resources
    may_be_netem = (
        scenario.emulator == "auto"
        and in_containers
        and not getattr(scenario.network, "radios", {})
    )
    if scenario.clock == "real" and (scenario.emulator == "netem" or may_be_netem):
        return "netem cannot divide a cell. Write emulator: userspace."
    return ""
