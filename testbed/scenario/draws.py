"""The places in a scenario where each client draws a value of its own."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from testbed.core.seeds import derive_seed
from testbed.core.settings import BadKey, explain, locate
from testbed.link.traces.settings import Trace
from testbed.scenario.app import find_app, flatten
from testbed.scenario.distributions import (
    EXAMPLES,
    Distribution,
    is_distribution,
    parse_distribution,
)
from testbed.scenario.dotted import with_value
from testbed.scenario.groups import FLAT_KEYS, Overrides, refuse_shared

MAX_TRACES = 10_000
_OF_OTHER_LAYERS = ("groups", "sweep")
_SURELY_MEANT = 0.8
_NO_TRACES = ("readme", "license", "licence", "copying", "credits")

Keys = tuple[str, ...]


@dataclass(frozen=True)
class Draw:
    group: str | None
    """None for the scenario's own keys."""
    keys: Keys
    distribution: Distribution
    folder: Path | None = None
    """Where it draws a trace."""

    @property
    def place(self) -> Keys:
        return self.keys if self.group is None else ("groups", self.group, *self.keys)

    def value_for(self, seed: int, client: int) -> Any:
        """It depends on no other key, and not on the number of clients."""
        bits = derive_seed(seed, "draw", ".".join(self.keys), client) >> 11
        return self.distribution.quantile((bits + 0.5) / 2**52)


def take_draws(document: dict[str, Any]) -> tuple[dict[str, Any], list[Draw]]:
    """The document with a plain value in the place of each distribution, and the distributions."""
    groups = document.get("groups")
    layers = {None: document, **(groups if isinstance(groups, dict) else {})}
    draws = []
    for group, layer in layers.items():
        for key in layer if isinstance(layer, dict) else ():
            for keys, written in () if key in _OF_OTHER_LAYERS else _find(layer[key], (key,)):
                prefix = () if group is None else ("groups", group)
                try:
                    draw = _parse(group, keys, written, document)
                except ValueError as error:
                    below = [error.key] if isinstance(error, BadKey) else []
                    place = ".".join(map(str, (*prefix, *keys, *below)))
                    raise BadKey(place, str(error)) from None
                if draw:
                    document = with_value(document, (*prefix, *keys), draw.distribution.median)
                    draws.append(draw)
    return document, draws


def with_draws(document: dict[str, Any], draws: list[Draw]) -> dict[str, Any]:
    """Undoes `take_draws` in a scenario's written form."""
    for draw in draws:
        document = with_value(document, draw.place, draw.distribution.written)
    return document


def _find(value: Any, keys: Keys) -> Iterator[tuple[Keys, Any]]:
    of_traces = keys[0] == "link" and keys[-1] == "trace" and _folder_in(value)
    if is_distribution(value) or of_traces or (keys[0] not in FLAT_KEYS and _misspelt(value)):
        yield keys, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(value, list) or isinstance(key, str):
                yield from _find(item, (*keys, str(key)))


def _misspelt(value: Any) -> str | None:
    """The distribution that a mapping was surely meant to be."""
    if not (isinstance(value, dict) and len(value) == 1):
        return None
    ((name, parameters),) = value.items()
    alike = get_close_matches(str(name).lower(), EXAMPLES, 1, _SURELY_MEANT)
    return alike[0] if alike and name != alike[0] and isinstance(parameters, dict | list) else None


def _parse(group: str | None, keys: Keys, written: Any, document: dict[str, Any]) -> Draw | None:
    if keys[0] not in Overrides.model_fields:
        hint = f"Only these can differ: {', '.join(Overrides.model_fields)}."
        raise ValueError(f"it is the same for all clients, so write one value. {hint}")
    refuse_shared(".".join(keys))
    if meant := _misspelt(written):
        raise BadKey(next(iter(written)), f"unknown distribution. Did you mean '{meant}'?")
    if not is_distribution(written):
        return Draw(group, keys, _among_traces(written), _folder_in(written))
    if keys[0] in FLAT_KEYS and not keys[1:]:
        return None
    if keys[0] in ("codec", "noise") and keys[-1] == "name":
        raise ValueError("each has its own options, so draw it whole: codec: {choice: [...]}.")
    keys = _as_written_back(keys)
    fractional = False
    if keys[0] == "config":
        defaults = find_app(document.get("app")).defaults
        if flatten(written, f"{keys[1]}.").keys() <= defaults.keys():  # Nested keys of the app's.
            return None
        fractional = isinstance(defaults.get(keys[1]), float)
    return Draw(group, keys, parse_distribution(written, fractional))


def _as_written_back(keys: Keys) -> Keys:
    """The same place in `Scenario.written`, which spells some shorthands out."""
    first, *rest = keys
    if first in FLAT_KEYS:
        return first, ".".join(rest)
    if first == "availability" and rest and rest[0].isdecimal():
        return first, "windows", *rest
    if "traffic" in keys[:-1] and not keys[(below := keys.index("traffic") + 1)].isdecimal():
        return *keys[:below], "0", *keys[below:]
    return keys


def _folder_in(trace: Any) -> Path | None:
    file = trace.get("file") if isinstance(trace, dict) else trace
    if not isinstance(file, str | Path) or not file or "\0" in str(file):
        return None
    return locate(file) if locate(file).is_dir() else None


def traces_in(folder: Path) -> list[Path]:
    names = (file for file in folder.iterdir() if not file.name.startswith("."))
    return sorted(file for file in names if file.is_file() and file.stem.lower() not in _NO_TRACES)


def _among_traces(written: Any) -> Distribution:
    """A file of the folder and, unless the scenario gives one, an offset into it."""
    folder = _folder_in(written)
    assert folder
    options = (written if isinstance(written, dict) else {}) | {"file": str(folder)}
    if not 0 < len(files := traces_in(folder)) <= MAX_TRACES:
        raise ValueError(f"{folder} holds {len(files):,} files. Put 1 to {MAX_TRACES:,} in it.")
    try:
        traces = [Trace.model_validate(options | {"file": file}) for file in files]
    except ValidationError as error:
        raise ValueError(explain(error)[0]) from None

    def quantile(p: float) -> Trace:
        part, index = math.modf(p * len(traces))
        trace = traces[int(index)]
        if "offset" in options:
            return trace
        offset = round(part * float(trace.recording.seconds[-1]), 3)
        return trace.model_copy(update={"offset": offset})

    return Distribution(options, quantile, traces[0])
