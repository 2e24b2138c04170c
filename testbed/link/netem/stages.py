"""One direction's conditions as three disciplines, which a packet passes in turn.

A single netem would lose packets before they have used the rate, limit its queue in packets
whatever their size, and count overflow and loss as one.
"""

from typing import Any

from pyroute2.netlink.rtnl.tcmsg.common import LINKLAYER_ETHERNET

from testbed.link.netem.qdiscs import Qdisc
from testbed.link.settings import Phase

STAGES = ("queue", "rate", "loss")
LARGEST = 2**32 - 1
_TICKS_A_SECOND = 1e9 / 64
# The queue runs this far ahead of the rate stage, so that a late timer costs no capacity.
_LEAD_SECONDS = 0.005


def stages(phase: Phase, mtu: int, seed: int) -> dict[str, Qdisc]:
    rate = round(phase.rate / 8)
    return {
        "queue": _queue(rate, round(phase.queue_bytes(mtu)), mtu),
        "rate": Qdisc("netem", _netem(rate)),
        "loss": _loss_and_delay(phase, seed),
    }


def burst_transitions(phase: Phase) -> tuple[float, float]:
    """For each packet, the probabilities that a burst begins and that it ends."""
    ends = 1 / phase.burst.value
    return min(1.0, ends * phase.loss / (1 - phase.loss)), ends


def _queue(rate: int, size: int, mtu: int) -> Qdisc:
    lead = min(size, mtu + round(rate * _LEAD_SECONDS))
    limit = min(size - lead + mtu, LARGEST)
    parameters = {"linklayer": LINKLAYER_ETHERNET, "rate": rate, "limit": limit}
    return Qdisc("tbf", {"attrs": [("TCA_TBF_PARMS", parameters)]}, [("TCA_TBF_BURST", lead)])


def _loss_and_delay(phase: Phase, seed: int) -> Qdisc:
    # Only with a rate does netem keep packets in order, so it gets the highest.
    options = _netem(LARGEST - 1)
    options["delay"] = round(phase.delay * _TICKS_A_SECOND)
    options["jitter"] = round(phase.jitter * _TICKS_A_SECOND)
    if phase.burst.value and 0 < phase.loss < 1:
        begins, ends = (round(share * LARGEST) for share in burst_transitions(phase))
        model = {"p": begins, "r": ends, "h": 0, "k1": 0}
        options["attrs"].append(("TCA_NETEM_LOSS", {"attrs": [("NETEM_LOSS_GE", model)]}))
    else:
        options["loss"] = round(phase.loss * LARGEST)
    return Qdisc("netem", options, [("TCA_NETEM_PRNG_SEED", seed)])


def _netem(rate: int) -> dict[str, Any]:
    return {"limit": LARGEST, "attrs": [("TCA_NETEM_RATE", {"rate": rate})]}
