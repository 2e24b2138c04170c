"""The settings that held for a set of runs, defaults included, in words."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from testbed.results import wording
from testbed.results.charts import Axis
from testbed.results.report import labels
from testbed.results.report.page import Table
from testbed.results.stored import StoredRun
from testbed.scenario.app import flatten
from testbed.scenario.direction import direction_of
from testbed.scenario.study import Target

FLOOR = (
    "The floor is the mean that a perfect sender would need on this link, with one stream for"
    " each client and no time for computing."
)
ROUND_TIME = "Transfers, computing and the clients' evaluation together."
_MAX_LISTED = 6
_NOTABLE_SCORING_SECONDS = 0.001
_NO_PART_OF_THE_RUN = ("target", "sweep")


def changed_settings(runs: Sequence[StoredRun]) -> dict[str, str]:
    """Those that differ from the default in some run. All, if a run did not record which."""
    if not all("changed" in run.details for run in runs):
        return _settings(runs)
    changed = {key for run in runs for key in run.details["changed"]}
    changed |= {key for run in runs for key in run.details.get("not_applied", ())}
    return _settings(runs, changed)


def provenance_table(runs: Sequence[StoredRun]) -> Table:
    versions = _described([run.summary["versions"] for run in runs])
    return Table(["Key", "Value"], [*_settings(runs).items(), ("versions", versions)])


def goal(target: Target) -> str:
    bound = "at most" if target.direction == "minimize" else "at least"
    value = wording.metric_value(target.metric, target.value)
    return f"{labels.metric(target.metric)} of {bound} {value}"


def scoring(runs: Sequence[StoredRun]) -> Iterator[str]:
    seconds = sum(run.summary.get("scoring_seconds", 0) for run in runs) / len(runs)
    if seconds >= _NOTABLE_SCORING_SECONDS:
        each = " a run" if runs[1:] else ""
        yield (
            f"Times leave out {wording.duration(seconds)}{each} in which the server only scored"
            " the model."
        )


def earlier_counting(runs: Sequence[StoredRun]) -> Iterator[str]:
    if count := sum("scoring_seconds" not in run.summary for run in runs):
        which = f"{count:,} of {len(runs):,} runs were" if runs[1:] else "This run was"
        yield (
            f"{which} recorded by release 0.3.0 or earlier, whose times include the server's"
            " scoring, and whose bytes include those that overflowed a queue."
        )


def replies_behind(metric: str) -> str | None:
    """For a mean over clients, the columns of rounds.csv that say how many replied."""
    return {"train": "updates", "evaluate": "evaluations"}.get(metric.partition(".")[0])


def metric_axis(name: str, values: Sequence[float]) -> Axis:
    share = wording.is_accuracy(name) and not any(value > 1 for value in values)
    return Axis(labels.capitalised(labels.metric(name)), percent=share)


def metric_worth_showing(runs: Sequence[StoredRun], target: Target | None) -> str | None:
    """None for an app such as `payload`, which learns nothing."""
    names = dict.fromkeys(name for run in runs for name in run.metric_names)
    name = wording.main_metric(names, target.metric if target else None)
    if (
        name is None
        or wording.is_accuracy(name)
        or direction_of(name)
        or (target and target.metric == name)
    ):
        return name
    counts = (row[name] for run in runs for row in run.rounds if name in row)
    return name if any(math.isinf(count) or count % 1 > 0 for count in counts) else None


def _settings(runs: Sequence[StoredRun], only: set[str] | None = None) -> dict[str, str]:
    by_key: dict[str, list[Any]] = defaultdict(list)
    sections = {key.partition(".")[0] for key in only or ()}
    for run, idle in zip(runs, _without_effect(runs), strict=True):
        really = {key: run.summary[key] or run.scenario[key] for key in ("runtime", "emulator")}
        timeout = {"round_timeout": run.scenario.get("round_timeout", "the app's own")}
        for key, value in (run.scenario | timeout | really | idle).items():
            if key in _NO_PART_OF_THE_RUN or (only is not None and key not in sections):
                continue
            if only is not None and isinstance(value, dict):
                flat = flatten(value).items()
                value = {part: x for part, x in flat if part == "name" or f"{key}.{part}" in only}
            by_key[key].append(value)
    return {key: _described(values) for key, values in by_key.items()}


def _without_effect(runs: Sequence[StoredRun]) -> Iterator[dict[str, Any]]:
    """Of each run. A codec, noise or weighting that touched nothing must not read as applied."""
    keys = {key for run in runs for key in run.details.get("not_applied", ())}
    # Runs with the same codec, say, are described together, though it may have worked in some.
    using = Counter((key, _name_at(run, key)) for run in runs for key in keys)
    idle_in = Counter(
        (key, _name_at(run, key)) for run in runs for key in run.details.get("not_applied", ())
    )
    for run in runs:
        idle: dict[str, Any] = {}
        for key in run.details.get("not_applied", ()):
            count, total = (counts[key, _name_at(run, key)] for counts in (idle_in, using))
            note = "had no effect" + (f" in {count:,} of {total:,} runs" if count < total else "")
            part, _, direction = key.partition(".")
            value = idle.get(part, run.scenario[part])
            idle[part] = value | {direction: note} if direction else f"{value} ({note})"
        yield idle


def _name_at(run: StoredRun, key: str) -> str:
    value = run.scenario.get(key.partition(".")[0])
    return str(value.get("name") if isinstance(value, dict) else value)


def _described(values: Sequence[Any]) -> str:
    """Such as 'tcp (tuned true) | fountain', from each run's value of one key."""
    by_name: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for value in values:
        flat = flatten(value) if isinstance(value, dict) else {"name": value}
        options = by_name[_text("name", flat.pop("name", ""))]
        for key, item in flat.items():
            options[key][_text(key, item)] = None
    phrases = []
    for name, options in by_name.items():
        text = ", ".join(f"{key} {_either(list(texts))}" for key, texts in options.items())
        phrases.append(f"{name} ({text})" if name and text else name or text)
    return _either(phrases)


def _either(texts: list[str]) -> str:
    return " | ".join([*texts[:2], "…", texts[-1]] if texts[_MAX_LISTED:] else texts)


def _text(key: str, value: Any) -> str:
    if key.rpartition(".")[2] in ("loss", "share") and isinstance(value, float):
        return wording.percent(value)
    if isinstance(value, list):
        items = [_described([item]) for item in value[:_MAX_LISTED]]
        return f"[{'; '.join(items)}{'; …' if value[_MAX_LISTED:] else ''}]"
    return str(value).lower() if isinstance(value, bool) else str(value)
