"""Runs and sweeps from Python, with their results as data frames."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

import pandas as pd
from matplotlib.figure import Figure

from testbed.core.errors import InputError, RunError
from testbed.core.text import unguarded
from testbed.experiment.folder import new_folder
from testbed.experiment.run import execute
from testbed.experiment.simulation import SimulationOptions
from testbed.experiment.sweep.plan import plan_sweep
from testbed.experiment.sweep.run import Options, run_sweep
from testbed.experiment.sweep.values import parse_values
from testbed.results import stored
from testbed.results.drawing import draw
from testbed.results.progress import Progress
from testbed.results.report import build_report, compose_page
from testbed.results.report.plot import Lines, choose_chart, restyled
from testbed.scenario import Draft, read

Source = str | Path | Mapping[str, Any]
Results: TypeAlias = str | Path | pd.DataFrame
Table = Literal["rounds", "transfers", "clients", "population", "tracks", "backhaul", "edges"]

_TEXT_COLUMNS = dict.fromkeys(("case", "folder", "group", "model_sha256"), str)


def run(
    scenario: Source,
    set: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    workers: int | None = None,
    ray: str | None = None,
    quiet: bool = False,
) -> pd.DataFrame:
    """Runs a scenario (a bundled name, a file or a mapping) and returns a row a round.

    `set` maps dotted keys to values. The frame's `attrs` hold the `folder` and the `summary`.
    `workers` and `ray` say where the clients train on the virtual clock.
    Raises InputError for bad input, and RunError if the run fails.
    """
    draft = _draft(scenario)
    for key, value in _plain(set or {}).items():
        draft = draft.with_value(key, value)
    resolved = draft.resolve()
    with nullcontext(Path(out)) if out else new_folder(draft.name) as folder:
        sinks = [] if quiet else [Progress(resolved, folder)]
        ended = execute(resolved, folder, sinks, simulation=SimulationOptions(workers, ray))
    build_report([folder])
    if ended.status == "interrupted":
        raise KeyboardInterrupt
    if ended.status == "failed":
        raise RunError(f"{ended.error} The rows so far and the logs are in {folder}.")
    return load(folder)


def sweep(
    scenario: Source,
    set: Mapping[str, Any] | None = None,
    *,
    vary: Mapping[str, Iterable[Any]] | None = None,
    loss: Iterable[Any] | None = None,
    cases: Mapping[str, Mapping[str, Any] | None] | None = None,
    repeats: int | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    out: str | Path | None = None,
    run_reports: bool = True,
    quiet: bool = False,
) -> pd.DataFrame:
    """Runs or resumes a grid and returns a row a run; a failed run has the `status` "failed".

    Values to vary are a list, an array, or text as on the command line, such as "0.1:0.9:0.1".
    """
    axes = ({} if loss is None else {"link.loss": loss}) | dict(vary or {})
    values = {
        key: parse_values(each, key) if isinstance(each, str) else _plain(each)
        for key, each in axes.items()
    }
    plan = plan_sweep(_draft(scenario), _plain(set or {}), values, _plain(cases or {}), repeats)
    outcome = run_sweep(plan, Options(Path(out) if out else None, jobs, ray, run_reports, quiet))
    if outcome.interrupted:
        raise KeyboardInterrupt
    return load(outcome.folder)


def load(results: Results, table: Table | None = None) -> pd.DataFrame:
    """Reads a results folder, or the one that a frame from `run` or `sweep` came from.

    Without `table`, a run gives its rounds and a sweep its runs. With it, a sweep gives that
    table of all its runs, each row led by the varied keys, `case`, `seed` and `folder`.
    """
    folder = _folder_of(results)
    if table not in (None, *get_args(Table)):
        names = ", ".join(get_args(Table))
        raise InputError(f"There is no table '{table}'. Choose from: {names}.")
    if not stored.is_sweep(folder):
        summary = stored.read_summary(folder)
        frame = _read_frame(folder / f"{table or 'rounds'}.csv")
        frame.attrs["summary"] = summary
    elif table is None:
        frame = _read_frame(folder / "sweep.csv")
    else:
        frame = _across_runs(folder, table)
    frame.attrs["folder"] = str(folder.resolve())
    return frame


def plot(
    results: Results | Sequence[Results],
    figure: str | None = None,
    *,
    lines: Lines | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    width: str | float | None = None,
    target: str | float | None = None,
    direction: str | None = None,
) -> Figure:
    """One of the report's figures, by the name of its file. A list of results is compared.

    `lines` lists the lines to keep, or maps their labels to new ones.
    `width` is "column" or "page" of a two-column journal, or inches.
    """
    each = [results] if isinstance(results, Results) else results
    if not each:
        raise InputError("There are no results to plot. Name the folder of a run or of a sweep.")
    goal = None if target is None else str(target)
    page = compose_page(list(map(_folder_of, each)), goal, direction)
    return draw(restyled(choose_chart(page, figure), lines, xlabel, ylabel, width))


def _folder_of(results: Results) -> Path:
    return Path(results.attrs["folder"] if isinstance(results, pd.DataFrame) else results)


def _across_runs(folder: Path, table: Table) -> pd.DataFrame:
    varied = (key for run in stored.read_sweep(folder)[1] for key in run.values)
    leading = list(dict.fromkeys([*varied, "case", "seed", "folder"]))
    runs = _read_frame(folder / "sweep.csv").filter(leading).dropna(subset="folder")
    files = {name: folder / name / f"{table}.csv" for name in runs["folder"]}
    parts = [_read_frame(file).assign(folder=name) for name, file in files.items() if file.exists()]
    return runs.merge(pd.concat(parts), on="folder") if parts else runs.iloc[:0]


def _read_frame(file: Path) -> pd.DataFrame:
    # A case or a group may well be called "None" or "007".
    parse = partial(pd.read_csv, dtype=_TEXT_COLUMNS, keep_default_na=False, na_values=["", "nan"])
    frame = stored.read_file(file, parse).dropna(how="all")
    if not {"round", "client", "folder"} & {*frame.columns}:
        raise InputError(f"{file} is not as testbed wrote it: it needs its header, with commas.")
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        frame[column] = frame[column].map(lambda x: unguarded(x) if isinstance(x, str) else x)
    return frame


def _draft(scenario: Source) -> Draft:
    if isinstance(scenario, Mapping):
        return Draft(_plain(scenario), "scenario", Path.cwd())
    return read(scenario)


def _plain(value: Any) -> Any:
    """As YAML would give it: paths become text, and arrays, ranges and tuples become lists."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_plain(item) for item in value]
    return value
