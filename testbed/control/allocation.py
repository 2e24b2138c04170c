"""Policies that divide the band, or a plain cell, among the clients of a training exchange."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from testbed.control.policy import Policy
from testbed.control.ue import UE
from testbed.core.plugins import Registry

_LEAST_SHARE = 1e-6


class Allocation(Policy, ABC):
    @abstractmethod
    def allocate(self, clients: Mapping[int, UE], free: float) -> Mapping[int, float]:
        """Each node id's share of the whole band. They may add up to `free`, which is at most 1."""


class Equal(Allocation):
    """Leaves the band to the scheduler, which under `fdma` splits it equally."""

    def allocate(self, clients: Mapping[int, UE], free: float) -> Mapping[int, float]:
        return dict.fromkeys(clients, free / len(clients))


class MinTime(Allocation):
    """The shares with which all clients are expected to finish at once, and so soonest."""

    def allocate(self, clients: Mapping[int, UE], free: float) -> Mapping[int, float]:
        equal = free / len(clients)
        times = {node: ue.seconds_with(equal) for node, ue in clients.items()}
        # A client whose time cannot be told keeps an equal share.
        known = {node: time for node, time in times.items() if time and time < math.inf}
        budget = equal * len(known)

        def shares(seconds: float) -> dict[int, float]:
            return {node: _share_for(clients[node], seconds, budget) for node in known}

        if not known:
            return dict.fromkeys(clients, equal)
        bounds = min(known.values()), max(known.values())
        needed = shares(_root(lambda seconds: sum(shares(seconds).values()) - budget, *bounds))
        scale = budget / sum(needed.values())
        return {node: needed[node] * scale if node in known else equal for node in clients}


def _share_for(ue: UE, seconds: float, most: float) -> float:
    def excess(share: float) -> float:
        return 1 - seconds / (ue.seconds_with(share) or seconds)

    return _root(excess, _LEAST_SHARE * most, most)


def _root(falling: Callable[[float], float], low: float, high: float) -> float:
    """Where a falling function crosses 0, or the bound that is nearest to that."""
    from scipy.optimize import brentq  # Slow to import, and needed only here.

    if falling(low) <= 0:
        return low
    return high if falling(high) >= 0 else float(brentq(falling, low, high, rtol=1e-7))


ALLOCATIONS = Registry(
    "allocation",
    Allocation,  # type: ignore[type-abstract]
    {"equal": f"{__name__}:Equal", "min-time": f"{__name__}:MinTime"},
)
