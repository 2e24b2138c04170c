"""Calibrates on one setting of a real 5G cell that ran Flower, and predicts the others.

The times are those of Hayek et al. (arXiv 2504.04678), from the notebooks in
github.com/Net-X-Research-Group/fed5g_analysis: OpenAirInterface at 3.3 GHz, Raspberry Pi clients,
and SqueezeNet, taken as 2.9 MB. Those by bandwidth and by TDD pattern are read off plots.
"""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from scipy import optimize

from benchmarks.table import Result, show
from testbed.core.delivery import Send
from testbed.core.nodes import SERVER
from tests.radio import cells

_MODEL = bytes(2_900_000)
_AIM = 0.3
_ROOM = {"model": "inh", "frequency": "3.3GHz", "distance": "5m", "los": True, "shadowing": False}
_ROOM |= {"fading": "none", "speed": 0}


class Setting(NamedTuple):
    clients: int
    megahertz: int
    tdd: str
    down: float
    up: float
    """Seconds: medians, and means in the series of TDD patterns."""


CALIBRATION = Setting(6, 100, "7:2", 0.89, 2.04)
OTHERS = [
    Setting(3, 100, "7:2", 0.93, 2.67),
    Setting(4, 100, "7:2", 1.06, 2.11),
    Setting(5, 100, "7:2", 1.42, 2.41),
    Setting(6, 20, "7:2", 2.37, 24.5),
    Setting(6, 40, "7:2", 1.15, 5.3),
    Setting(6, 80, "7:2", 1.02, 2.4),
    Setting(6, 100, "2:7", 1.47, 1.25),
    Setting(6, 100, "2:2", 1.37, 1.48),
    Setting(6, 100, "5:4", 1.18, 1.53),
    Setting(6, 100, "3:1", 1.36, 2.65),
]
# One free figure for each direction, which sets its SNR, with the range that is searched.
_FITTED = {"down": ("gnb_power", -60, 0), "up": ("p0", -120, -70)}


def _seconds(setting: Setting, way: str, keys: dict[str, Any]) -> float:
    """The median over the clients, which all start at once."""
    band = {"bandwidth": f"{setting.megahertz}MHz", "tdd": setting.tdd}
    network = cells.cell(_ROOM | band | keys, setting.clients)
    if way == "up":
        cells.upload(network, range(setting.clients), len(_MODEL))
    else:
        network.send(SERVER, Send(1, [_MODEL], {client: [] for client in range(setting.clients)}))
    return statistics.median(cells.arrivals(network).values() or [1e6])


def _calibrate(way: str) -> dict[str, str]:
    key, low, high = _FITTED[way]

    def miss(dbm: float) -> float:
        return _seconds(CALIBRATION, way, {key: f"{dbm:.2f}dBm"}) - getattr(CALIBRATION, way)

    return {key: f"{optimize.bisect(miss, low, high, xtol=0.02):.2f}dBm"}


def real_cell(folder: Path) -> Iterator[Result]:
    rows = [setting._asdict() for setting in (CALIBRATION, *OTHERS)]
    results = []
    for way in _FITTED:
        keys = _calibrate(way)
        for row, setting in zip(rows, (CALIBRATION, *OTHERS), strict=True):
            row[f"predicted {way}"] = _seconds(setting, way, keys)
            row[f"error {way}"] = row[f"predicted {way}"] / row[way] - 1
        errors = [abs(row[f"error {way}"]) for row in rows[1:]]
        hits = sum(error <= _AIM for error in errors)
        text = f"{hits} of {len(errors)} points, median error {statistics.median(errors):.0%}"
        check = f"{way}link, with " + ", ".join(f"{key} {value}" for key, value in keys.items())
        results.append(Result(check, text, f"within {_AIM:.0%}", hits == len(errors)))
    show("measured and predicted seconds", pd.DataFrame(rows), folder)
    yield from results
