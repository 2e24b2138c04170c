"""What netem can emulate. Whatever is not listed here is refused, so that no key is ignored."""

from collections.abc import Container, Iterator
from dataclasses import fields

from testbed.core.settings import Settings
from testbed.link.emulator import Plan
from testbed.link.settings import Phase

_OF_A_PLAN = {"links", "seed"}
_OF_A_LINK = {"uplink", "downlink", "mtu"}
_OF_A_PHASE = {"at", "schedule", "loss", "burst", "delay", "jitter", "rate", "queue"}
_SPOKEN = {"cell": "a cell", "trace": "a trace", "pcap_folder": "--pcap"}
_SLOWEST_RATE, _FASTEST_RATE = 8e3, 10e9
_LONGEST_DELAY, _MOST_JITTER = 240, 2


def unsupported(plan: Plan) -> str | None:
    """Why no kernel's netem can emulate the plan. It touches nothing."""
    for wish in _wishes(plan):
        return f"netem cannot emulate {_SPOKEN.get(wish, wish)}."
    return None


def _wishes(plan: Plan) -> Iterator[str]:
    for field in fields(plan):
        if field.name not in _OF_A_PLAN and getattr(plan, field.name) != field.default:
            yield field.name
    for link in plan.links:
        yield from _other_keys(link, _OF_A_LINK)
        for phase in link.phases():
            yield from _other_keys(phase, _OF_A_PHASE)
            yield from _out_of_range(phase)


def _other_keys(settings: Settings, known: Container[str]) -> Iterator[str]:
    for key, field in type(settings).model_fields.items():
        if key not in known and getattr(settings, key) != field.get_default(
            call_default_factory=True
        ):
            yield key


def _out_of_range(phase: Phase) -> Iterator[str]:
    if phase.burst.unit == "seconds":
        yield "a burst in time, only in packets"
    if not _SLOWEST_RATE <= phase.rate <= _FASTEST_RATE:
        yield "a rate below 8kbit or above 10Gbit"
    if phase.delay > _LONGEST_DELAY:
        yield f"a delay above {_LONGEST_DELAY}s"
    if phase.jitter > _MOST_JITTER:
        yield f"a jitter above {_MOST_JITTER}s"
