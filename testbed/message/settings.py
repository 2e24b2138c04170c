"""The scenario's `codec` and `noise`, and what the message layer makes of a whole scenario."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, ValidationError, model_validator

from testbed.codec.base import Codec
from testbed.codec.registry import CODECS
from testbed.core.errors import suggest
from testbed.core.nodes import DIRECTIONS, Direction
from testbed.core.plugins import Choice, Registry
from testbed.core.settings import AnyCase, BadKey, Settings, explain
from testbed.core.units import Seconds
from testbed.message.noise_settings import NOISES, AwgnOptions

Missing = Annotated[Literal["drop", "keep", "rescale"], AnyCase]
Weighting = Annotated[Literal["none", "arrival"], AnyCase]
Timing = Literal[False, "before", "after"]
_TIMINGS: dict[bool | str, Timing] = {
    False: False,
    True: "before",
    "before": "before",
    "after": "after",
}
_SAMPLING_KEYS = ("fraction-train", "fraction-fit")
_SURELY_MEANT = 0.9  # So like one of our keys that it is a slip, and no option of a plugin.


class _ForEachDirection(Settings):
    """A plugin's name beside its options, with overrides for either direction."""

    model_config = ConfigDict(extra="allow")
    registry: ClassVar[Registry[Any]]

    name: str = "none"
    """Which one. Its own options stand beside its name."""
    uplink: str | dict[str, Any] | None = None
    """Another name, or other options, for what clients send."""
    downlink: str | dict[str, Any] | None = None
    """Another name, or other options, for what the server sends."""
    exact: list[str] | None = None
    """Names of records that it leaves as they are."""

    @property
    def choice(self) -> Choice[Any]:
        return self.registry.choose({"name": self.name, **(self.model_extra or {})})

    def one_way(self, direction: Direction) -> Self:
        """With the override applied. One that names another plugin inherits none of the options."""
        override = getattr(self, direction) or {}
        common = {key: value for key, value in self.written().items() if key not in DIRECTIONS}
        if str(override.get("name", self.name)).strip().lower() != self.name.lower():
            common = {key: common[key] for key in common if key in type(self).model_fields}
        return self.model_validate(common | override)

    def exact_records(self, direction: Direction) -> frozenset[str]:
        return frozenset(self.one_way(direction).exact or ())

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, value: Any) -> Any:
        """Hands the keys that are not fields to the plugin, and fills in its defaults."""
        if isinstance(value, cls):
            return value
        options = _as_mapping("none" if value is None else value)
        fields = {key: options.pop(key) for key in cls.model_fields if key in options}
        for key in options:
            if get_close_matches(str(key), cls.model_fields, cutoff=_SURELY_MEANT):
                raise BadKey(key, f"unknown key. {suggest(key, cls.model_fields)}")
            if "name" not in fields:
                raise BadKey("name", f"name the {cls.registry.kind} that takes '{key}'.")
        for direction in DIRECTIONS:
            if fields.get(direction) is not None:
                fields[direction] = _as_mapping(fields[direction])
        return (
            fields | cls.registry.choose({"name": fields.get("name", "none")} | options).written()
        )

    @model_validator(mode="after")
    def _check_overrides(self) -> Self:
        for direction in DIRECTIONS:
            if override := getattr(self, direction):
                if nested := override.keys() & DIRECTIONS:
                    raise BadKey(f"{direction}.{min(nested)}", "an override cannot hold another.")
                try:
                    written = self.one_way(direction).written()
                except ValidationError as error:
                    raise _blamed_on(direction, error) from error
                # In its written form, so that paths hold from any folder.
                override.update({key: written[key] for key in override if key in written})
        return self


def _as_mapping(value: object) -> dict[str, Any]:
    return dict(value) if isinstance(value, Mapping) else {"name": value}


def _blamed_on(parent: str, error: ValidationError) -> BadKey:
    problem, line = error.errors()[0], explain(error)[0]
    if problem["loc"] or isinstance(problem.get("ctx", {}).get("error"), BadKey):
        return BadKey(*f"{parent}.{line}".split(": ", 1))
    return BadKey(parent, line)


def _check_timing(value: bool | str) -> bool | str:
    timing = value.strip().lower() if isinstance(value, str) else value
    if timing not in _TIMINGS:
        raise ValueError(f"'{value}' is not understood. Write true, false, before or after.")
    return timing


@dataclass(frozen=True)
class Coding:
    """How one direction codes its arrays."""

    codec: Choice[Codec]
    differences: bool
    error_accumulation: Timing
    exact: frozenset[str]
    """Records that travel without loss."""
    deadline: float | None = None


class CodecSettings(_ForEachDirection):
    """The compressor of the arrays in messages."""

    registry = CODECS

    differences: bool = True
    """Code each record against its best reference; not on the downlink of `udp`."""
    error_accumulation: Annotated[bool | str, AfterValidator(_check_timing)] = True
    """Error feedback, `before` or `after` a client next trains; `true`: if the codec wants it."""
    deadline: Annotated[Seconds, Field(gt=0)] | None = None
    """Each upload gets the bytes that its link has lately carried in this time; for `nnc`."""

    def towards(self, direction: Direction) -> Coding:
        one_way = self.one_way(direction)
        choice = one_way.choice
        lossy = not choice.plugin.lossless
        timing = _TIMINGS[one_way.error_accumulation]
        if one_way.error_accumulation is True and not choice.plugin.error_feedback:
            timing = False
        # Only a residual keeps the error of the downlink's codec out of the server's model.
        rebases = direction == "uplink" and not self.one_way("downlink").choice.plugin.lossless
        differences = one_way.differences and (lossy or rebases)
        exact = self.exact_records(direction)
        return Coding(choice, differences, lossy and timing, exact, one_way.deadline)

    def recoded(self, options: Mapping[str, Any]) -> Self:
        """The uplink's settings with these options. Raises BadKey."""
        uplink = self.one_way("uplink")
        for key in sorted(options.keys() & type(self).model_fields.keys()):
            if key != "deadline" or not uplink.deadline:
                raise BadKey(f"codec.{key}", "it must be written in the scenario.")
        try:
            changed = self.model_validate(uplink.written() | dict(options))
        except ValidationError as error:
            raise _blamed_on("codec", error) from None
        _check_deadline(changed)
        return changed


class NoiseSettings(_ForEachDirection):
    """Noise that is added to the arrays that arrive."""

    registry = NOISES

    def towards(self, direction: Direction) -> AwgnOptions | None:
        options = self.one_way(direction).choice.options
        if not isinstance(options, AwgnOptions):
            return None
        if direction == "downlink" and "differential" not in _as_mapping(self.downlink):
            return options.model_copy(update={"differential": False})
        return options


class Variant(Settings):
    """Clients whose codec or noise is not the scenario's."""

    clients: list[int]
    codec: CodecSettings
    noise: NoiseSettings


class MessageSettings(Settings):
    """All that the two endpoints must agree on."""

    codec: CodecSettings = CodecSettings()
    noise: NoiseSettings = NoiseSettings()
    missing: Missing | None = None
    """What stands in for values that did not arrive. None: the transport is reliable."""
    rounds: int | None = None
    weighting: Weighting = "none"
    variants: list[Variant] | None = None

    @classmethod
    def of(
        cls,
        codec: CodecSettings,
        noise: NoiseSettings,
        transport: Choice[Any] | None,
        rounds: int | None,
        run_config: Mapping[str, object] | None = None,
        weighting: Weighting = "none",
    ) -> "MessageSettings":
        """Raises BadKey for parts of a scenario that cannot work together."""
        missing: Missing | None = None
        if transport and not transport.plugin.reliable:
            missing = getattr(transport.options, "missing", "keep")
            _check_holes(codec, transport.name, missing)
        _check_deadline(codec)
        _check_noise(noise, rounds, run_config or {})
        return cls(codec=codec, noise=noise, missing=missing, rounds=rounds, weighting=weighting)

    def of_client(self, client: int) -> "MessageSettings":
        """Without variants. Clients that agree get the same object."""
        return self._by_client.get(client, self._common)

    def each(self) -> list["MessageSettings"]:
        """All that `of_client` can return."""
        return list({id(one): one for one in (self._common, *self._by_client.values())}.values())

    @cached_property
    def _common(self) -> "MessageSettings":
        return self._with(self.codec, self.noise)

    @cached_property
    def _by_client(self) -> dict[int, "MessageSettings"]:
        by_client: dict[int, MessageSettings] = {}
        for variant in self.variants or ():
            by_client |= dict.fromkeys(variant.clients, self._with(variant.codec, variant.noise))
        return by_client

    def _with(self, codec: CodecSettings, noise: NoiseSettings) -> "MessageSettings":
        fields = {key: getattr(self, key) for key in MessageSettings.model_fields}
        own: dict[str, Any] = {"codec": codec, "noise": noise, "variants": None}
        return MessageSettings.model_construct(**fields | own)

    def coding(self, direction: Direction) -> Coding:
        coding, noise = self.codec.towards(direction), self.noise.towards(direction)
        if direction == "downlink":  # An erasure would leave the ends with unequal references.
            return Coding(
                coding.codec, coding.differences and not self.missing, False, coding.exact
            )
        differences = coding.differences or bool(noise and noise.differential)
        timing = not self.missing and coding.error_accumulation
        return Coding(coding.codec, differences, timing, coding.exact, coding.deadline)

    def plugins(self) -> list[Choice[Any]]:
        """The codecs and noises that are in use."""
        choices = (
            part.one_way(direction).choice
            for each in (self, *(self.variants or ()))
            for part in (each.codec, each.noise)
            for direction in DIRECTIONS
        )
        return [choice for choice in choices if choice.name != "none"]


def _check_holes(codec: CodecSettings, transport: str, missing: Missing | None) -> None:
    for direction in DIRECTIONS:
        choice = codec.towards(direction).codec
        if not choice.plugin.survives_holes():
            raise BadKey(
                "codec",
                f"{choice.name} cannot decode a message with holes, which transport {transport} "
                "leaves. Use codec none, fp16 or eden, or a reliable transport such as fountain.",
            )
        if choice.plugin.conceals_holes and missing == "rescale":
            raise BadKey(
                "transport.missing",
                f"{choice.name} makes up for lost packets by itself, and rescale would do so a "
                "second time. Use missing: keep.",
            )


def _check_deadline(codec: CodecSettings) -> None:
    if "deadline" in _as_mapping(codec.downlink):
        raise BadKey("codec.downlink.deadline", "only uploads take one. Write it under uplink.")
    uplink = codec.one_way("uplink")
    if not uplink.deadline:
        return
    choice = uplink.choice
    if not choice.plugin.meets_ratio:
        raise BadKey("codec.deadline", f"{choice.name} cannot meet a byte budget. Use codec nnc.")
    try:
        choice.plugin.Options.model_validate(choice.options.written() | {"ratio": 1})
    except ValidationError as error:
        cause = explain(error)[0].partition(": ")[2]
        raise BadKey("codec.deadline", f"it sets each upload's ratio, and {cause}") from None


def _check_noise(noise: NoiseSettings, rounds: int | None, config: Mapping[str, object]) -> None:
    for direction in DIRECTIONS:
        options = noise.towards(direction)
        if options and options.exponent and not rounds:
            raise BadKey(
                "noise.power",
                "a schedule spreads its budget over all rounds, and this app's number of rounds "
                "is unknown. Give the app a num-server-rounds setting, or use power: equal.",
            )
    downlink = noise.towards("downlink")
    if not (downlink and downlink.differential):
        return
    for key, share in config.items():
        sampling = key.replace("_", "-").endswith(_SAMPLING_KEYS)
        if sampling and isinstance(share, int | float) and share < 1:
            raise BadKey(
                "noise.downlink.differential",
                f"with {key} at {share}, a client that sits out a round lacks the model that the "
                f"next difference applies to. Remove this key, or set config.{key} to 1.",
            )
