"""The kinds of noise that a scenario can name, and their options."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema

from testbed.core.errors import suggest
from testbed.core.plugins import Plugin, Registry
from testbed.core.settings import AnyCase, Settings
from testbed.core.units import split_quantity

_EXPONENTS = {"equal": 0.0, "quadratic": 2.0}
MAX_EXPONENT = 10
MAX_DECIBELS = 200


def _parse_decibels(value: object) -> float:
    number, unit = split_quantity(value, "20dB", signed=True)
    if unit.lower() != "db":
        cause = f"'{unit}' is not its unit" if unit else f"a bare {value} could be a plain ratio"
        raise ValueError(f"an SNR needs the unit dB: {cause}. Write {number}dB.")
    if abs(number) > MAX_DECIBELS:
        raise ValueError(f"{value} is out of range. Stay within ±{MAX_DECIBELS}dB.")
    return float(number)


def _parse_schedule(value: object) -> str | float:
    word = str(value).strip().lower()
    if word in _EXPONENTS:
        return word
    if word[:1].isalpha():
        raise ValueError(f"'{value}' is no schedule and no exponent. {suggest(word, _EXPONENTS)}")
    exponent, unit = split_quantity(value, "equal, quadratic or 1.5", signed=True)
    if unit or abs(exponent) > MAX_EXPONENT:
        raise ValueError(f"write the exponent as a plain number within ±{MAX_EXPONENT}.")
    return float(exponent)


Decibels = Annotated[
    float,
    BeforeValidator(_parse_decibels),
    PlainSerializer(lambda decibels: f"{decibels:.15g}dB"),
    WithJsonSchema({"type": "string", "examples": ["20dB"]}),
]


class AwgnOptions(Settings):
    snr: Decibels = 20.0
    """The reference power over the noise power, as a mean over the run's rounds."""
    power: Annotated[str | float, BeforeValidator(_parse_schedule)] = "equal"
    """How one budget is spread over the rounds: `equal`, `quadratic`, or an exponent of t."""
    reference: Annotated[float, Field(gt=0)] | None = None
    """The signal power that `snr` refers to; by default the first model's mean square."""
    differential: bool = False
    """Send the uplink as a difference, with noise that keeps `snr` to that difference."""
    fading: Annotated[Literal["none", "rayleigh"], AnyCase] = "none"
    """With `rayleigh`, each client has a new gain each round, which the sender inverts."""
    cutoff: Annotated[float, Field(gt=0, le=10)] = 0.1
    """The power gain, of mean 1, below which a fade is not inverted and the message is lost."""
    over_the_air: bool = False
    """The clients send updates at once, and the server hears one noisy mean; virtual clock."""
    symbol_rate: Annotated[float, Field(gt=0)] | None = None
    """The values that go over the air in a second; by default the radio's bandwidth, or 1e6."""

    @property
    def exponent(self) -> float:
        """Transmit power grows as the round to this power."""
        if self.differential:
            return 0.0
        return _EXPONENTS[self.power] if isinstance(self.power, str) else self.power


class Noise(Plugin):
    """Only names a kind of noise and its options. `testbed.message.noise` does the work."""


class NoNoise(Noise):
    """Arrays arrive as they were decoded."""


class Awgn(Noise):
    """Additive white Gaussian noise."""

    Options = AwgnOptions


NOISES = Registry("noise", Noise, {"none": f"{__name__}:NoNoise", "awgn": f"{__name__}:Awgn"})
