"""Lays a scenario's groups, draws and population over its own keys, once for each client."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from testbed.core.settings import BadKey, Settings, explain, paths_found_by
from testbed.scenario.app import flatten
from testbed.scenario.device import SECTIONS, Device
from testbed.scenario.dotted import with_value
from testbed.scenario.draws import Draw, Keys
from testbed.scenario.groups import Group, Overrides
from testbed.scenario.population import Population


class Layers:
    """Its methods raise BadKey. Work is done once for all clients that agree on a key."""

    def __init__(
        self,
        scenario: Settings,
        groups: Mapping[str, Group],
        draws: Sequence[Draw],
        population: Population | None,
        seed: int,
    ) -> None:
        self._layers: dict[str | None, Settings] = {None: scenario}
        self._layers.update(groups.items())
        self._population, self._seed = population, seed
        self._draws: dict[tuple[str | None, str], list[Draw]] = defaultdict(list)
        for draw in draws:
            self._draws[draw.group, draw.keys[0]].append(draw)
        self._written = {(g, key): Settings.written(self._layers[g])[key] for g, key in self._draws}
        self._varied = {key for _, key in self._draws}
        self._varied.update(
            key for row in (population.rows if population else ()) for key in row.cells
        )
        self._counts: Counter[str] = Counter()
        self._merged: dict[tuple[object, ...], Any] = {}
        for group in self._layers:
            for key in SECTIONS:
                with _blamed_on(_place(group, key)):
                    self._merged[key, group, (), ""] = _merge(key, self._as_written(group, key))

    def baseline(self) -> Device:
        """A client that is in no group, draws nothing and has no row."""
        values = {
            each.attribute or k: self._merged[k, None, (), ""] for k, each in SECTIONS.items()
        }
        return Device(0, None, **values)

    def varied(self, key: str) -> set[tuple[str, ...]]:
        """The keys below this one that are drawn, or stand in the population."""
        rows = self._population.rows if self._population and key in self._varied else ()
        named = {keys for row in rows for keys, _ in row.cells.get(key, ())}
        named.update(draw.keys for draws in self._draws.values() for draw in draws)
        return {keys[1:] for keys in named if keys[0] == key}

    def overridden(self) -> list[str]:
        """The scenario's own keys that every row of the population takes the place of."""
        if not self._population:
            return []
        rows = self._population.rows
        filled = Counter(keys for row in rows for cells in row.cells.values() for keys, _ in cells)
        written = self._layers[None].model_dump(mode="json", exclude_unset=True, exclude_none=True)
        own = flatten({key: written[key] for key in self._varied & written.keys()})
        full = {".".join(keys) for keys, count in filled.items() if count == len(rows)}
        return sorted(full & own.keys())

    def device(self, client: int, group: str | None) -> Device:
        values, layer = {}, group if group in self._layers else None
        for key, section in SECTIONS.items():
            alike = key not in self._varied
            value = self._merged[key, layer, (), ""] if alike else self._value(client, layer, key)
            if section.each and value:
                with _blamed_on(_place(layer, key), f"for client {client}, "):
                    value = section.each(value, self._seed, client)
            values[section.attribute or key] = value
        return Device(client, group, **values)

    def blame(self, device: Device, key: str, error: ValueError) -> BadKey:
        """For a fault in a device's merged value: the last layer that had a part in it."""
        below = getattr(error, "key", "")
        if self._population and key in (row := self._population.rows[device.client]).cells:
            return BadKey("population", self._population.fault(row, f"{below or key}: {error}"))
        group = device.group if getattr(self._layers.get(device.group), key, None) else None
        drawn = (None, key) in self._draws or (group, key) in self._draws
        return BadKey(
            _place(group, below or key), f"for client {device.client}, " * drawn + str(error)
        )

    def _value(self, client: int, group: str | None, key: str) -> Any:
        cells = self._population.rows[client].cells.get(key, ()) if self._population else ()
        names = dict.fromkeys((None, group))
        drawn = {
            draw.place: draw.value_for(self._seed, client)
            for name in names
            for draw in self._draws.get((name, key), ())
        }
        identity = key, group, cells, repr(list(drawn.values())) if drawn else ""
        if identity not in self._merged:
            self._counts[key] += 1
            if self._counts[key] > (most := SECTIONS[key].most):
                cause = f"the clients have more than the limit of {most:,} different ones."
                raise BadKey(key, f"{cause} Draw from a choice of fewer.")
            layers = [self._drawn(client, name, key, drawn) for name in names]
            self._merged[identity] = self._with_row(client, group, key, layers)
        return self._merged[identity]

    def _as_written(self, group: str | None, key: str) -> list[Any]:
        return [getattr(self._layers[name], key, None) for name in dict.fromkeys((None, group))]

    def _drawn(self, client: int, group: str | None, key: str, drawn: Mapping[Keys, Any]) -> Any:
        if (group, key) not in self._draws:
            return getattr(self._layers[group], key, None)
        written = {key: self._written[group, key]}
        for draw in self._draws[group, key]:
            written = with_value(written, draw.keys, drawn[draw.place])
        advice = " Or narrow the distribution, with its min and max."
        with _blamed_on(_place(group, key), f"in the draw of client {client}, ", advice):
            return _adapter(type(self._layers[group]), key).validate_python(written[key])

    def _with_row(self, client: int, group: str | None, key: str, layers: list[Any]) -> Any:
        population = self._population
        if not population or key not in population.rows[client].cells:
            with _blamed_on(_place(group, key), f"for client {client}, "):
                return _merge(key, layers)
        try:
            with _blamed_on(key), paths_found_by(population.file.parent.joinpath):
                own = _adapter(Overrides, key).validate_python(population.written(client, key))
                return _merge(key, [*layers, own])
        except BadKey as error:
            cause = population.fault(population.rows[client], f"{error.key}: {error}")
            raise BadKey("population", cause) from None


def _merge(key: str, layers: Sequence[Any]) -> Any:
    return SECTIONS[key].merge([layer for layer in layers if layer is not None])


def _place(group: str | None, key: str) -> str:
    return key if group is None else f"groups.{group}.{key}"


@cache
def _adapter(model: type[Settings], key: str) -> TypeAdapter[Any]:
    return TypeAdapter(model.model_fields[key].rebuild_annotation())


@contextmanager
def _blamed_on(key: str, before: str = "", after: str = "") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        below, cause = getattr(error, "key", ""), str(error)
        if isinstance(error, ValidationError):
            problem, cause = error.errors()[0], explain(error)[0]
            if problem["loc"] or isinstance(problem.get("ctx", {}).get("error"), BadKey):
                below, cause = cause.split(": ", 1)
        raise BadKey(f"{key}.{below}" if below else key, before + cause + after) from None
