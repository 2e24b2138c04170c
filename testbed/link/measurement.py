"""What a link was asked to do beside what it did, in the form that both emulators report."""

import math
from typing import Any

from testbed.core.topology import DirectedLink
from testbed.link.settings import DirectedLinkSettings

FIX_THE_LOAD = "Lower the rate or the number of clients, or stop other work on this machine."
# A run makes up to thousands of these checks, and a false alarm should stay rarer than 1 in 1000.
_ALARM_LOG_ODDS = math.log(2 / 1e-7)


def is_significant(measured: float, expected: float, variance: float, largest: float = 1) -> bool:
    """Bernstein's bound, for a sum to which no single draw adds more than `largest`."""
    miss = abs(measured - expected)
    return miss**2 > 2 * _ALARM_LOG_ODDS * (variance + largest * miss / 3)


def blank_row(link: DirectedLink, asked: DirectedLinkSettings) -> dict[str, Any]:
    """None stands for what was not measured."""
    return {
        "client": link.node,
        "direction": link.direction,
        "packets": 0,
        "loss": asked.loss,
        "measured_loss": None,
        "burst": asked.burst.value or None,
        "measured_burst": None,
        "burst_unit": asked.burst.unit if asked.burst.value else None,
        "rate": asked.mean_rate,
        "measured_rate": None,
        "delay": asked.delay,
        "measured_delay": None,
        "mean_lateness": None,
        "worst_lateness": None,
        "overflowed": 0,
        "duplicated": None,
        "corrupted": None,
    }


def loss_note(link: str, measured: float, asked: float) -> str:
    return (
        f"{link} lost {measured:.2%} where {asked:.2%} was asked, which is beyond "
        "chance. Try another seed."
    )
