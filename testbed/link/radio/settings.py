"""A scenario's `radio` as it is written, and one client's radio as it results."""

import cmath
import math
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    StrictBool,
    StrictInt,
    model_validator,
)

from testbed.core.seeds import derive_seed
from testbed.core.settings import AnyCase, BadKey, Settings
from testbed.core.units import Fraction
from testbed.link.radio.track import Track
from testbed.link.radio.units import (
    Coordinate,
    Dbm,
    DbmPerHertz,
    Decibels,
    Hertz,
    KilometresAnHour,
    Metres,
    format_hertz,
    parse_decibels,
)

PLACES = ("distance", "position", "start", "track")
CLIENT_KEYS = ("power", "speed", "los", "height", "penetration_loss", *PLACES)
MAX_RESOURCE_BLOCKS = 275
_MILLIMETRE_WAVES = 24e9

# Along the ground, in metres: TR 38.901 Table 7.4.1-1. The papers' model states no range.
RANGES = {"uma": (10, 5e3), "umi": (10, 5e3), "rma": (10, 1e4), "inh": (0, 150)}
RANGES["textbook"] = (1, 1e5)
_LIMITS = {
    "power": (-60, 60, "dBm"),
    "gnb_power": (-60, 90, "dBm"),
    "interference": (-250, 60, "dBm"),
    "p0": (-202, 24, "dBm"),
    "noise_density": (-250, 0, "dBm/Hz"),
    "noise_figure": (0, 100, "dB"),
    "antenna_gain": (-100, 100, "dB"),
    "penetration_loss": (0, 200, "dB"),
    "path_loss": (0, 300, "dB"),
    "k_factor": (-40, 60, "dB"),
    "speed": (0, 1000, "km/h"),
    "height": (1, 13, "m"),  # Above 13 m, UMa's breakpoint is random.
    "gnb_height": (2, 150, "m"),
}
_BOTH = {"frequency": 3.5e9, "bandwidth": 20e6, "power": 23.0, "noise_density": -174.0}
_NR = {
    "shadowing": True,
    "fading": "rayleigh",
    "scheduler": "proportional-fair",
    "speed": 3.0,
    "noise_figure": 7.0,
    "antenna_gain": 8.0,
    "height": 1.5,
    "rlc": "am",
    "mcs_table": 2,
    "bler_target": 0.1,
    "harq_retransmissions": 3,
    "p0": -90.0,
    "alpha": 1.0,
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "uma": _NR | {"radius": 500.0, "gnb_height": 25.0, "gnb_power": 49.0},
    "umi": _NR | {"radius": 200.0, "gnb_height": 10.0, "gnb_power": 44.0},
    "rma": _NR | {"radius": 1500.0, "gnb_height": 35.0, "gnb_power": 49.0},
    "inh": _NR | {"radius": 30.0, "gnb_height": 3.0, "gnb_power": 24.0, "antenna_gain": 5.0},
    "textbook": {
        "radius": 500.0,
        "gnb_power": 46.0,
        "shadowing": False,
        "fading": "none",
        "scheduler": "fdma",
        "path_loss": 128.1,
        "path_loss_exponent": 3.76,
    },
}
_ONLY_TEXTBOOK = ("path_loss", "path_loss_exponent")
_ONLY_NR = (
    *("los", "height", "gnb_height", "subcarrier_spacing", "rlc", "mcs_table", "tdd"),
    *("bler_target", "harq_retransmissions", "p0", "alpha"),
)
# By subcarrier spacing in kHz, then bandwidth in MHz, as in TS 38.101.
_RESOURCE_BLOCKS = {
    15: {5: 25, 10: 52, 15: 79, 20: 106, 25: 133, 30: 160, 40: 216, 50: 270},
    30: {5: 11, 10: 24, 15: 38, 20: 51, 25: 65, 30: 78, 40: 106, 50: 133, 60: 162, 80: 217}
    | {90: 245, 100: 273},
    120: {50: 32, 100: 66, 200: 132, 400: 264},
}


def _parse_shadowing(value: object) -> bool | float:
    if isinstance(value, bool):
        return value
    if not re.search(r"\d", str(value)) or not 0 <= (spread := parse_decibels(value)) <= 30:
        raise ValueError(f"write true, false or a spread of up to 30dB, not {value!r:.60}.")
    return spread


def _parse_tdd(value: object) -> str:
    text = str(value).strip().upper()
    if ratio := re.fullmatch(r"([1-9]\d?) *: *([1-9]\d?)", text):
        return "D" * int(ratio[1]) + "S" + "U" * int(ratio[2])
    if not re.fullmatch(r"D{1,99}S?U{1,99}", text):
        raise ValueError(f"{value!r:.60} is no TDD pattern. Write it like DDDSU, or '7:2'.")
    return text


def _as_point(value: object) -> object:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError(f"{value!r:.60} is no point. Write x and y in metres, like [100, -50].")
    return value


Shadowing = Annotated[
    bool | float,
    PlainValidator(_parse_shadowing, json_schema_input_type=bool | str),
    PlainSerializer(lambda value: value if isinstance(value, bool) else f"{value}dB"),
]
Point = Annotated[tuple[Coordinate, Coordinate], BeforeValidator(_as_point)]


class Radio(Settings):
    """A cell's radio channel and scheduler. A key that is left out is inherited."""

    model: Annotated[Literal["uma", "umi", "rma", "inh", "textbook"], AnyCase] | None = None
    """A scenario of TR 38.901 with the NR link layer (`uma` by default), or the papers' model."""
    frequency: Hertz | None = None
    """The carrier; 3.5GHz by default."""
    bandwidth: Hertz | None = None
    """For each direction, or for both with `tdd`; 20MHz by default."""
    power: Dbm | None = None
    """The most that a client sends with; 23dBm by default."""
    radius: Metres | None = None
    """Clients fall evenly in this disc, unless they have a distance, position or track."""
    speed: KilometresAnHour | None = None
    """How fast a client moves; 3km/h by default, and 0 in `textbook` without fading."""
    distance: Metres | None = None
    """From the base station, along the ground. A client that moves keeps it."""
    position: Point | None = None
    """Where a client stays, as [x, y] in metres. Its speed then only drives the fading."""
    start: Point | None = None
    """Where in the disc a client sets out in a random direction; by default, anywhere."""
    track: Track | None = None
    """A client's positions over time, from a CSV file or SUMO's FCD output."""
    los: StrictBool | None = None
    """Fixes whether a client has line of sight; by default that is random, by its distance."""
    height: Metres | None = None
    """Of a client's antenna; 1.5m by default."""
    penetration_loss: Decibels | None = None
    """Added to a client's path loss, as for a wall or a car."""
    shadowing: Shadowing | None = None
    """`true` for the model's spread, `false`, or a spread such as 8dB."""
    fading: Annotated[Literal["rayleigh", "rice", "none"], AnyCase] | None = None
    """`rice` adds a steady path for the clients with line of sight."""
    k_factor: Decibels | None = None
    """The steady path's power over the scattered power, for `rice`."""
    interference: Dbm | None = None
    """A constant power over the whole band, at every receiver."""
    scheduler: Annotated[Literal["proportional-fair", "round-robin", "fdma"], AnyCase] | None = None
    """How the clients share the band; `fdma` splits it among those that an exchange asks."""
    gnb_power: Dbm | None = None
    """What the base station spreads over the band."""
    gnb_height: Metres | None = None
    """Of the base station's antenna."""
    gnb_position: Point | None = None
    """Where the base station stands among the positions and tracks; [0, 0] by default."""
    antenna_gain: Decibels | None = None
    """Of both ends together."""
    noise_density: DbmPerHertz | None = None
    """Thermal noise; -174dBm/Hz by default."""
    noise_figure: Decibels | None = None
    """Of every receiver."""
    overhead: Fraction | None = None
    """A share of the rate that carries no data, beyond what the model takes."""
    path_loss: Decibels | None = None
    """The `textbook` loss at 1 km; 128.1dB by default."""
    path_loss_exponent: Annotated[float, Field(ge=0, le=10)] | None = None
    """The `textbook` loss grows with the distance to this power; 3.76 by default."""
    subcarrier_spacing: Hertz | None = None
    """15, 30, 60 or 120kHz; by default 30kHz, and 120kHz from 24GHz on."""
    tdd: Annotated[str, BeforeValidator(_parse_tdd)] | None = None
    """The slots of a period, such as DDDSU; '7:2' stands for DDDDDDDSUU."""
    rlc: Annotated[Literal["am", "um"], AnyCase] | None = None
    """`am`, the default, repeats what HARQ gives up on, and `um` loses it."""
    mcs_table: Literal[1, 2] | None = None
    """Of TS 38.214: 1 goes up to 64QAM, and 2, the default, to 256QAM."""
    bler_target: Fraction | None = None
    """The share of first transmissions that link adaptation lets fail; 10% by default."""
    harq_retransmissions: Annotated[StrictInt, Field(ge=0, le=15)] | None = None
    """How often a block is sent again; 3 by default."""
    p0: Dbm | None = None
    """Uplink power control's aim for each resource block; -90dBm by default."""
    alpha: Annotated[float, Field(ge=0, le=1)] | None = None
    """The part of the loss in dB that power control makes up for; 1 by default."""

    @model_validator(mode="before")
    @classmethod
    def _from_model_name(cls, value: Any) -> Any:
        return {"model": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_alone(self) -> Self:
        given = self.given()
        for key, (low, high, unit) in _LIMITS.items():
            if not low <= given.get(key, low) <= high:
                cause = f"{given[key]:g}{unit} is out of range."
                raise BadKey(key, f"{cause} Write {low}{unit} to {high}{unit}.")
        if len(places := [key for key in PLACES if key in given]) > 1:
            raise BadKey(places[1], f"{places[0]} already places the client. Keep one of the two.")
        if self.overhead == 1:
            raise BadKey("overhead", "100% leaves nothing for data. Lower it.")
        if self.bler_target is not None and not 1e-5 <= self.bler_target <= 0.5:
            raise BadKey("bler_target", "write a share from 0.001% to 50%.")
        if self.subcarrier_spacing not in (None, 15e3, 30e3, 60e3, 120e3):
            raise BadKey("subcarrier_spacing", "write 15kHz, 30kHz, 60kHz or 120kHz.")
        return self

    def given(self) -> dict[str, Any]:
        return {key: value for key, value in self.__dict__.items() if value is not None}

    def with_defaults(self) -> Self:
        model = self.model or "uma"
        values = {"model": model, **_BOTH, **_DEFAULTS[model], **self.given()}
        values.setdefault("speed", 0.0 if values["fading"] == "none" else _NR["speed"])
        return self.model_copy(update=values)

    def without_effect(self) -> list[str]:
        """The keys of a resolved radio that its model does not use."""
        keys = list(_ONLY_TEXTBOOK if self.is_nr else _ONLY_NR)
        if self.fading != "rice":
            keys.append("k_factor")
        if not self.is_nr and self.fading == "none" and self.frequency != _BOTH["frequency"]:
            keys.append("frequency")
        return [key for key in keys if getattr(self, key) is not None]

    @property
    def is_nr(self) -> bool:
        return self.model != "textbook"

    @property
    def spacing(self) -> float:
        usual = 120e3 if (self.frequency or 0) >= _MILLIMETRE_WAVES else 30e3
        return self.subcarrier_spacing or usual

    @property
    def resource_blocks(self) -> int:
        """A band that the standard does not list keeps a tenth as its guard."""
        assert self.bandwidth is not None
        listed: dict[Any, int] = _RESOURCE_BLOCKS.get(round(self.spacing / 1e3), {})
        return listed.get(self.bandwidth / 1e6, int(0.9 * self.bandwidth / (12 * self.spacing)))


CELL_KEYS = tuple(key for key in Radio.model_fields if key not in CLIENT_KEYS)


def resolve_radio(layers: Sequence[Radio]) -> Radio | None:
    """A client's radio from the scenario's, its group's and its own, with every default."""
    if not layers:
        return None
    values: dict[str, Any] = {}
    for layer in layers:
        given = layer.given()
        if any(key in given for key in PLACES):
            values = {key: value for key, value in values.items() if key not in PLACES}
        values |= given
    radio = layers[0].model_copy(update=dict.fromkeys(PLACES) | values).with_defaults()
    _check_band(radio)
    _check_range(radio)
    return radio


def placed(radio: Radio | None, seed: int, client: int) -> Radio | None:
    """With a random start in the disc, if nothing says where the client is."""
    if radio is None or any(getattr(radio, key) is not None for key in PLACES):
        return radio
    area, turn = (derive_seed(seed, "place", client, part) / 2**63 for part in range(2))
    offset = cmath.rect(((radio.radius or 0) - 0.01) * math.sqrt(area), 2 * math.pi * turn)
    point = complex(*radio.gnb_position or (0, 0)) + offset
    return radio.model_copy(update={"start": (round(point.real, 2), round(point.imag, 2))})


def _check_band(radio: Radio) -> None:
    assert radio.frequency is not None and radio.bandwidth is not None
    highest = 30e9 if radio.model == "rma" else 100e9
    lowest, band = 0.5e9 if radio.is_nr else 1e6, format_hertz(radio.bandwidth)
    if not lowest <= radio.frequency <= highest:
        cause = f"{radio.model} does not hold at {format_hertz(radio.frequency)}."
        fix = f"Write {format_hertz(lowest)} to {format_hertz(highest)}."
        raise BadKey("frequency", f"{cause} {fix}")
    if not 1e3 <= radio.bandwidth <= 1e10:
        raise BadKey("bandwidth", f"{band} is out of range. Write 1kHz to 10GHz.")
    if radio.is_nr and not 1 <= radio.resource_blocks <= MAX_RESOURCE_BLOCKS:
        raise BadKey(
            "bandwidth",
            f"{band} makes {radio.resource_blocks} resource blocks, and NR has 1 to "
            f"{MAX_RESOURCE_BLOCKS}. Change it or subcarrier_spacing, or write model: textbook.",
        )


def _check_range(radio: Radio) -> None:
    """A track may leave the range, which is an outage. A point near the mast counts as at the
    range's start, as for a client that passes there, so that positions can be drawn around it.
    """
    nearest, farthest = RANGES[str(radio.model)]
    lengths = {"radius": radio.radius, "distance": radio.distance}
    if radio.position:
        lengths["position"] = max(math.dist(radio.position, radio.gnb_position or (0, 0)), nearest)
    if radio.start and math.dist(radio.start, radio.gnb_position or (0, 0)) > (radio.radius or 0):
        raise BadKey("start", "it lies outside the disc. Raise radius, or write it as position.")
    for key, metres in lengths.items():
        least = max(nearest, 1) if key == "radius" else nearest
        if metres is not None and not least <= metres <= farthest:
            raise BadKey(
                key,
                f"{metres:g}m from the base station is outside the range of {radio.model}. "
                f"Stay within {least:g}m to {farthest:g}m, or choose another model.",
            )
