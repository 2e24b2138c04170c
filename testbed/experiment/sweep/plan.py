"""Every run of a sweep, validated before the first one starts."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from testbed.core.errors import InputError
from testbed.core.settings import explain
from testbed.experiment import provenance
from testbed.experiment.sweep.data import Data, places_of
from testbed.experiment.sweep.values import MAX_RUNS, column_value, expand
from testbed.runtime.choice import refuse_impossible
from testbed.scenario import Draft, Scenario, bundle
from testbed.scenario.study import Sweep

Overrides = Mapping[str, Any]


@dataclass(frozen=True)
class Trial:
    """One run of the grid."""

    scenario: Scenario
    values: dict[str, Any]
    """Of the varied keys, as sweep.csv shows them."""
    case: str | None
    repeat: int
    inputs: dict[str, Any]
    name: str
    fingerprint: str
    """Of the scenario, its inputs and the software."""
    data: str
    """The digest of all else that it may read."""

    @cached_property
    def folder(self) -> str:
        """Relative. It ends in a hash of all that the result depends on, so none is stale."""
        return f"{self.name}_{_digest([self.fingerprint, self.data])[:12]}"

    @property
    def label(self) -> str:
        return _label(self.case, self.values | {"seed": self.scenario.seed})


@dataclass(frozen=True)
class Plan:
    name: str
    grid: Sweep
    trials: list[Trial]
    document: dict[str, Any]
    """The resolved scenario, which plans the same trials again from any folder."""
    data: list[Data]

    @property
    def default_folder(self) -> Path:
        """The same for the same grid, however many repeats, so that the command resumes."""
        grid = [trial.scenario.written() for trial in self.trials if not trial.repeat]
        return Path("results", f"{_safe_name(self.name)}-sweep-{_digest(grid)[:8]}")

    def left_behind(self) -> list[Path]:
        """The files in the apps' folders that do not go to another machine."""
        apps = {trial.scenario.app.folder: trial.scenario.app for trial in self.trials}
        own = [app for app in apps.values() if not app.bundled]
        going = {str(file) for app in own for file in bundle.app_files(app)}
        inside = tuple(f"{app.folder}/" for app in own)
        files = {file for data in self.data for file in data.files if file.startswith(inside)}
        return sorted(map(Path, files - going))

    def without_those_files(self) -> "Plan":
        """Its runs never stand for those that could read them."""
        trials = [replace(trial, fingerprint=f"{trial.fingerprint} away") for trial in self.trials]
        return replace(self, trials=trials)

    def with_data_known_as(self, earlier: Mapping[str, str]) -> "Plan":
        trials = [replace(trial, data=earlier.get(trial.data, trial.data)) for trial in self.trials]
        return replace(self, trials=trials)


def plan_sweep(
    draft: Draft,
    sets: Overrides,
    vary: Mapping[str, Sequence[Any]],
    cases: Mapping[str, Overrides | None],
    repeats: int | None,
) -> Plan:
    """The arguments add to the draft's own `sweep` block. Raises InputError."""
    for key, value in sets.items():
        draft = draft.with_value(key, value)
    grid = _joined_grid(draft, sets, vary, cases, repeats)
    draft = replace(draft, document={k: v for k, v in draft.document.items() if k != "sweep"})
    points = list(_points(draft, grid, sets))
    places = [places_of(scenario) for _, scenario, _, _ in points]
    data = {each: Data(each) for each in set(places)}
    trials = [
        trial
        for point, each in zip(points, places, strict=True)
        for trial in _repeated(*point, data[each], grid.repeats)
    ]
    _refuse_twins(trials)
    return Plan(draft.name, grid, trials, _document(draft, grid, trials), list(data.values()))


def _joined_grid(
    draft: Draft,
    sets: Overrides,
    vary: Mapping[str, Sequence[Any]],
    cases: Mapping[str, Overrides | None],
    repeats: int | None,
) -> Sweep:
    own = _validated(draft.document.get("sweep") or {}, f"{draft.source}: sweep.")
    if both := sets.keys() & vary.keys():
        raise InputError(f"{min(both)}: it is both set and varied. Keep one of the two.")
    # Setting a key that the scenario's own block varies pins it.
    axes = {key: values for key, values in own.vary.items() if key not in sets} | dict(vary)
    grid = _validated(
        {
            "vary": axes,
            "cases": own.cases | dict(cases),
            "repeats": own.repeats if repeats is None else repeats,
        },
        "",
    )
    axes = {
        key: [member for value in values for member in expand(value, key)]
        for key, values in grid.vary.items()
    }
    for key, values in axes.items():
        if not values:
            raise InputError(f"{key}: there are no values to vary. List at least one.")
        for label, overrides in grid.cases.items():
            if key in (overrides or {}):
                raise InputError(f"{key}: case '{label}' sets it, and it is varied. Keep one.")
    runs = math.prod(map(len, axes.values())) * (len(grid.cases) or 1) * grid.repeats
    if runs > MAX_RUNS:
        raise InputError(
            f"The grid has {runs:,} runs, more than the limit of {MAX_RUNS:,}. "
            "Take fewer values or repeats, or split it."
        )
    return grid.model_copy(update={"vary": axes})


def _validated(block: object, where: str) -> Sweep:
    try:
        return Sweep.model_validate(block)
    except ValidationError as error:
        raise InputError(f"{where}{explain(error)[0]}") from None


def _points(
    draft: Draft, grid: Sweep, sets: Overrides
) -> Iterator[tuple[Draft, Scenario, str | None, dict[str, Any]]]:
    """Each combination of a case and values, before it is repeated."""
    cases: dict[str | None, Any] = dict(grid.cases.items()) or {None: None}
    for case, combination in itertools.product(cases, itertools.product(*grid.vary.values())):
        values = dict(zip(grid.vary, combination, strict=True))
        changes = (cases[case] or {}) | values
        # Replacing `codec` must not undo a `--set codec.error`.
        parents = tuple(f"{key}." for key in changes)
        changes = {key: value for key, value in sets.items() if key.startswith(parents)} | changes
        point = draft
        try:
            for key in sorted(changes, key=lambda key: key.count(".")):
                point = point.with_value(key, changes[key])
            scenario = point.resolve()
            refuse_impossible(scenario)
        except InputError as error:
            label = _label(case, values)
            raise InputError(f"{error}\nIn the cell {label}." if label else str(error)) from None
        yield point, scenario, case, {key: column_value(value) for key, value in values.items()}


def _repeated(
    draft: Draft,
    first: Scenario,
    case: str | None,
    values: dict[str, Any],
    data: Data,
    repeats: int,
) -> Iterator[Trial]:
    """Seeds count up from the scenario's, so that repeats are paired across cells."""
    inputs = provenance.inputs(first)
    name = _safe_name("_".join(str(part) for part in (case, *values.values()) if part is not None))
    for repeat in range(repeats):
        try:
            scenario = draft.with_value("seed", first.seed + repeat).resolve() if repeat else first
        except InputError as error:
            cause = f"Repeats count up from `seed`, and repeat {repeat + 1} goes too far"
            raise InputError(f"{error}\n{cause}. Lower `seed` or `repeats`.") from None
        fingerprint = _digest([case, scenario.written(), inputs, software()])
        seeded = "_".join(filter(None, (name, f"seed{scenario.seed}")))
        yield Trial(scenario, values, case, repeat, inputs, seeded, fingerprint, data.digest)


def _refuse_twins(trials: list[Trial]) -> None:
    """One result counted twice would narrow an interval that has not been earned."""
    seen: dict[str, Trial] = {}
    for trial in trials:
        twin = seen.setdefault(trial.fingerprint, trial)
        if twin is not trial:
            raise InputError(
                f"The cells {twin.label} and {trial.label} are the same run. Remove one of them."
            )


def _document(draft: Draft, grid: Sweep, trials: list[Trial]) -> dict[str, Any]:
    firsts = [trial for trial in trials if not trial.repeat]
    wanted = [trial.scenario.written() for trial in firsts]
    try:
        base = draft.resolve().written()
        points = _points(Draft(base, draft.source, Path("/")), grid, {})
        if [scenario.written() for _, scenario, _, _ in points] == wanted:
            return base | {"sweep": grid.model_dump(mode="json", exclude_defaults=True)}
    except InputError:
        pass
    # Defaults that are spelled out would change what these overrides mean, so list the cells.
    labels = (_label(trial.case, trial.values) for trial in firsts)
    cases = dict(zip(labels, wanted, strict=True))
    return {"app": wanted[0]["app"], "sweep": {"cases": cases, "repeats": grid.repeats}}


@cache
def software() -> dict[str, str]:
    versions = {name: value for name, value in provenance.versions().items() if name != "linux"}
    return versions | {"code": bundle.code_hash()}


def _label(case: str | None, values: Overrides) -> str:
    return ", ".join(filter(None, (case, *(f"{key}={value}" for key, value in values.items()))))


def _safe_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text)[:80].strip("-._")


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
