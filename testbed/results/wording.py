"""Numbers and names as the terminal and the report show them."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby


def number(value: float) -> str:
    """Three significant digits, or the whole number with its thousands marked."""
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e15 else f"{value:.3g}"


def size(count: float) -> str:
    scale, unit = size_unit(count)
    return f"{number(count / scale)} {unit}"


def size_unit(count: float) -> tuple[float, str]:
    units = ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"))
    return next(((scale, unit) for scale, unit in units if count >= scale), (1, "B"))


def duration(seconds: float) -> str:
    scale, unit = (1e-3, "ms") if 0 < seconds < 0.9995 else time_unit(seconds)
    return f"{number(seconds / scale)} {unit}"


def time_unit(seconds: float) -> tuple[float, str]:
    return (3600, "h") if seconds >= 3 * 3600 else (60, "min") if seconds >= 1000 else (1, "s")


def energy(joules: float) -> str:
    scale, unit = energy_unit(joules)
    return f"{number(joules / scale)} {unit}"


def energy_unit(joules: float) -> tuple[float, str]:
    units = ((1e6, "MJ"), (1e3, "kJ"), (1, "J"))
    return next(((scale, unit) for scale, unit in units if joules >= scale), (1e-3, "mJ"))


def percent(share: float) -> str:
    return f"{share * 100:.4g}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(words: Sequence[str]) -> str:
    """Such as 'a, b and c'."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def spans(numbers: Iterable[int]) -> str:
    """Such as '0-3, 7'."""
    runs = groupby(enumerate(sorted(set(numbers))), key=lambda pair: pair[1] - pair[0])
    bounds = [[value for _, value in run] for _, run in runs]
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in bounds)


def metric_value(name: str, value: float | None) -> str:
    if value is None or math.isnan(value):
        return "NaN"
    return f"{value:.1%}" if is_accuracy(name) and 0 <= value <= 1 else f"{value:.4g}"


def is_accuracy(name: str) -> bool:
    return "accuracy" in name.lower() or name.lower().endswith("acc")


def main_metric(names: Iterable[str], preferred: str | None = None) -> str | None:
    """The one metric to lead with: an accuracy before a loss, the server's before the clients'."""
    sources = {"server": 0, "evaluate": 1, "train": 2}

    def rank(name: str) -> tuple[bool, bool, bool, int]:
        source = sources.get(name.partition(".")[0], len(sources))
        return name != preferred, not is_accuracy(name), "loss" not in name.lower(), source

    counts = ("num-examples", "num_examples")
    return min((name for name in names if not name.endswith(counts)), key=rank, default=None)
