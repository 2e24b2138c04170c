"""report.html, for a run, a sweep, or several of them compared."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from testbed.core.errors import InputError, shortages_explained, suggest
from testbed.core.settings import explain
from testbed.results import stored, wording
from testbed.results.report import run_page, sweep_page
from testbed.results.report.latex import write_tables
from testbed.results.report.page import Page, write_page
from testbed.results.stored import StoredRun
from testbed.scenario.direction import direction_of
from testbed.scenario.study import Target


@shortages_explained()
def build_report(
    folders: Sequence[Path],
    target: str | None = None,
    out: Path | None = None,
    pdf: bool = False,
    direction: str | None = None,
    latex: bool = False,
) -> Path:
    folders = _distinct(folders)
    page = compose_page(folders, target, direction)
    if len(folders) > 1:
        out = out or Path("results", f"comparison-{time.strftime('%Y%m%d-%H%M%S')}")
    out = out or folders[0]
    holds_results = stored.is_sweep(out) or (out / "summary.json").exists()
    if holds_results and [out.resolve()] != [folder.resolve() for folder in folders]:
        raise InputError(f"--out: {out} holds results with a report of their own. Name another.")
    try:
        if latex:
            write_tables(page, out / "tables")
        return write_page(page, out, pdf)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}. Use --out.") from None


def compose_page(folders: Sequence[Path], target: str | None, direction: str | None) -> Page:
    """`target` is `value` or `metric=value`; without it, the scenario's own holds."""
    folders = _distinct(folders)
    title = None
    if len(folders) > 1:
        title, runs = "Comparison", _compared(folders)
    elif stored.is_sweep(folders[0]):
        name, runs = stored.read_sweep(folders[0])
        title = f"Sweep of {name}"
    else:
        runs = [stored.read_run(folders[0])]
    goal, doubts = _target(target, direction, runs)
    page = sweep_page.compose(title, runs, goal) if title else run_page.compose(runs[0], goal)
    return replace(page, warnings=[*page.warnings, *doubts])


def _distinct(folders: Sequence[Path]) -> list[Path]:
    return list({folder.resolve(): folder for folder in folders}.values())


def _compared(folders: Sequence[Path]) -> list[StoredRun]:
    """Each folder's name joins the label of its runs."""
    places = [folder.resolve() for folder in folders]
    names = [place.name for place in places]
    if len(set(names)) < len(names):
        names = [os.path.relpath(place, os.path.commonpath(places)) for place in places]
    runs = []
    for name, folder in zip(names, folders, strict=True):
        own = stored.read_sweep(folder)[1] if stored.is_sweep(folder) else [stored.read_run(folder)]
        runs += [replace(run, case=", ".join(filter(None, (name, run.case)))) for run in own]
    return runs


def _target(
    asked: str | None, direction: str | None, runs: Sequence[StoredRun]
) -> tuple[Target | None, list[str]]:
    """Or the reason why the stored one cannot be used."""
    runs = [run for run in runs if run.summary.get("rounds")]
    own = (run.scenario["target"] for run in runs if "target" in run.scenario)
    goal: dict[str, Any] = next(own, {})
    if asked is not None:
        known = dict.fromkeys(name for run in runs for name in run.metric_names)
        metric, _, value = (part.strip() for part in asked.rpartition("="))
        metric = metric or goal.get("metric") or wording.main_metric(known) or ""
        if metric not in known:
            raise InputError(
                f"--target: these results have no metric '{metric}'. {suggest(metric, known)}"
            )
        goal = (goal if goal.get("metric") == metric else {}) | {"metric": metric, "value": value}
    if not goal:
        if direction:
            raise InputError("--direction: these results have no target. Add --target.")
        return None, []
    direction = direction or goal.get("direction") or direction_of(goal["metric"])
    if not direction:
        doubt = (
            f"the name '{goal['metric']}' does not say whether higher or lower is better."
            " Give `testbed report` the flag --direction maximize or --direction minimize."
        )
        if asked is None:  # Stored before a target had a direction.
            return None, [f"The target is left out: {doubt}"]
        raise InputError(f"--target: {doubt}")
    try:
        return Target.model_validate(goal | {"direction": direction}), []
    except ValidationError as error:
        raise InputError(f"--target: {explain(error)[0].removeprefix('value: ')}") from None
