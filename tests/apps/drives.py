"""A made-up drive test, in which the cell all but settles the signal."""

import numpy as np
import pandas as pd

DESCRIPTION = """
name = "Toy drives"
drive = "trip"
words = ["LTE", "5G"]
clients = {cell = "cell"}
missing = {rsrp = [-200]}

[groups.time]
when = "time"

[groups.configuration]
cell = 0
mode = "text"

[groups.side]
"street name" = "text"
speed = 1

[groups.quality]
rsrp = 0
ping = 2
"""


def drives(rows=400, cells=4):
    rng = np.random.default_rng(0)
    trips, cells = np.arange(rows) * 5 // rows, 1 + rng.integers(cells, size=rows)
    return pd.DataFrame(
        {
            "when": pd.Timestamp("2021-06-02 09:58:00")
            + pd.to_timedelta(trips * 7200 + np.arange(rows) * 7, unit="s"),
            "trip": trips,
            "cell": cells,
            "mode": np.where(cells > 2, "5G", "LTE"),
            "street name": rng.choice(["Süd", "Öd, 東", ""], rows),
            "speed": rng.uniform(0, 90, rows).round(1),
            "rsrp": -50 - 10 * cells - rng.integers(2, size=rows),
            "ping": np.where(rng.random(rows) < 0.3, np.nan, 1000.25 + cells),
        }
    )


def ucc_like():
    """Such drives under the names of the UCC logs, and in their spelling of time."""
    names = {"trip": "file", "cell": "RAWCELLID", "mode": "NetworkMode"}
    table = drives(40, cells=5).rename(columns=names)
    others = ["Latitude", "Longitude", "RSRQ", "RSSI", "SNR", "CQI", "DL_bitrate", "UL_bitrate"]
    moments = table["when"].dt.strftime("%Y.%m.%d_%H.%M.%S")
    return table.assign(Timestamp=moments, State="D", **dict.fromkeys(others, 1))


def own_config(folder, table=None, description=DESCRIPTION):
    (drives() if table is None else table).to_csv(folder / "drives.csv", index=False)
    (folder / "drives.toml").write_text(description, "utf-8")
    files = {"table": folder / "drives.csv", "description": folder / "drives.toml"}
    return {"dataset": "own"} | {key: str(file) for key, file in files.items()}
