"""The report of one run."""

import math
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from testbed.core.nodes import DIRECTIONS
from testbed.results import wording
from testbed.results.charts import Axis, Chart, Point, Series
from testbed.results.files import Row
from testbed.results.report import captions, labels
from testbed.results.report.client_figures import distributions
from testbed.results.report.curves import learning_curves, sends_packets
from testbed.results.report.maps import cell_maps, topology
from testbed.results.report.page import Figure, Page, Section, Table
from testbed.results.report.tables import first_rows, link_table, record_table, trace_table
from testbed.results.stored import ARRIVED, StoredRun
from testbed.results.target import spent_until
from testbed.scenario.study import Target

# More than this cannot be told apart. transfers.csv holds all.
_MAX_CLIENTS, _MAX_ROUNDS, _MAX_TRANSFERS = 24, 10, 2000
_ROUND = Axis("Round", whole=True)


def _end(round: Row) -> float:
    apart = round.get("scoring_seconds", 0) + round.get("paused_seconds", 0)
    return round["start"] + round["seconds"] + apart


def timeline(run: StoredRun, lane: str = "client") -> Figure:
    """Each client's download, compute and upload along the run's clock, or each edge's."""
    rounds = run.rounds[:_MAX_ROUNDS]
    round_ends = {row["round"]: _end(row) for row in rounds}
    every = run.transfers if lane == "client" else run.table("backhaul")
    transfers = [row | {"client": row[lane]} for row in every if row["round"] in round_ends]
    taking_part = sorted({row["client"] for row in transfers})
    shown = set(taking_part[:_MAX_CLIENTS])
    transfers = [row for row in transfers if row["client"] in shown]
    drawn = transfers[:_MAX_TRANSFERS]

    unfinished = [row for row in run.clients if row.get("update") == "unfinished"]
    under_way = {(row["round"], row["client"]) for row in unfinished if lane == "client"}
    edges = run.details.get("topology", {}).get("edges", ()) if lane == "edge" else ()
    relays = {edge["edge"] for edge in edges if edge["aggregate"] is not True}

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
        if row["direction"] == "downlink"
        and row["outcome"] in ARRIVED
        and row["client"] not in relays
        for key in [(row["message"], row["client"])]
    ]
    series = [
        Series("download", spans("downlink"), kind="spans"),
        Series("compute" if lane == "client" else "at the edge", computing, kind="spans"),
        Series("upload", spans("uplink"), kind="spans"),
    ]
    x, y = Axis("Time since round 1 began (s)"), Axis(lane.capitalize(), whole=True)
    caption = "For each client, from the top: download, compute (with the codec) and upload."
    if lane == "edge":
        caption = "For each edge, from the top: download, its wait for its clients, and upload."
    if any(row.get("scoring_seconds") for row in rounds):
        caption += " This clock runs on while the server scores the model."
    if len(drawn) < len(transfers):
        caption += f" The first {len(drawn):,} transfers are shown."
    elif len(rounds) < len(run.rounds):
        caption += f" The first {len(rounds)} rounds are shown."
    if len(shown) < len(taking_part):
        caption += f" The first {len(shown)} {lane}s are shown."
    title = "Timeline" if lane == "client" else "Backhaul timeline"
    return Figure(title, Chart(title.lower().replace(" ", "-"), x, y, series, "cut short"), caption)


def compose(run: StoredRun, target: Target | None) -> Page:
    scenario, summary = run.scenario, run.summary
    metric = captions.metric_worth_showing([run], target)
    rounds = [timeline(run), _round_time(run)] if run.rounds else []
    rounds += [_packets(run)] if rounds and sends_packets([run]) else []
    backhaul = summary.get("backhaul")
    if rounds and backhaul and backhaul["downlink"]["payload_bytes"]:
        rounds.insert(1, timeline(run, "edge"))
    learning = list(learning_curves({run.labelled(""): [run]}, metric)) if metric else []
    return Page(
        title=f"{scenario['app']}: {wording.counted(scenario['clients'], 'client')}"
        f" over {run.labelled(run.transport)}",
        findings=list(_findings(run, metric, target)),
        warnings=[
            *summary["fidelity"]["notes"],
            *summary["notices"],
            *captions.earlier_counting([run]),
        ],
        sections=[
            Section("Learning", learning),
            Section("Rounds", rounds),
            Section("Clients", [*cell_maps(run), *topology(run), *distributions(run)]),
            Section("Missed rounds", tables=_missed(run)),
            Section("Traffic", tables=[_traffic(summary)]),
            Section("Traffic on the backhauls", tables=[_traffic(backhaul)] if backhaul else []),
            Section("Records", tables=record_table(run)),
            Section("The link, as asked and as measured", tables=link_table(run)),
            Section("Traces", tables=trace_table([run])),
            Section("Metrics of the last round", tables=_metrics(summary)),
            Section("Settings", tables=[captions.provenance_table([run])]),
        ],
        settings=captions.changed_settings([run]),
    )


def _findings(run: StoredRun, metric: str | None, target: Target | None) -> Iterator[str]:
    summary, updates = run.summary, run.summary["updates"]
    rounds = wording.counted(summary["rounds"], "round")
    if summary["status"] == "failed":
        yield f"The run failed after {rounds}: {summary['error']}"
    elif summary["status"] == "interrupted":
        yield f"The run was interrupted after {rounds}."
    if not run.rounds:
        return
    traffic = [summary[direction] for direction in DIRECTIONS]
    sent = wording.size(sum(each.get("air_bytes", each["wire_bytes"]) for each in traffic))
    cost = f"{wording.duration(summary['seconds'])} and {sent} on the link"
    known = [row for row in run.rounds if metric and not math.isnan(row[metric])]
    name = labels.capitalised(labels.metric(metric or ""))
    if not (metric and known):
        yield f"{rounds} took {cost}."
    elif metric in summary["metrics"]:
        last = wording.metric_value(metric, summary["metrics"][metric])
        yield f"{name} is {last} after {rounds}, {cost}."
    else:
        last = wording.metric_value(metric, known[-1][metric])
        yield f"{name} was last {last}, in round {known[-1]['round']:.0f}. {rounds} took {cost}."
    timeouts = sum(row["timeouts"] > 0 for row in run.rounds)
    expected, unfinished = updates["expected"], run.unfinished_updates
    sentences = {
        f"{updates['delivered']:,} of {wording.counted(expected, 'update')} arrived.": expected,
        f"The run ended with {unfinished:,} still under way.": unfinished,
        f"{timeouts:,} of {rounds} timed out.": timeouts,
    }
    if text := " ".join(sentence for sentence, count in sentences.items() if count):
        yield text
    if (joules := summary.get("energy_joules")) is not None:
        yield f"The clients spent {wording.energy(joules)} in all."
    if summary.get("clock") == "virtual":
        yield "All times are simulated, on the virtual clock."
    yield from captions.scoring([run])
    if target and (spent := spent_until(run.rounds, target)):
        yield (
            f"The target, {captions.goal(target)}, was reached in round {spent.round}, after"
            f" {wording.duration(spent.seconds)} and {wording.size(spent.air_bytes)}."
        )
    elif target:
        yield f"The target, {captions.goal(target)}, was not reached."


def _by_round(run: StoredRun, column: str, label: str, transport: str | None) -> list[Series]:
    points = [Point(row["round"], row[column], cut_short=row["timeouts"] > 0) for row in run.rounds]
    floor = [Point(row["round"], row[f"floor_{column}"]) for row in run.rounds]
    series = [Series(run.labelled(label), points, transport)]
    if not all(math.isnan(point.y) for point in floor):
        series.append(Series(f"floor of {label}", floor, kind="floor", floor_of=[series[0].label]))
    return series


def _round_time(run: StoredRun) -> Figure:
    series = _by_round(run, "seconds", run.transport, run.transport)
    y = Axis("Round time (s)", from_zero=True)
    caption = f"{captions.ROUND_TIME} {captions.FLOOR}" if series[1:] else captions.ROUND_TIME
    return Figure("Round time", Chart("round-time", _ROUND, y, series, "timed out"), caption)


def _packets(run: StoredRun) -> Figure:
    series = _by_round(run, "gnb_packets", "server", None)
    series += _by_round(run, "ue_packets", "clients", None)
    y = Axis("Packets sent a round", from_zero=True)
    caption = "Counted by the link: all that the server and all clients offered to it."
    return Figure("Packets", Chart("packets", _ROUND, y, series, "timed out"), caption)


def _missed(run: StoredRun) -> list[Table]:
    rounds: dict[tuple[int, str, str], list[int]] = defaultdict(list)
    for row in filter(itemgetter("cause"), run.clients):
        rounds[int(row["client"]), row["group"], row["cause"]].append(int(row["round"]))
    rows = [
        (client, group, wording.spans(missed), cause)
        for (client, group, cause), missed in sorted(rounds.items())
    ]
    return first_rows(["Client", "Group", "Rounds", "Cause"], rows, "clients.csv")


def _traffic(summary: dict[str, Any]) -> Table:
    sizes = {
        "raw_bytes": "Messages",
        "payload_bytes": "After the codec",
        "wire_bytes": "Offered to the link",
        "air_bytes": "Sent on the link",
    }
    counts = {"packets": "Packets", "dropped": "Lost", "overflowed": "Overflowed a queue"}
    rows = [
        [name, *(show(summary[direction][key]) for direction in DIRECTIONS)]
        for names, show in ((sizes, wording.size), (counts, wording.number))
        for key, name in names.items()
        if key in summary["uplink"]
    ]
    return Table(["", *map(str.capitalize, DIRECTIONS)], rows)


def _metrics(summary: dict[str, Any]) -> list[Table]:
    rows = [(name, wording.metric_value(name, value)) for name, value in summary["metrics"].items()]
    return [Table(["Metric", "Value"], rows)] if rows else []
