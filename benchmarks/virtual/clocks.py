"""The same scenarios on both clocks. TESTBED_BENCH_CASES=a,b picks some by name."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.table import Result, show
from benchmarks.virtual.measure import run
from testbed.core.nodes import DIRECTIONS
from testbed.results.charts import Series
from testbed.results.styles import styles_for

MEDIAN, WORST, LEAST_CASES = 0.05, 0.10, 20
_LINK = {"rate": "5Mbit", "delay": "20ms"}
_TRACE = {"file": Path(__file__).with_name("capacity.csv"), "step": "250ms", "unit": "Mbit"}


def _case(
    transport: str,
    size: int = 250_000,
    rounds: int = 6,
    clients: int = 4,
    link: Any = None,
    **more: Any,
) -> dict[str, Any]:
    job = {"app": "payload", "clients": clients, "rounds": rounds, "config": {"bytes": size}}
    return job | {"compute": "100ms", "transport": transport, "link": _LINK | (link or {})} | more


_OUTAGE = [{"at": "1.2s", "loss": 1}, {"at": "2.2s", "loss": 0.05}]
_STRAGGLER = {"slow": {"clients": [0], "link": {"uplink": {"rate": "200kbit"}}}}
CASES = {
    "fountain-clean": _case("fountain"),
    "fountain-loss-10": _case("fountain", link={"loss": 0.1}),
    "fountain-loss-50": _case("fountain", 150_000, link={"loss": 0.5}),
    "fountain-bursts": _case("fountain", link={"loss": 0.1, "burst": "5 packets"}),
    "fountain-fades": _case("fountain", link={"loss": 0.1, "burst": "20ms"}),
    "fountain-jitter": _case("fountain", link={"loss": 0.05, "jitter": "5ms", "corrupt": 0.01}),
    "fountain-3g": _case(
        "fountain", 60_000, 4, link={"rate": None, "delay": None, "profile": "3g", "loss": 0.1}
    ),
    "fountain-fast": _case("fountain", 2_000_000, clients=2, link={"rate": "40Mbit", "loss": 0.02}),
    "fountain-cell": _case(
        "fountain", clients=6, rounds=5, link={"loss": 0.1}, cell={"rate": "20Mbit"}
    ),
    "fountain-trace": _case("fountain", link={"rate": None, "trace": _TRACE, "loss": 0.05}),
    "fountain-outage": _case("fountain", link={"loss": 0.05, "schedule": _OUTAGE}),
    "fountain-timeout": _case("fountain", rounds=4, round_timeout="1.6s", groups=_STRAGGLER),
    "stop-loss-10": _case("fountain-stop", link={"loss": 0.1}),
    "stop-loss-30": _case("fountain-stop", rounds=5, link={"loss": 0.3}),
    "broadcast-loss-10": _case("broadcast", clients=6, link={"loss": 0.1}),
    "broadcast-cell": _case("broadcast", clients=6, link={"loss": 0.2}, cell={"rate": "20Mbit"}),
    "arq-clean": _case("arq"),
    "arq-loss-10": _case("arq", link={"loss": 0.1}),
    "arq-trace": _case("arq", link={"rate": None, "trace": _TRACE, "loss": 0.02}),
    "udp-clean": _case("udp", link={"queue": "1MB"}),
    "quic-clean": _case("quic", clients=2),
    "quic-timeout": _case("quic", clients=3, rounds=4, round_timeout="1.8s", groups=_STRAGGLER),
    "quic-loss-1": _case("quic", 100_000, 14, 4, link={"loss": 0.01}),
}


def clocks(folder: Path) -> Iterator[Result]:
    """About 5 minutes. Only the cases whose real verdict is `ok` count."""
    names = os.environ.get("TESTBED_BENCH_CASES", ",".join(CASES)).split(",")
    table = pd.DataFrame({name: _both(folder / name, CASES[name]) for name in names}).T
    table = table.infer_objects()
    for key in ("seconds", "bytes"):
        table[f"{key}_off"] = table[f"virtual_{key}"] / table[f"real_{key}"] - 1
    show("the two clocks", table, folder)
    held = table[table["ok"]]
    _plot(held, folder / "clocks.svg")
    measured = f"{len(held)} of {len(table)}"
    yield Result(
        "scenarios with a real verdict of ok", measured, str(LEAST_CASES), len(held) >= LEAST_CASES
    )
    if held.empty:
        return
    same = held["same_model"]
    yield Result("the same model_sha256", f"{same.sum()} of {len(held)}", "all", same.all())
    for key, check in (("seconds", "mean round time"), ("bytes", "bytes")):
        off = held[f"{key}_off"].abs()
        measured = f"{off.median():.1%} at the median, {off.max():.1%} at worst ({off.idxmax()})"
        met = off.median() <= MEDIAN and off.max() <= WORST
        yield Result(f"the clocks' {check}", measured, f"{MEDIAN:.0%}, {WORST:.0%}", met)


def _both(folder: Path, scenario: dict[str, Any]) -> dict[str, Any]:
    real, virtual = (run(folder / c, **scenario, clock=c)[1] for c in ("real", "virtual"))
    row = {"transport": scenario["transport"], "ok": real["fidelity"]["ok"]}
    row["same_model"] = real["model_sha256"] == virtual["model_sha256"]
    for clock, summary in (("real", real), ("virtual", virtual)):
        row[f"{clock}_seconds"] = summary["seconds"] / summary["rounds"]
        row[f"{clock}_bytes"] = sum(summary[way]["wire_bytes"] for way in DIRECTIONS)
    return row


def _plot(table: pd.DataFrame, file: Path) -> None:
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    groups = dict(list(table.groupby("transport", sort=False)))
    styles = styles_for([Series(name, [], transport=name) for name in groups]) if groups else []
    panels = ("seconds", "Mean round time (s)", 1), ("bytes", "Bytes on the wire (MB)", 1e6)
    for axes, (key, title, unit) in zip(figure.subplots(1, 2), panels, strict=True):
        top = 1.1 * max(table[f"real_{key}"], default=unit) / unit
        band = [0, top * (1 - MEDIAN)], [0, top * (1 + MEDIAN)]
        axes.fill_between([0, top], *band, color="#e6e6e6", label=f"within {MEDIAN:.0%}")
        for (name, rows), style in zip(groups.items(), styles, strict=True):
            points = rows[f"real_{key}"] / unit, rows[f"virtual_{key}"] / unit
            axes.scatter(*points, 22, style.colour, marker=style.marker, label=name)
        axes.set(
            title=title, xlabel="real clock", ylabel="virtual clock", xlim=(0, top), ylim=(0, top)
        )
    figure.axes[0].legend(frameon=False)
    figure.savefig(file, metadata={"Date": None})
