"""The backhaul's share of the bytes, and the time and energy to a target by edge rounds.

All figures are in virtual time, so they do not depend on the machine.
"""

from collections.abc import Iterator
from pathlib import Path

import testbed
from benchmarks.command import run_parts
from benchmarks.table import Result, with_interval
from testbed.core.nodes import DIRECTIONS
from testbed.results.charts import Axis, Chart, Series, mean_point
from testbed.results.drawing import save

SCENARIO = "edge-servers"
PARTITIONS = {"iid": "IID edges", "sorted": "skewed edges"}
COSTS = {"seconds": ("time", "s"), "energy_joules": ("energy", "J")}


def backhaul(folder: Path) -> Iterator[Result]:
    """With 50 clients and 5 edges, over `fountain`, whose overhead depends on the link. 20 s."""
    alike = {"groups.*.edge.backhaul": {"rate": "10Mbit", "delay": "5ms"}}
    for name, keys in {"like-the-clients": alike, "slow": {}}.items():
        keys = {"transport": "fountain", **keys}
        summary = testbed.run(SCENARIO, keys, out=folder / name, quiet=True).attrs["summary"]
        for direction in DIRECTIONS:
            for key in ("payload_bytes", "air_bytes"):
                share = summary["backhaul"][direction][key] / summary[direction][key]
                check = f"{name} backhaul's share, {direction} {key}"
                yield Result(check, f"{share:.4f}", "0.1, within 5%", abs(share - 0.1) <= 0.005)


def edge_rounds(folder: Path) -> Iterator[Result]:
    """Means over 3 seeds, with their 95% intervals. About 2 minutes."""
    runs = testbed.sweep(SCENARIO, out=folder, jobs=1, run_reports=False, quiet=True)
    if (runs["status"] != "completed").any():
        raise testbed.RunError(f"Some runs did not complete. See {folder / 'report.html'}.")
    runs["edge_rounds"] = runs["case"].str.split().str[0].astype(int)
    x = Axis("Edge rounds", log=True, ticks=sorted(set(runs["edge_rounds"])))
    for key, (name, unit) in COSTS.items():
        series = []
        for partition, label in PARTITIONS.items():
            points = []
            for rounds, rows in runs[runs["config.partition"] == partition].groupby("edge_rounds"):
                costs, check = rows[f"target.{key}"], f"{label}, {rounds} edge rounds: {name}"
                if missed := costs.isna().sum():
                    yield Result(check, f"{missed} of {len(costs)} never reach the target")
                else:
                    points.append(mean_point(rounds, costs))
                    yield Result(check, f"{with_interval(costs, 2)} {unit}")
            series.append(Series(label, points))
        y = Axis(f"{name.capitalize()} to target ({unit})", from_zero=True)
        save(Chart(f"edge-rounds-{name}", x, y, series), folder / "figures")


if __name__ == "__main__":
    run_parts("edges", [backhaul, edge_rounds], (58, 30, 14))
