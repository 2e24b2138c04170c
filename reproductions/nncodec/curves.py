"""Bytes against accuracy. A run is compared with the uncompressed run of the same seed."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Literal, NamedTuple

import pandas as pd


class Cost(NamedTuple):
    """Of one codec setting, by seed."""

    shares: pd.Series
    """Of the uncompressed run's bytes, in both directions."""
    points: pd.Series
    """The change in accuracy."""

    @classmethod
    def of(cls, runs: pd.DataFrame, plain: pd.DataFrame) -> "Cost":
        shares = (runs["sent"] / plain["sent"]).dropna()
        return cls(shares, 100 * (runs["accuracy"] - plain["accuracy"]).dropna())

    def __str__(self) -> str:
        each = ", ".join(f"{points:+.2f}" for points in self.points)
        by_seed = f" ({each})" if len(self.points) > 1 else ""
        return f"{self.shares.mean():.2%} of the bytes, {with_error(self.points)} points{by_seed}"


class Need(NamedTuple):
    """The share of the bytes at which a codec's loss passes an allowance."""

    bound: Literal["over", "about", "under"]
    share: float

    def __str__(self) -> str:
        return f"{self.bound} {self.share:.2%}"


def with_error(samples: pd.Series) -> str:
    """Their mean, and its standard error if there are two or more."""
    return f"{samples.mean():+.2f}" + (f" ± {samples.sem():.2f}" if samples.count() > 1 else "")


def of_seed(curve: Iterable[Cost], seed: int) -> list[Cost]:
    return [Cost(shares[[seed]], points[[seed]]) for shares, points in curve if seed in shares]


def need(curve: Iterable[Cost], allowed: float) -> Need:
    """Coming from the most bytes: between two settings on a log scale, or else a bound."""
    falling = sorted(((cost.shares.mean(), -cost.points.mean()) for cost in curve), reverse=True)
    if falling[0][1] > allowed:
        return Need("over", falling[0][0])
    for (rich, less), (poor, more) in pairwise(falling):
        if more > allowed:
            return Need("about", rich * (poor / rich) ** ((allowed - less) / (more - less)))
    return Need("under", falling[-1][0])
