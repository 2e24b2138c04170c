"""Writes the dashboards' JSON. Usage: python docker/grafana/build_dashboards.py [FOLDER]

A run's series end when its command does, so every query looks back for the last value.
"""

import sys
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders import bargauge, common, prometheus, stat, timeseries
from grafana_foundation_sdk.builders.dashboard import Dashboard, FieldColor, QueryVariable
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import VizOrientation
from grafana_foundation_sdk.models.dashboard import (
    DataSourceRef,
    FieldColorModeId,
    VariableOption,
    VariableRefresh,
    VariableSort,
)

PROMETHEUS = DataSourceRef("prometheus", "prometheus")


def _series(metric: str, *matchers: str) -> str:
    return "testbed_" + metric + "{" + ", ".join(['run=~"$run"', *matchers]) + "}"


def final(metric: str, *matchers: str) -> str:
    return f"last_over_time({_series(metric, *matchers)}[$__range])"


def recent(metric: str, *matchers: str) -> str:
    return f"last_over_time({_series(metric, *matchers)}[$__rate_interval])"


def rate(metric: str) -> str:
    return f"rate({_series(metric)}[$__rate_interval])"


def quantile(share: float, histogram: str, by: str) -> str:
    buckets = final(f"{histogram}_bucket")
    return f"histogram_quantile({share}, sum by (le, {by}) ({buckets}))"


def _panel(panel: Any, title: str, unit: str, query: prometheus.Dataquery) -> Any:
    colours = FieldColor().mode(FieldColorModeId.PALETTE_CLASSIC)
    panel = panel.title(title).unit(unit).color_scheme(colours)
    return panel.datasource(PROMETHEUS).with_target(query.ref_id("A"))


def _last_value(panel: Any, title: str, unit: str, expression: str, legend: str) -> Any:
    query = prometheus.Dataquery().expr(expression).legend_format(legend).instant()
    last = common.ReduceDataOptions().calcs(["lastNotNull"])
    return _panel(panel.reduce_options(last), title, unit, query)


def number(title: str, unit: str, expression: str, legend: str = "") -> Any:
    return _last_value(stat.Panel().span(4).height(4), title, unit, expression, legend)


def bars(title: str, unit: str, expression: str, legend: str = "{{run}}") -> Any:
    panel = bargauge.Panel().span(12).height(8).min(0).orientation(VizOrientation.HORIZONTAL)
    return _last_value(panel, title, unit, expression, legend)


def lines(title: str, unit: str, expression: str, legend: str) -> Any:
    query = prometheus.Dataquery().expr(expression).legend_format(legend).range()
    panel = timeseries.Panel().span(12).height(8)
    return _panel(panel.legend(common.VizLegendOptions().show_legend(True)), title, unit, query)


def _choice(name: str, metric: str, label: str) -> QueryVariable:
    variable = QueryVariable(name).id(name).datasource(PROMETHEUS)
    variable.query(f"label_values({metric}, {label})")
    return variable.refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)


def _dashboard(uid: str, title: str, since: str, variables: list[Any], panels: list[Any]) -> Any:
    board = Dashboard(title).uid(uid).tags(["testbed"]).time(since, "now").refresh("5s")
    for number, panel in enumerate(panels, start=1):
        board.with_panel(panel.id(number))
    return board.variables(variables).build()


def live() -> Any:
    lane, way = "client {{client}} {{direction}}", "{{direction}}"
    backhaul = "edge {{edge}} {{direction}}"
    sent = f"({recent('client_packets_total')} - {recent('client_overflowed_packets_total')})"
    round_time = (
        f"{recent('round_duration_seconds_sum')} / {recent('round_duration_seconds_count')}"
    )
    panels = [
        number("Round", "none", final("round")),
        number("Updates delivered", "none", final("updates_delivered_total")),
        number("Updates lost", "none", final("updates_lost_total")),
        number("Clients absent", "none", final("absent_clients")),
        number("Bytes on the link", "decbytes", final("air_bytes_total"), way),
        number("Compression ratio", "none", final("compression_ratio"), way),
        lines("The app's metrics", "none", recent("app_metric"), "{{name}}"),
        lines("Mean round time so far", "s", round_time, "round"),
        lines("Traffic sent", "bps", f"8 * {rate('client_air_bytes_total')}", lane),
        lines("Packets offered", "pps", rate("packets_total"), way),
        lines(
            "Share of packets lost so far",
            "percentunit",
            f"{recent('client_dropped_packets_total')} / {sent}",
            lane,
        ),
        lines("Packets that overflowed", "none", recent("client_overflowed_packets_total"), lane),
        lines("Energy of all clients so far", "joule", recent("energy_joules_total"), "energy"),
        lines("Uplink SNR", "dB", recent("client_snr_db"), "client {{client}}"),
        lines("Backhaul traffic", "bps", f"8 * {rate('backhaul_air_bytes_total')}", backhaul),
        bars("Edges that are up", "none", final("edge_up"), "edge {{edge}}"),
        *(
            bars(title, "s", quantile(share, "transfer_duration_seconds", "direction"), way)
            for title, share in {
                "Median transfer time, from buckets": 0.5,
                "95th percentile of transfer time, from buckets": 0.95,
            }.items()
        ),
    ]
    run = _choice("run", "testbed_round", "run").sort(VariableSort.ALPHABETICAL_DESC)
    return _dashboard("testbed-live", "Testbed: one run", "now-5m", [run], panels)


def compare() -> Any:
    def mean(histogram: str) -> str:
        total, count = (final(f"{histogram}_{part}") for part in ("sum", "count"))
        return f"sum by (run) ({total}) / sum by (run) ({count})"

    def both_ways(metric: str) -> str:
        return f"sum by (run) ({final(metric)})"

    chosen = 'name="$metric"'
    dropped = f"{both_ways('dropped_packets_total')} / {both_ways('packets_total')}"
    ratio = f"{both_ways('raw_bytes_total')} / {both_ways('payload_bytes_total')}"
    panels = [
        lines("$metric", "none", recent("app_metric", chosen), "{{run}}"),
        bars("$metric in the last round", "none", final("app_metric", chosen)),
        bars("Mean round time", "s", mean("round_duration_seconds")),
        bars("Mean transfer time", "s", mean("transfer_duration_seconds")),
        bars("Bytes on the link", "decbytes", both_ways("air_bytes_total")),
        bars("Bytes on the backhauls", "decbytes", both_ways("backhaul_air_bytes_total")),
        bars("Energy of all clients", "joule", final("energy_joules_total")),
        bars("Mean uplink SNR", "dB", f"avg by (run) ({final('client_snr_db')})"),
        bars("Packets offered", "short", both_ways("packets_total")),
        bars("Share of packets lost", "percentunit", dropped),
        bars("Compression ratio", "none", ratio),
        bars("Updates lost", "none", final("updates_lost_total")),
        bars("Rounds finished", "none", final("round_duration_seconds_count")),
    ]
    runs = _choice("run", "testbed_round", "run").multi(True).include_all(True).all_value(".*")
    runs.current(VariableOption(True, "All", "$__all"))
    metric = _choice("metric", "testbed_app_metric", "name")
    metric.current(VariableOption(True, "server.accuracy", "server.accuracy"))
    title = "Testbed: runs side by side"
    return _dashboard("testbed-compare", title, "now-6h", [runs, metric], panels)


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "dashboards"
    for build in (live, compare):
        text = JSONEncoder(indent=1, sort_keys=True).encode(build())
        (folder / f"{build.__name__}.json").write_text(text + "\n")
