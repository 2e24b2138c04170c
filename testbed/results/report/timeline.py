"""Each client's download, compute and upload along the run's clock."""

import math

from testbed.results.charts import Axis, Chart, Point, Series
from testbed.results.report.page import Figure
from testbed.results.stored import StoredRun

# More than this cannot be told apart. transfers.csv holds all.
_MAX_CLIENTS, _MAX_ROUNDS, _MAX_TRANSFERS = 24, 10, 2000
_CAME = ("delivered", "partial")


def timeline(run: StoredRun) -> Figure:
    rounds = run.rounds[:_MAX_ROUNDS]
    round_ends = {row["round"]: row["start"] + row["seconds"] for row in rounds}
    transfers = run.table("transfers", lambda row: row["round"] in round_ends)
    taking_part = sorted({row["client"] for row in transfers})
    shown = set(taking_part[:_MAX_CLIENTS])
    transfers = [row for row in transfers if row["client"] in shown]
    drawn = transfers[:_MAX_TRANSFERS]

    def spans(direction: str) -> list[Point]:
        return [
            Point(
                row["start"],
                row["client"],
                high=round_ends[row["round"]] if math.isnan(row["end"]) else row["end"],
                cut_short=row["outcome"] != "delivered",
                notes={"round": int(row["round"]), "kind": row["kind"], "outcome": row["outcome"]},
            )
            for row in drawn
            if row["direction"] == direction
        ]

    replied_at = {
        (row["message"], row["client"]): row["start"]
        for row in transfers
        if row["direction"] == "uplink"
    }
    computing = [
        Point(
            row["end"],
            row["client"],
            high=replied_at.get(key, max(row["end"], round_ends[row["round"]])),
            cut_short=key not in replied_at,
            notes={"round": int(row["round"]), "kind": row["kind"]},
        )
        for row in drawn
        if row["direction"] == "downlink" and row["outcome"] in _CAME
        for key in [(row["message"], row["client"])]
    ]
    series = [
        Series("download", spans("downlink"), kind="spans"),
        Series("compute", computing, kind="spans"),
        Series("upload", spans("uplink"), kind="spans"),
    ]
    x, y = Axis("Time since round 1 began (s)"), Axis("Client", whole=True)
    caption = "For each client, from the top: download, compute (with the codec) and upload."
    if len(drawn) < len(transfers):
        caption += f" The first {len(drawn):,} transfers are shown."
    elif len(rounds) < len(run.rounds):
        caption += f" The first {len(rounds)} rounds are shown."
    if len(shown) < len(taking_part):
        caption += f" The first {len(shown)} clients are shown."
    return Figure("Timeline", Chart("timeline", x, y, series, "cut short"), caption)
