"""The `energy` key: the power that a client draws. The manual has the profiles' sources."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, PlainSerializer, model_validator

from testbed.core.errors import suggest
from testbed.core.settings import BadKey, Settings
from testbed.core.units import Seconds, split_quantity, written_as
from testbed.scenario.faults import as_list

_PREFIXES = {"k": 3, "": 0, "m": -3, "u": -6, "µ": -6, "μ": -6, "n": -9}


def _quantity(unit: str, prefix: str, example: str) -> tuple[Any, ...]:
    """In the SI unit, and written back with `prefix`."""
    powers = {f"{name}{unit}".lower(): power for name, power in _PREFIXES.items()}

    def parse(value: object) -> float:
        number, given = split_quantity(value, example)
        if not given and number:
            raise ValueError(f"{value} has no unit. Write it like {example}.")
        if given and (given.lower() not in powers or given.startswith("M")):
            raise ValueError(f"'{given}' is not a unit for this. Write it like {example}.")
        return float(number.scaleb(powers.get(given.lower(), 0)))

    def write(value: float) -> str:
        return f"{Decimal(repr(value)).scaleb(-_PREFIXES[prefix]).normalize():f}{prefix}{unit}"

    return BeforeValidator(parse), PlainSerializer(write), written_as(example)


Watts = Annotated[float, *_quantity("W", "", "2W")]
Joules = Annotated[float, *_quantity("J", "", "300mJ")]
JoulesABit = Annotated[float, *_quantity("J/bit", "n", "50nJ/bit")]


def _modem(send: str, receive: str, up: float = 0, down: float = 0, **more: str) -> dict[str, Any]:
    """A measured radio, whose figures hold what it radiates. 1 nJ/bit is 1 mW for each Mbit/s."""
    per_bit = {"send_per_bit": f"{up}nJ/bit", "receive_per_bit": f"{down}nJ/bit"}
    idle = {"tail": 0, "tail_time": 0, "promotion": 0}
    return {"send": send, "receive": receive, "radiated": False} | per_bit | idle | more


PROFILES = {
    # The model of Huang et al. (MobiSys 2012), with the figures in AT&T Video Optimizer's lte.conf.
    "lte": _modem("1.2W", "1.2W", 438.39, 51.97, tail="1.06W", tail_time="10s", promotion="315mJ"),
    # Least-squares lines through the measurements of Narayanan et al. (SIGCOMM 2021).
    "5g": _modem("3199mW", "3059mW", 32.2, 11.5),
    "5g-mmwave": _modem("5664mW", "5237mW", 8.88, 1.73),
    # The defaults of ns-3's WifiRadioEnergyModel, 380 mA and 313 mA, at 3 V.
    "wifi": _modem("1140mW", "939mW"),
    # NVIDIA's power budgets for the module's two modes.
    "jetson-nano": {"compute": "10W"},
    "jetson-nano-5w": {"compute": "5W"},
}


def _known(name: str) -> str:
    if name.strip().lower() not in PROFILES:
        raise ValueError(f"unknown profile '{name}'. {suggest(name, PROFILES)}")
    return name.strip().lower()


_Names = Annotated[
    list[Annotated[str, AfterValidator(_known)]],
    BeforeValidator(as_list, json_schema_input_type=str | list[str]),
]


class Energy(Settings):
    """What a client's work and radio cost. A bare name, or a list of them, stands for `profile`."""

    profile: _Names | None = None
    """Named figures to start from, such as `lte`, or `[lte, jetson-nano]` for both parts."""
    compute: Watts | None = None
    """The power while the ClientApp runs."""
    send: Watts | None = None
    """The power while a reply is under way."""
    receive: Watts | None = None
    """The power while a request is under way."""
    send_per_bit: JoulesABit | None = None
    """The energy of each bit that it sends, on top of `send`."""
    receive_per_bit: JoulesABit | None = None
    """The energy of each bit that is sent to it, on top of `receive`."""
    tail: Watts | None = None
    """The power after a transfer, until the next one or until the radio sleeps."""
    tail_time: Seconds | None = None
    """How long after a transfer the radio falls asleep."""
    promotion: Joules | None = None
    """The energy to wake the radio from sleep."""
    radiated: bool | None = None
    """Whether to add a `radio`'s transmit power times its air time; true by default."""

    @model_validator(mode="before")
    @classmethod
    def _from_profile_name(cls, value: Any) -> Any:
        return {"profile": value} if isinstance(value, str | list) else value

    @property
    def counts_radio(self) -> bool:
        return any(value is not None for key, value in self if key not in _NOT_OF_THE_MODEM)


_NOT_OF_THE_MODEM = ("profile", "compute", "radiated")


def merge_energy(layers: Sequence[Energy]) -> Energy | None:
    """With each profile's figures in the place of its name."""
    figures: dict[str, Any] = {}
    for layer in layers:
        for name in layer.profile or ():
            figures |= PROFILES[name]
        figures |= layer.written()
    figures.pop("profile", None)
    energy = Energy.model_validate(figures)
    if energy.tail and energy.tail_time is None:
        raise BadKey("tail", "it needs a length. Add tail_time, like 10s.")
    return energy if figures else None
