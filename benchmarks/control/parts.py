"""One function for each comparison. The settings are those of the bundled scenarios."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import exp1

import testbed
from benchmarks.table import Result, with_interval
from testbed.results.charts import mean_point

PROBE = Path(__file__).with_name("probe")


def selection(folder: Path) -> Iterator[Result]:
    runs = _sweep("selection", folder)
    yield from _times(runs)
    yield _speed_up(runs, "fedcs", "random", 1.4)
    yield _speed_up(runs, "oort", "random")
    for case, rows in runs.groupby("case", sort=False):
        yield Result(f"{case}: Jain's index", with_interval(rows["participation.fairness"], 2))
    yield Result("With IID data, and a loss within 0.02 of the optimum as the target", "")
    goal = {"metric": "server.gap", "value": 0.02, "direction": "minimize"}
    cases = {"random": {"selection": "random"}, "fedcs": {}}
    changes = {"config.partition": "iid", "target": goal, "sweep.cases": cases}
    runs = _sweep("selection", folder.with_name("selection-iid"), set=changes)
    yield from _times(runs)
    yield _speed_up(runs, "fedcs", "random", 1.4)


def allocation(folder: Path) -> Iterator[Result]:
    """Of the last round. In the first, the server cannot know how long a client computes."""
    runs = _sweep("allocation", folder)
    transfers, clients = (testbed.load(runs, table) for table in ("transfers", "clients"))
    for case in runs["case"].unique():
        spreads, excesses = [], []
        for _, run in _last_round(transfers, case).groupby("seed"):
            up, down = (run[run["direction"] == way] for way in ("uplink", "downlink"))
            ends = up["end"] - down["start"].min()
            devices = _last_round(clients, case).query(f"seed == {run['seed'].iloc[0]}")
            bits = (8 * rows["payload_bytes"].mean() for rows in (up, down))
            spreads.append(100 * (ends.max() / ends.min() - 1))
            excesses.append(100 * (ends.max() / shortest_round(devices, *bits) - 1))
        for name, values in (
            ("last upload after the first", spreads),
            ("over the optimum", excesses),
        ):
            target = ("within 2%", max(map(abs, values)) <= 2) if case == "min-time" else ()
            yield Result(f"{case}: {name} (%)", with_interval(values, 3), *target)


def shortest_round(devices: pd.DataFrame, up_bits: float, down_bits: float) -> float:
    """By SLSQP, from the formulas of the `textbook` cell and none of the testbed's code."""
    band, noise = 5e6, 10 ** (-20.4) * 5e6
    gain = 10 ** (-(128.1 + 37.6 * np.log10(devices["distance"].to_numpy() / 1000)) / 10)
    up_snr, down_snr = (10 ** (dbm / 10 - 3) * gain / noise for dbm in (23, 46))

    def seconds(shares: np.ndarray) -> np.ndarray:
        upload = up_bits / (shares * band * np.log2(1 + up_snr / shares))
        download = down_bits / (shares * band * np.log2(1 + down_snr))
        return np.asarray(download + devices["compute_seconds"].to_numpy() + upload)

    equal = np.full(len(gain), 1 / len(gain))
    best = minimize(
        lambda x: x[-1],
        [*equal, seconds(equal).max()],
        method="SLSQP",
        bounds=[(1e-4, 1)] * len(gain) + [(0, None)],
        constraints=[
            {"type": "ineq", "fun": lambda x: x[-1] - seconds(x[:-1])},
            {"type": "eq", "fun": lambda x: x[:-1].sum() - 1},
        ],
        options={"maxiter": 500},
    )
    return float(seconds(best.x[:-1] / best.x[:-1].sum()).max())


def deadline(folder: Path) -> Iterator[Result]:
    runs = _sweep("upload-deadline", folder)
    uploads = testbed.load(runs, "transfers").query("case == 'deadline' and direction == 'uplink'")
    uploads = uploads[uploads["round"] >= 3]
    by_seed = uploads.groupby(["seed", "client"])[["payload_bytes", "seconds"]].sum()
    rates = (by_seed["payload_bytes"] / by_seed["seconds"]).groupby("seed")
    yield Result("fastest uplink over the slowest", with_interval(rates.max() / rates.min(), 1))
    kept = 100 * (uploads["seconds"] <= 2).groupby(uploads["seed"]).mean()
    check = "uploads within the deadline, from round 3 (%)"
    yield Result(check, with_interval(kept, 1), "at least 95", kept.mean() >= 95)
    yield from _against_best_ratio(runs, 1.0)
    yield Result("The same runs, to a loss within 0.05 of the optimum", "")
    rounds = testbed.load(runs, "rounds")
    rounds["target.seconds"] = rounds.groupby("folder")["seconds"].cumsum()
    reached = rounds[rounds["server.gap"] <= 0.05].groupby("folder")["target.seconds"].min()
    yield from _against_best_ratio(runs.assign(**{reached.name: runs["folder"].map(reached)}))


def _against_best_ratio(runs: pd.DataFrame, target: float | None = None) -> Iterator[Result]:
    yield from _times(runs)
    best = _seconds(runs).drop(columns="deadline").mean(skipna=False).idxmin()
    yield _speed_up(runs, "deadline", best, target)


def asynchrony(folder: Path) -> Iterator[Result]:
    runs = _sweep("asynchronous", folder)
    yield from _times(runs)
    yield _speed_up(runs, "fedbuff", "fedavg", 1.5)


def over_the_air(folder: Path) -> Iterator[Result]:
    noise = {"name": "awgn", "over_the_air": True, "snr": "10dB", "fading": "rayleigh"}
    noise |= {"reference": 1, "downlink": "none"}
    probe = {"app": PROBE, "clock": "virtual", "transport": "ideal", "compute": "1s"}
    vary = {"clients": [10, 50, 200]}
    runs = _sweep(probe | {"noise": noise}, folder / "error", vary=vary, repeats=5)
    for clients, rounds in testbed.load(runs, "rounds").groupby("clients"):
        closed_form = exp1(0.1) / 10 / rounds["updates_delivered"] ** 2
        ratios = (rounds["server.error"] / closed_form).groupby(rounds["seed"]).mean()
        check = f"{clients} clients: the mean's squared error over its closed form"
        yield Result(
            check, with_interval(ratios, 3), "1 ± 0.05", bool((abs(ratios - 1) <= 0.05).all())
        )
        air = 1000 * rounds.groupby("seed")["noise.uplink.air_seconds"].mean()
        yield Result(f"{clients} clients: air time (ms)", with_interval(air, 1))
    rounds = testbed.load(_sweep("over-the-air", folder / "schedules"), "rounds")
    late = rounds[rounds["round"] > rounds["round"].max() - 10]
    gaps = late.groupby(["seed", "case"])["server.gap"].mean().unstack()
    for case in gaps:
        yield Result(f"{case} power: gap in the last 10 rounds", with_interval(gaps[case], 4))
    ratios = gaps["equal"] / gaps["quadratic"]
    yield Result(
        "equal over quadratic", with_interval(ratios, 2), "above 1", mean_point(0, ratios).low > 1
    )


def _sweep(scenario: Any, folder: Path, **grid: Any) -> pd.DataFrame:
    runs = testbed.sweep(scenario, out=folder, jobs=1, run_reports=False, quiet=True, **grid)
    if (runs["status"] != "completed").any():
        raise testbed.RunError(f"Some runs did not complete. See {folder / 'report.html'}.")
    return runs


def _last_round(table: pd.DataFrame, case: str) -> pd.DataFrame:
    return table[(table["case"] == case) & (table["round"] == table["round"].max())]


def _seconds(runs: pd.DataFrame) -> pd.DataFrame:
    """To the target, by seed and case. A run that never reached it has none."""
    return runs.pivot(index="seed", columns="case", values="target.seconds")[runs["case"].unique()]


def _times(runs: pd.DataFrame) -> Iterator[Result]:
    for case, seconds in _seconds(runs).items():
        missed = seconds.isna().sum()
        measured = f"{missed} of {len(seconds)} never" if missed else with_interval(seconds, 1)
        yield Result(f"{case}: seconds to the target", measured)


def _speed_up(runs: pd.DataFrame, case: str, baseline: str, target: float | None = None) -> Result:
    """The mean of each seed's own ratio. A seed that never reaches the target is a miss."""
    seconds = _seconds(runs)
    ratios = seconds[baseline] / seconds[case]
    verdict = (f"at least {target}", ratios.mean(skipna=False) >= target) if target else ()
    reached = f" ({ratios.count()} seeds)" if ratios.hasnans else ""
    measured = with_interval(ratios.dropna(), 2) + reached
    return Result(f"{case}: times sooner than {baseline}", measured, *verdict)
