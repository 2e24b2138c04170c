"""Where a run's nodes were: in the radio cell, and in the topology."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any

from testbed.results import wording
from testbed.results.charts import Axis, Chart, Point, Series, share_axis
from testbed.results.files import Row
from testbed.results.report.page import Figure
from testbed.results.stored import StoredRun

_MOST_TRACKS, _MOST_CLIENTS, _MOST_EDGES = 50, 2000, 12
_EAST, _NORTH = Axis("x (m)"), Axis("y (m)")
_ROLES = {True: "edge", False: "relay", "store": "store"}


def cell_maps(run: StoredRun) -> Iterator[Figure]:
    if not (run.folder / "tracks.csv").exists():
        return
    tracks: dict[int, list[Row]] = defaultdict(list)
    for row in run.table("tracks"):
        if row["client"] in tracks or len(tracks) < _MOST_CLIENTS:
            tracks[int(row["client"])].append(row)
    moving = [client for client, track in tracks.items() if track[1:]]
    behind = [
        Series("track", [_at(row) for row in tracks[client]], kind="track")
        for client in moving[:_MOST_TRACKS]
    ]
    stations = Series("base station", _stations(run), kind="sites")
    caption = "A dot is where a client ended."
    if moving[_MOST_TRACKS:]:
        caption += f" Lines are the tracks of the first {_MOST_TRACKS} that moved."
    if len(tracks) == _MOST_CLIENTS < run.scenario["clients"]:
        caption += f" The first {_MOST_CLIENTS:,} clients are shown."

    def shaded(name: str, title: str, scale: Axis, values: Mapping[int, float], how: str) -> Figure:
        dots = [_at(t[-1], shade=values.get(client, math.nan)) for client, t in tracks.items()]
        series = [*behind, Series("client", dots, kind="dots"), stations]
        return Figure(title, Chart(name, _EAST, _NORTH, series, shade=scale), f"{caption} {how}")

    snr = {client: fmean(row["snr_db"] for row in track) for client, track in tracks.items()}
    how = "Its colour is the mean along its track, at full power over the whole band."
    yield shaded("cell-snr", "The cell: SNR", Axis("Uplink SNR (dB)"), snr, how)
    taken = run.details.get("participation", {"asked": (), "delivered": ()})
    pairs = enumerate(zip(taken["asked"], taken["delivered"], strict=True))
    missed = {client: 1 - came / asked for client, (asked, came) in pairs if asked}
    how = "Its colour counts the rounds that asked it to train. A hollow one was never asked."
    yield shaded("cell-missed", "The cell: missed rounds", share_axis("Rounds missed"), missed, how)


def topology(run: StoredRun) -> Iterator[Figure]:
    if not (tree := run.details.get("topology")):
        return
    edges, direct = tree["edges"][:_MOST_EDGES], len(tree["direct_clients"])
    server = Point(0, (len(edges) + bool(direct) - 1) / 2, notes={"label": "server"})
    branches = [
        [
            server,
            Point(1, row, notes={"label": _edge_label(edge)}),
            Point(2, row, notes={"label": wording.counted(len(edge["clients"]), "client")}),
        ]
        for row, edge in enumerate(edges)
    ]
    if direct:
        label = wording.counted(direct, "client")
        branches.append([server, Point(2, len(edges), notes={"label": label})])
    chart = Chart(
        "topology", Axis("Hop"), Axis("Row"), [Series("", b, kind="branch") for b in branches]
    )
    caption = "Under each edge's name are the rate and the delay of its backhaul's uplink."
    if tree["edges"][_MOST_EDGES:]:
        caption += f" The first {_MOST_EDGES} of {len(tree['edges']):,} edges are shown."
    yield Figure("Topology", chart, caption)


def _edge_label(edge: Mapping[str, Any]) -> str:
    link = edge["backhaul"] | edge["backhaul"].get("uplink", {})
    rate = "a trace" if link.get("trace") else link.get("rate")
    figures = ", ".join(str(each) for each in (rate, link.get("delay")) if each)
    return f"{_ROLES[edge['aggregate']]} {edge['group']}\n{figures}"


def _at(row: Row, shade: float = math.nan) -> Point:
    return Point(row["x"], row["y"], shade=shade, notes={"client": int(row["client"])})


def _stations(run: StoredRun) -> list[Point]:
    tree, common = run.details.get("topology"), run.scenario.get("radio")
    groups = [run.scenario["groups"][edge["group"]] for edge in tree["edges"]] if tree else []
    radios = [(common or {}) | group.get("radio", {}) for group in groups]
    if not tree or tree["direct_clients"]:
        radios.append(common)
    return [Point(*radio.get("gnb_position", (0, 0))) for radio in radios if radio]
