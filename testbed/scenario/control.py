"""What `selection` and `allocation` need of the rest of a scenario."""

from itertools import product
from typing import TYPE_CHECKING, Any

from testbed.control.allocation import Equal
from testbed.control.selection import BestChannel, FedCs, Random
from testbed.core.nodes import DIRECTIONS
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
        "radios": {client: radio.written() for client, radio in network.radios.items()},
        "symbol_rate": _symbol_rate(scenario),
        "unable": _why_no_shares(scenario),
    }


def check_control(scenario: "Scenario") -> None:
    _check_over_the_air(scenario)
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
    if issubclass(selection.plugin, BestChannel) and (group := _unmeasured_group(scenario)):
        cause = f"best-channel cannot rank group {group}: its edge hides the clients' rates."
        raise BadKey("selection", f"{cause} Add a radio, or write aggregate: false.")
    if allocation.plugin is Equal:
        return
    if not (scenario.network.cells or scenario.network.radios):
        cause = f"{allocation.name} has nothing to divide, as each client has a link of its own."
        raise BadKey("allocation", f"{cause} Add a radio or a cell.")
    if cause := _why_no_shares(scenario):
        raise BadKey("allocation", cause)
    if scenario.edges or scenario.uses_stock_flower:
        where = "behind an edge" if scenario.edges else "under transport flower"
        raise BadKey("allocation", f"the server cannot time a client {where}. Remove this key.")


def sums_over_the_air(scenario: "Scenario") -> bool:
    uplinks = (each.noise.towards("uplink") for each in scenario.messages.each())
    return any(options and options.over_the_air for options in uplinks)


def _check_over_the_air(scenario: "Scenario") -> None:
    variants = scenario.messages.each()
    if not sums_over_the_air(scenario):
        for each, direction in product(variants, DIRECTIONS):
            if (options := each.noise.towards(direction)) and options.over_the_air:
                raise BadKey("noise.over_the_air", "only updates add up. Set it for the uplink.")
            if options and options.symbol_rate:
                raise BadKey("noise.symbol_rate", "it needs over_the_air: true.")
        return
    obstacles = {
        "sockets cannot add up signals. Write clock: virtual.": scenario.clock != "virtual",
        "coded bits do not add up to the mean of the updates. Remove codec, or give it to the "
        "downlink alone.": any(each.coding("uplink").codec.name != "none" for each in variants),
        "all clients send into one receiver's noise. Give no group a noise of its own for the "
        "uplink.": len({each.noise.towards("uplink") for each in variants}) > 1,
        "no record can be kept out of the sum. Remove noise.exact.": any(
            each.noise.exact_records("uplink") for each in variants
        ),
        "the server never has one client's update to weight. Remove weighting.": (
            scenario.weighting != "none"
        ),
        "an edge's clients do not reach the server's antenna. Remove the edges.": scenario.edges,
        "the arrays are sent as no packets, so none can be lost. Use a reliable transport.": (
            scenario.messages.missing
        ),
    }
    for cause, holds in obstacles.items():
        if holds:
            raise BadKey("noise.over_the_air", cause)


def _symbol_rate(scenario: "Scenario") -> float:
    noise = scenario.noise.towards("uplink")
    radio = scenario.network.radios.get(0)
    return (noise and noise.symbol_rate) or (radio and radio.bandwidth) or 1e6


def _channels_differ(scenario: "Scenario") -> bool:
    first, *others = scenario.distinct("link")
    ways = first.uplink, first.downlink
    varies = any(phase.trace for way in ways for phase in way.phases())
    return bool(scenario.network.radios) or varies or any(link != first for link in others)


def _unmeasured_group(scenario: "Scenario") -> str | None:
    """Behind an edge that ends the transport, the server times only the backhaul."""
    radios = scenario.network.radios
    ending = (edge for edge in scenario.edges if edge.settings.aggregate is not False)
    return next((edge.group for edge in ending if edge.clients[0] not in radios), None)


def _why_no_shares(scenario: "Scenario") -> str:
    in_containers = scenario.runtime == "docker" or scenario.limits_resources
    may_be_netem = scenario.emulator == "auto" and in_containers and not scenario.network.radios
    if scenario.clock == "real" and (scenario.emulator == "netem" or may_be_netem):
        return "netem cannot divide a cell. Write emulator: userspace."
    return ""
