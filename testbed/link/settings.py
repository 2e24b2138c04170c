"""A scenario's `link` and `cell` as they are written, and one client's link as it results."""

import math
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, create_model, model_validator

from testbed.core.errors import suggest
from testbed.core.nodes import DIRECTIONS, Direction
from testbed.core.settings import BadKey, Settings
from testbed.core.units import Fraction, Seconds, format_rate, format_seconds, parse_size
from testbed.link.amounts import (
    INDEPENDENT,
    SLOWEST_RATE,
    Amount,
    Burst,
    LinkRate,
    Load,
    Queue,
    Reorder,
)
from testbed.link.profiles import PROFILES
from testbed.link.traces.settings import Trace
from testbed.link.traffic import Source, Traffic

DEFAULT_MTU = 1500
DEFAULT_QUEUE = Amount(0.1, "seconds")
SMALLEST_MTU, LARGEST_MTU = 256, 9000
MAX_STEPS = 1000


class LinkKeys(Settings):
    """Every key of a link, with its default. The written forms below are made from these.

    The model's table of phases gets a column for each key that is a plain number.
    """

    loss: Fraction = 0.0
    """The share of packets that are lost, after they have used their share of the rate."""
    burst: Burst = INDEPENDENT
    """The mean loss burst, in time or in packets; `none`, the default, makes losses independent."""
    delay: Seconds = 0.0
    """The one-way delay."""
    jitter: Seconds = 0.0
    """Each packet's delay varies evenly by up to this much either way."""
    reorder: Reorder = False
    """`true` lets jitter reorder packets; a share lets that many skip the delay."""
    duplicate: Fraction = 0.0
    """The share of delivered packets that arrive twice."""
    corrupt: Fraction = 0.0
    """The share of delivered packets that have one bit flipped."""
    rate: LinkRate = 100e6
    """The capacity, counted in IP packets with their headers; 100Mbit by default."""
    trace: Trace | None = None
    """A recorded capacity, which takes the place of `rate`."""
    queue: Queue = DEFAULT_QUEUE
    """What may wait for the link, in time, bytes or full-size packets; 100ms by default."""


# Filled in by hand, since pydantic takes long to copy a default and there may be 10,000 links.
_DEFAULTS = {key: field.default for key, field in LinkKeys.model_fields.items()}


def _all_optional(model: type[Settings]) -> Any:
    fields: dict[str, Any] = {
        key: (model.__annotations__[key] | None, Field(None, description=field.description))
        for key, field in model.model_fields.items()
    }
    return create_model(f"Optional{model.__name__}", __base__=Settings, **fields)


class Conditions(_all_optional(LinkKeys)):  # type: ignore[misc]
    """What a link does to packets. A key that is left out is inherited."""

    def given(self) -> dict[str, Any]:
        """The conditions that this layer replaces in the one below it."""
        values = {key: getattr(self, key) for key in _DEFAULTS}
        given = {key: value for key, value in values.items() if value is not None}
        return {"trace": None, **given} if self.rate else given


class Change(Conditions):
    """New conditions for one direction, which hold until a later step changes them."""

    at: Seconds
    """The time since the start of round 1."""


class BothWays(Conditions):
    uplink: Conditions | None = None
    """Overrides for packets from the client."""
    downlink: Conditions | None = None
    """Overrides for packets to the client."""

    def toward(self, direction: Direction) -> dict[str, Any]:
        override = getattr(self, direction)
        return self.given() | (override.given() if override else {})


class Step(BothWays, Change):
    """New conditions, which hold until a later step changes them."""


def _in_order(steps: list[Change]) -> list[Change]:
    if len(steps) > MAX_STEPS:
        raise ValueError(f"at most {MAX_STEPS} steps are allowed. For more, use a trace.")
    for number, (earlier, later) in enumerate(pairwise(steps), start=1):
        if later.at <= earlier.at:
            times = f"{format_seconds(later.at)} is not after {format_seconds(earlier.at)}"
            raise BadKey(f"{number}.at", f"{times}. List the steps in order of time.")
    return steps


class OneWay(Conditions):
    schedule: Annotated[list[Change], AfterValidator(_in_order)] | None = None
    """Changes over time in this direction alone."""
    traffic: Traffic | None = None
    """Competing traffic in this direction alone."""


class Profile(BothWays):
    """A named link, with the figures that the name stands for."""

    name: str
    """One of the bundled profiles."""

    @model_validator(mode="before")
    @classmethod
    def _look_up(cls, value: Any) -> Any:
        written = value if isinstance(value, dict) else {"name": value}
        if list(written) != ["name"]:
            return written
        name = str(written["name"]).strip().lower()
        if name not in PROFILES:
            raise ValueError(f"unknown profile '{written['name']}'. {suggest(name, PROFILES)}")
        return {"name": name, **PROFILES[name]}


def _check_mtu(mtu: int) -> int:
    if not SMALLEST_MTU <= mtu <= LARGEST_MTU:
        cause = "leaves too little room after the headers" if mtu < SMALLEST_MTU else "is too large"
        raise ValueError(f"{mtu} {cause}. Write {SMALLEST_MTU} to {LARGEST_MTU} bytes.")
    return mtu


Mtu = Annotated[int, BeforeValidator(parse_size), AfterValidator(_check_mtu)]


class Link(BothWays):
    """Each client's own radio link. Its values hold in both directions."""

    profile: Profile | None = None
    """A named link to start from; the other keys override its figures."""
    mtu: Mtu | None = None
    """The largest IP packet, which is the same for all clients; 1500 bytes by default."""
    schedule: Annotated[list[Step], AfterValidator(_in_order)] | None = None
    """Changes over time, such as outages and handovers."""
    traffic: Traffic | None = None
    """Sources of competing packets, each a rate or a mapping, which share the link's queue."""
    uplink: OneWay | None = None
    """Overrides for packets from the client."""
    downlink: OneWay | None = None
    """Overrides for packets to the client."""

    @model_validator(mode="before")
    @classmethod
    def _from_profile_name(cls, value: Any) -> Any:
        return {"profile": value} if isinstance(value, str) else value

    def with_defaults(self) -> Self:
        """The same link, with the main defaults written out where no profile stands in for them."""
        named = self.given()
        if self.profile:
            named |= self.profile.toward("uplink") | self.profile.toward("downlink")
        shown = [key for key in ("loss", "delay", "rate", "queue") if key not in named]
        values = {key: Phase.model_fields[key].default for key in shown}
        if self.trace:
            values["rate"] = None
        return self.model_copy(update={**values, "mtu": self.mtu or DEFAULT_MTU})


class Phase(LinkKeys):
    """All conditions of one direction, from `at` until the next phase."""

    at: Seconds = 0.0

    @property
    def mean_rate(self) -> float:
        return self.trace.recording.mean_rate if self.trace else self.rate

    def queue_bytes(self, mtu: int) -> float:
        """How much may be ahead of a packet that is let in. Two packets always may."""
        unit = {"seconds": self.mean_rate / 8, "packets": mtu, "bytes": 1}[self.queue.unit]
        return max(self.queue.value * unit, 2 * mtu)


class DirectedLinkSettings(Phase):
    """One direction of one link: how it starts, and the phases that follow."""

    schedule: list[Phase] = Field(default_factory=list)
    traffic: Traffic | None = None

    def phases(self) -> tuple[Phase, ...]:
        return (self, *self.schedule)


class ClientLink(Settings):
    uplink: DirectedLinkSettings
    downlink: DirectedLinkSettings
    mtu: Mtu

    def phases(self) -> tuple[Phase, ...]:
        return self.uplink.phases() + self.downlink.phases()

    def files(self) -> list[Path]:
        return sorted({phase.trace.file for phase in self.phases() if phase.trace})


def resolve(link: Link, *overrides: Link | None) -> ClientLink:
    """The link of a client for which `overrides`, such as its group's, are laid over `link`."""
    mtu, layers = link.mtu or DEFAULT_MTU, [link, *filter(None, overrides)]
    if any(layer.mtu not in (None, mtu) for layer in layers):
        raise BadKey("mtu", "all clients share one mtu. Set it in the scenario's own link.")
    both: dict[str, Any] = {direction: _merge(layers, direction) for direction in DIRECTIONS}
    return ClientLink.model_construct(mtu=mtu, **both)


def _merge(layers: list[Link], direction: Direction) -> DirectedLinkSettings:
    values: dict[str, Any] = dict(_DEFAULTS)
    changes: list[tuple[float, dict[str, Any]]] = []
    traffic = None
    for layer in layers:
        traffic = _traffic_toward(layer, direction, traffic)
        values |= (layer.profile.toward(direction) if layer.profile else {}) | layer.toward(
            direction
        )
        own = getattr(getattr(layer, direction), "schedule", None)
        if layer.schedule is not None or own is not None:
            changes = [(step.at, step.toward(direction)) for step in layer.schedule or ()]
            changes += [(change.at, change.given()) for change in own or ()]
    start = DirectedLinkSettings.model_construct(schedule=[], traffic=traffic, **values)
    _check(start, f"the {direction}")
    if start.loss == 1 and start.burst != INDEPENDENT:
        raise BadKey(
            "burst", "at 100% loss a burst never ends. Write burst: none, or lower the loss."
        )
    phases: dict[float, Phase] = {}
    for at, change in sorted(changes, key=lambda pair: pair[0]):
        values |= change
        phases[at] = Phase.model_construct(at=at, **values)
    for at, phase in phases.items():
        _check(phase, f"the {direction} from {format_seconds(at)} on")
    start.schedule.extend(phases.values())
    return start


def _traffic_toward(
    layer: "Link | Cell", direction: Direction, below: list[Source] | None
) -> list[Source] | None:
    """An empty list takes away what a lower layer has."""
    for own in (getattr(layer, direction), layer):
        if own and own.traffic is not None:
            return own.traffic or None
    return below


def _check(phase: Phase, where: str) -> None:
    """Refuses values that are fine alone but cannot hold together."""
    if phase.burst.unit == "packets" and phase.loss < 1:
        # The gap between two bursts takes at least one packet.
        shortest = round(phase.loss / (1 - phase.loss), 9)
        if phase.burst.value < shortest:
            raise BadKey(
                "burst",
                f"no two-state channel loses {phase.loss * 100:g}% in bursts of {phase.burst} "
                f"({where}). Write at least {math.ceil(shortest * 100) / 100:g} packets, "
                "or lower the loss.",
            )
    if phase.jitter > phase.delay:
        raise BadKey(
            "jitter",
            f"{format_seconds(phase.jitter)} is more than the delay of "
            f"{format_seconds(phase.delay)} ({where}). Raise the delay or lower the jitter.",
        )
    if phase.reorder is True and not phase.jitter:
        raise BadKey("reorder", f"true needs a jitter ({where}). Add one, or write a share.")
    if phase.reorder and not phase.delay:
        raise BadKey("reorder", f"packets overtake by skipping the delay, and {where} has none.")


class Capacity(Settings):
    rate: LinkRate | None = None
    """The capacity of the cell in each direction."""
    background: Load | None = None
    """What other users take of it all the time, as a share or as a rate."""
    queue: Queue | None = None
    """What may wait for the cell, first come first served; 100ms by default."""
    traffic: Traffic | None = None
    """Sources of competing packets, each a rate or a mapping, which share the cell's queue."""


class Cell(Capacity):
    """Capacity that all clients share. A broadcast packet uses it once."""

    uplink: Capacity | None = None
    """Overrides for packets from the clients."""
    downlink: Capacity | None = None
    """Overrides for packets to the clients."""

    @model_validator(mode="after")
    def _check_capacity(self) -> Self:
        if not [direction for direction in DIRECTIONS if self.toward(direction)]:
            raise BadKey("rate", "a cell needs a rate, such as 100Mbit.")
        return self

    def traffic_toward(self, direction: Direction) -> list[Source] | None:
        return _traffic_toward(self, direction, None) if self.toward(direction) else None

    def toward(self, direction: Direction) -> Phase | None:
        """The rate and queue that are left for the clients, or None if there is no limit."""
        own = getattr(self, direction) or Capacity()
        rate, background = own.rate or self.rate, own.background or self.background
        if not rate:
            if own.background or own.queue or own.traffic:
                raise BadKey(f"{direction}.rate", "this direction needs a rate, such as 100Mbit.")
            return None
        taken = background.value * (rate if background.unit == "share" else 1) if background else 0
        if rate - taken < SLOWEST_RATE:
            raise BadKey("background", f"it leaves nothing of {format_rate(rate)}. Lower it.")
        queue = own.queue or self.queue or DEFAULT_QUEUE
        return Phase.model_construct(rate=rate - taken, queue=queue)
