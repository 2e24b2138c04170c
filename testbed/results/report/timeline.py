"""Each client's download, compute and upload along the run's clock."""

import math

from testbed.results.charts import Axis, Chart, Point, Series
from testbed.results.files import Row
from testbed.results.report.page import Figure
from testbed.results.stored import StoredRun

# More than this cannot be told apart. transfers.csv holds all.
_MAX_CLIENTS, _MAX_ROUNDS, _MAX_TRANSFERS = 24, 10, 2000
_CAME = ("delivered", "partial")


def _end(round: Row) -> float:
    apart = round.get("scoring_seconds", 0) + round.get("paused_seconds", 0)
    return round["start"] + round["seconds"] + apart


def timeline(run: StoredRun) -> Figure:
    rounds = run.rounds[:_MAX_ROUNDS]
    round_ends = {row["round"]: _end(row) for row in rounds}
    transfers = run.table("transfers", lambda row: row["round"] in round_ends)
    taking_part = sorted({row["client"] for row in transfers})
    shown = set(taking_part[:_MAX_CLIENTS])
    transfers = [row for row in transfers if row["client"] in shown]
    drawn = transfers[:_MAX_TRANSFERS]

    unfinished = run.table("clients", lambda row: row.get("update") == "unfinished")
    under_way = {(row["round"], row["client"]) for row in unfinished}

    def given_up(transfer: Row) -> float:
        """An asynchronous app waits beyond the round in which it asked."""
        waited = (transfer["round"], transfer["client"]) in under_way
        return _end(run.rounds[-1]) if waited else round_ends[transfer["round"]]

    def spans(direction: str) -> list[Point]:
        return [
            Point(
                row["start"],
                row["client"],
                high=max(row["start"], given_up(row)) if math.isnan(row["end"]) else row["end"],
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
            high=replied_at.get(key, max(row["end"], given_up(row))),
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
    if any(row.get("scoring_seconds") for row in rounds):
        caption += " This clock runs on while the server scores the model."
    if len(drawn) < len(transfers):
        caption += f" The first {len(drawn):,} transfers are shown."
    elif len(rounds) < len(run.rounds):
        caption += f" The first {len(rounds)} rounds are shown."
    if len(shown) < len(taking_part):
        caption += f" The first {len(shown)} clients are shown."
    return Figure("Timeline", Chart("timeline", x, y, series, "cut short"), caption)
