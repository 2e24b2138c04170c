"""Policies that choose which clients train."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from statistics import median
from typing import Annotated

import numpy as np
from pydantic import Field

from testbed.control.policy import Policy
from testbed.control.ue import UE
from testbed.core.plugins import Registry
from testbed.core.settings import Settings
from testbed.core.units import Fraction, Seconds


class Selection(Policy, ABC):
    @abstractmethod
    def select(self, clients: Mapping[int, UE], count: int) -> Iterable[int]:
        """The node ids to ask. The strategy would have drawn `count` of these clients."""

    def shuffled(self, clients: Mapping[int, UE]) -> list[UE]:
        """A stable sort of this list breaks ties at random."""
        ues = list(clients.values())
        return [ues[place] for place in self.run.random.permutation(len(ues))]


class Random(Selection):
    """The strategy's own sampling."""

    def select(self, clients: Mapping[int, UE], count: int) -> Iterable[int]:
        return [ue.node_id for ue in self.shuffled(clients)[:count]]


class BestChannel(Selection):
    """The clients with the best uplink: by its SNR now, or without a radio by its measured rate."""

    def select(self, clients: Mapping[int, UE], count: int) -> Iterable[int]:
        ranked = sorted(self.shuffled(clients), key=_quality, reverse=True)
        return [ue.node_id for ue in ranked[:count]]


def _quality(ue: UE) -> float:
    if ue.snr_db is not None:
        return ue.snr_db + (ue.fade_db or 0.0)
    if not ue.asked:
        return math.inf  # A link is measured only by using it.
    return (ue.uplink_rate or ue.downlink_rate or 0.0) / 2**ue.missed


class FedCsOptions(Settings):
    deadline: Annotated[Seconds, Field(gt=0)] | None = None
    """The time within which the chosen clients should all reply; by default `round_timeout`."""
    candidates: Annotated[float, Field(ge=1)] = 2.0
    """How many clients are drawn to choose from, as a multiple of the strategy's number."""
    retry_after: Annotated[int, Field(ge=1)] = 50
    """The rounds after which a client that was too slow is tried again."""


class FedCs(Selection):
    """From a random draw, as many of the quickest clients as fit in a deadline."""

    # Nishio and Yonetani (arXiv 1804.08333). Their clients upload in turn, and here side by side.
    Options = FedCsOptions

    def select(self, clients: Mapping[int, UE], count: int) -> Iterable[int]:
        deadline: float = self.options.deadline or self.run.round_timeout or math.inf
        drawn = self.shuffled(clients)[: math.ceil(self.options.candidates * count)]
        for size in range(min(count, len(drawn)), 0, -1):
            seconds = {ue.node_id: self._seconds(ue, 1 / size, deadline) for ue in drawn}
            known = [each for each in seconds.values() if each is not None and each <= deadline]
            usual = median(known) if known else deadline
            times = {node: usual if each is None else each for node, each in seconds.items()}
            quickest = sorted(times, key=times.__getitem__)[:size]
            if times[quickest[-1]] <= deadline or size == 1:
                return quickest
        return []

    def _seconds(self, ue: UE, share: float, deadline: float) -> float | None:
        seconds = math.inf if ue.missed else ue.seconds_with(share)
        outdated = ue.asked and self.run.round - ue.last_round >= self.options.retry_after
        if outdated and seconds is not None and seconds > deadline:
            return deadline
        return seconds


class OortOptions(Settings):
    metric: str | None = None
    """The clients' training loss; by default their first metric with `loss` in its name."""
    duration: Annotated[Seconds, Field(gt=0)] | None = None
    """The round time above which a client is penalised; by default the clients' median."""
    penalty: Annotated[float, Field(ge=0)] = 2.0
    """The exponent of that penalty."""
    exploration: Fraction = 0.9
    """The share of round 1's places that go to clients which were never asked."""
    exploration_decay: Fraction = 0.95
    """What that share is multiplied by in each round."""
    least_exploration: Fraction = 0.2
    """Where it stops falling."""


class Oort(Selection):
    """Prefers clients with much data, a high loss and a short round, and explores the others."""

    # Lai et al. (arXiv 2010.06081), without their pacer and their cap on a client's rounds.
    Options = OortOptions
    _CUTOFF = 0.95

    def select(self, clients: Mapping[int, UE], count: int) -> Iterable[int]:
        options, ues = self.options, self.shuffled(clients)
        known, new = [ue for ue in ues if ue.asked], [ue for ue in ues if not ue.asked]
        share = options.exploration * options.exploration_decay ** (self.run.round - 1)
        explored = self.run.random.binomial(count, max(share, options.least_exploration))
        chosen = new[: max(explored, count - len(known))]
        if places := min(count - len(chosen), len(known)):
            utility = self._utilities(known)
            bar = self._CUTOFF * np.sort(utility)[-places]
            odds = np.where(utility >= bar, utility, 0)
            picks = self.run.random.choice(len(known), places, replace=False, p=odds / odds.sum())
            chosen += [known[pick] for pick in picks]
        return [ue.node_id for ue in chosen]

    def _utilities(self, ues: list[UE]) -> np.ndarray:
        utility = np.array([ue.metrics.get("num-examples", 1) * self._loss(ue) for ue in ues])
        utility = np.nan_to_num(np.abs(utility), posinf=0)
        utility = (utility - utility.min()) / (np.ptp(utility) or 1)
        last = np.array([max(ue.last_round, 1) for ue in ues])
        utility += np.sqrt(0.1 * math.log(max(self.run.round, 2)) / last)
        seconds = np.array([max(ue.seconds or 0, 1e-9) for ue in ues])
        duration = self.options.duration or np.median(seconds)
        return np.maximum(
            utility * np.minimum(duration / seconds, 1) ** self.options.penalty, 1e-300
        )

    def _loss(self, ue: UE) -> float:
        if not ue.metrics:
            return 0.0
        name = self.options.metric or next((n for n in ue.metrics if "loss" in n.lower()), "loss")
        if name not in ue.metrics:
            self.run.notice(
                f"The clients report no '{name}', so oort ranks them by their data and speed "
                f"alone. Set selection.metric to one of: {', '.join(ue.metrics)}."
            )
        return ue.metrics.get(name, 1.0)


SELECTIONS = Registry(
    "selection",
    Selection,  # type: ignore[type-abstract]
    {
        "random": f"{__name__}:Random",
        "best-channel": f"{__name__}:BestChannel",
        "fedcs": f"{__name__}:FedCs",
        "oort": f"{__name__}:Oort",
    },
)
