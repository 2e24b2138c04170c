import csv
import math
import re
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

import testbed
from testbed.core.errors import InputError
from testbed.core.events.learning import ReplyMissed, RoundEnded
from testbed.core.events.link import LinkCounters
from testbed.results import charts, stored
from testbed.results.files import read_json, write_json
from testbed.results.report import build_report, run_page, sweep_page
from testbed.results.styles import styles_for
from testbed.scenario.study import Target
from tests.results.fabricate import draft, learning, record, record_sweep, run_events

FORMAT_1 = Path(__file__).parent / "format-1"
GRID = {"link.loss": [0.1, 0.5], "transport": ["tcp", "fountain"]}
TCP = f"tcp ({draft(transport='tcp').resolve().written()['transport']['congestion']})"


def page_of(folder, target=None):
    return sweep_page.compose("", stored.read_sweep(folder)[1], target)


def chart_of(page, name):
    figures = (figure for section in page.sections for figure in section.figures)
    return next(figure.chart for figure in figures if figure.chart.name == name)


def points_of(page, name):
    return {series.label: series.points for series in chart_of(page, name).series}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    record_sweep(folder, GRID, repeats=3)
    return folder


def test_the_interval_is_students():
    point = charts.mean_point(0, [1, 2, 3])
    assert (point.y, point.high) == (2, pytest.approx(2 + 4.302653 / 3**0.5))


def test_time_outs_are_shown_and_never_win(sweep):
    page = page_of(sweep)
    tcp = points_of(page, "round-time")[TCP]
    assert [point.cut_short for point in tcp] == [False, True]
    assert (tcp[1].notes["rounds_timed_out"], tcp[1].notes["updates_delivered"]) == (9, 0)
    assert re.fullmatch(r"At packet loss 50%, round time is .* with fountain\.", page.findings[0])
    assert "9 of 9 rounds timed out with tcp" in page.findings[1]


def test_a_cdf_ends_short_by_the_share_that_timed_out(tmp_path):
    record_sweep(tmp_path, {"transport": ["tcp"]}, rounds_of=lambda _: [1.0, None, 2.0, None])
    ((label, points),) = points_of(page_of(tmp_path), "round-time-cdf-1").items()
    assert label == f"{TCP} (2/4 timed out)"
    assert [(point.x, point.y) for point in points] == [(1, 0), (1, 0.25), (2, 0.5)]


def test_lines_over_one_link_share_one_floor(sweep):
    (floor,) = [s for s in chart_of(page_of(sweep), "gnb-packets").series if s.kind == "floor"]
    assert [point.y for point in floor.points] == pytest.approx([20 / 0.9, 40], abs=0.05)


def test_a_target_that_is_not_reached_is_a_lower_bound(sweep):
    reached, missed = (
        points_of(page_of(sweep, Target(value=value)), "bytes-to-target")["fountain"][0]
        for value in (0.75, 0.99)
    )
    assert (reached.y, reached.cut_short) == (pytest.approx(0.56), False)
    assert (missed.y, missed.cut_short) == (pytest.approx(0.84), True)


def test_a_cost_to_a_target_that_runs_missed_is_printed_as_a_bound_and_not_ranked(tmp_path):
    def rounds_of(cell):  # Round 2 reaches the target.
        some = [2.0] * (1, 1, 2)[cell.scenario.seed]
        return {1: [1.0], 2: some, 3: [5.0] * 2}[cell.scenario.clients]

    record_sweep(tmp_path, {"clients": [1, 2, 3]}, repeats=3, rounds_of=rounds_of)
    page = page_of(tmp_path, Target(value=0.75))
    times = [row[4] for row in table_of(page, "All cells")]
    assert times == ["not reached", "> 2.67 s (1 of 3 reached)", "10 s"]
    assert page.findings[:2] == [
        "Time to target is 10 s with clients 3.",
        "Not all runs reached the target, so these are unranked:"
        " 0 of 3 did with clients 1; 1 of 3 did with clients 2.",
    ]
    bound = points_of(page, "time-to-target")["fountain"][1]
    assert bound.cut_short and math.isnan(bound.low) and math.isnan(bound.high)


def test_the_top_has_the_changed_settings_and_the_last_table_all(sweep, tmp_path):
    page = page_of(sweep)
    assert page.settings.keys() == {"app", "rounds", "seed", "link", "transport"}
    assert page.settings["link"] == "loss 10% | 50%"
    everything = "; ".join(" ".join(row) for row in table_of(page, "Settings"))
    for phrase in ("rate 100Mbit", "queue 100ms", "codec none", "clients 2", "bytes 1000000"):
        assert phrase in everything
    changes = {"config": {"bytes": 5}, "codec": {"name": "nnc", "ratio": "1%"}, "seed": 0}
    run = run_of(tmp_path, run_events(2, [1.0]), link={"rate": "100Mbit"}, **changes)
    settings = run_page.compose(run, None).settings
    assert settings.keys() == {"app", "config", "rounds", "codec"}
    assert settings["config"] == "bytes 5"
    assert settings["codec"] == "nnc (ratio 0.01, uplink had no effect, downlink had no effect)"


def test_a_shares_interval_stays_between_none_and_all(tmp_path):
    def rounds_of(cell):
        return [1.0] * (1, 9, 9)[cell.scenario.seed]

    record_sweep(tmp_path, {"transport": ["udp"]}, repeats=3, rounds_of=rounds_of)
    page = page_of(tmp_path)
    (point,) = points_of(page, "metric")["udp"]
    assert 0 < point.low < point.y < point.high == 1
    assert "83.2% (11.8% to 100.0%)" in page.findings[1]


def test_a_costs_interval_stays_above_zero(tmp_path):
    record_sweep(
        tmp_path, {"transport": ["udp"]}, repeats=3, rounds_of=lambda c: [c.scenario.seed + 1.0]
    )
    page = page_of(tmp_path, Target(value=0.5))
    for name in ("round-time", "time-to-target"):
        (point,) = points_of(page, name)["udp"]
        assert (point.low, point.y, point.high) == (0, 2, pytest.approx(4.484138))
    assert page.findings[0] == "Time to target is 2 s (0 s to 4.48 s) with udp."
    assert charts.mean_point(0, [1, 2, 3]).clipped(charts.Axis("Reward")).low < 0


@pytest.mark.parametrize(("cases", "lines"), [(9, [9]), (13, [6, 7])])
def test_no_case_is_left_alone_in_a_figure(tmp_path, cases, lines):
    record_sweep(tmp_path, {}, {f"case {n}": {"clients": n + 1} for n in range(cases)})
    drawn = [figure.chart for section in page_of(tmp_path).sections for figure in section.figures]
    assert [len(chart.series) for chart in drawn if "metric-by-time" in chart.name] == lines


def test_a_transport_keeps_its_colour_and_lines_differ_without_it():
    def looks(*transports):
        return styles_for([charts.Series("", [], transport) for transport in transports])

    assert looks("tcp")[0] == looks("fountain", "tcp")[1] == looks("arq", "quic", "tcp")[2]
    for transports in (("tcp", "tcp", "arq", "arq"), ("tcp", "tcp"), ("tcp", "x.py:A", "y.py:B")):
        assert len({(look.marker, look.dashes) for look in looks(*transports)}) == len(transports)


def test_rates_in_mixed_units_lie_on_one_axis(tmp_path):
    record_sweep(tmp_path, {"link.rate": ["10Mbit", "500kbit", "1Gbit"]})
    chart = chart_of(page_of(tmp_path), "round-time")
    assert chart.x.label == "Link rate (Mbit/s)"
    assert [point.x for point in chart.series[0].points] == [0.5, 10, 1000]


@pytest.mark.parametrize(
    ("values", "ticks"), [([3, 30, 120], [3, 30, 120]), ([1, 2, 5], [1, 2, 5]), ([0, 1, 50], [])]
)
def test_ticks_are_at_the_swept_values_where_they_have_room(tmp_path, values, ticks):
    record_sweep(tmp_path, {"link.delay": [f"{value}ms" for value in values]})
    assert list(chart_of(page_of(tmp_path), "round-time").x.ticks) == ticks


@pytest.mark.parametrize(("ratio", "log"), [(7, False), (9, True)])
def test_curves_whose_bytes_differ_much_lie_on_a_log_axis(tmp_path, ratio, log):
    def rounds_of(cell):
        return [1.0] * (ratio if cell.scenario.transport.name == "udp" else 1)

    record_sweep(tmp_path, {"transport": ["udp", "arq"]}, rounds_of=rounds_of)
    assert chart_of(page_of(tmp_path), "metric-by-uplink-bytes-1").x.log == log


def test_runs_are_compared_and_each_figure_has_its_files(tmp_path):
    folders = [
        record(tmp_path / name / "out", draft().resolve(), run_events(2, [seconds], learning))
        for name, seconds in (("slow", 2.0), ("quick", 1.0))
    ]
    html = build_report(folders, "50%", tmp_path / "both", pdf=True).read_text()
    assert "Time to target is 1 s with quick/out, against 2 s with slow/out." in html
    links = re.findall(r'href="(figures/[^"]+)"', html)
    assert len(links) == 3 * html.count("<figure")
    assert all((tmp_path / "both" / link).stat().st_size for link in links)
    with (tmp_path / "both/figures/time-to-target.csv").open() as file:
        assert [row["Time to target (s)"] for row in csv.DictReader(file)] == ["2.0", "1.0"]
    with pytest.raises(InputError, match="report of their own"):
        build_report(folders, out=folders[0])


def test_a_run_that_failed_before_round_1_has_a_report(tmp_path):
    record(tmp_path, draft().resolve(), [])
    assert "interrupted after 0 rounds" in build_report([tmp_path]).read_text()


def test_a_metric_that_the_last_round_lacks_is_given_with_its_round(tmp_path):
    events = run_events(2, [1.0] * 3, lambda round: learning(round) if round < 3 else {})
    page = run_page.compose(stored.read_run(record(tmp_path, draft().resolve(), events)), None)
    assert page.findings[0].startswith("Test accuracy was last 75.0%, in round 2. 3 rounds took")


@pytest.mark.parametrize("column", ["noise.uplink.power", "train_seconds"])
def test_any_column_can_be_the_target(tmp_path, column):
    record(tmp_path, draft().resolve(), run_events(2, [1, 2], lambda n: {"noise.uplink.power": n}))
    page = run_page.compose(
        stored.read_run(tmp_path), Target(metric=column, value=2, direction="maximize")
    )
    assert "was reached in round 2" in page.findings[-1]


def changed(events, kind, change):
    return [replace(each, **change(each)) if isinstance(each, kind) else each for each in events]


def run_of(folder, events, **document):
    return stored.read_run(record(folder, draft(**document).resolve(), events))


def table_of(page, title):
    return next(section for section in page.sections if section.title == title).tables[0].rows


def test_every_legend_names_the_congestion_control(tmp_path):
    reno = {"transport": {"name": "tcp", "congestion": "reno"}}
    record_sweep(tmp_path / "a", {}, {"old": reno, "new": {}})
    assert list(points_of(page_of(tmp_path / "a"), "bytes")) == ["old, tcp (reno)", "new"]
    record_sweep(tmp_path / "b", {"link.loss": [0, 0.1]}, **reno)
    run = stored.read_sweep(tmp_path / "b")[1][0]
    for page in (page_of(tmp_path / "b"), run_page.compose(run, None)):
        drawn = [s for part in page.sections for f in part.figures for s in f.chart.series]
        labels = [series.label for series in drawn if series.kind in ("line", "steps")]
        assert labels
        assert all("tcp (reno)" in label for label in labels)


def test_bytes_that_overflowed_are_not_called_sent(tmp_path):
    def overflowing(counters):
        counts = counters.uplink
        return {
            "uplink": replace(counts, air_bytes=counts.wire_bytes // 3),
            "downlink": replace(counts, air_bytes=counts.wire_bytes),
        }

    run = run_of(tmp_path, changed(run_events(2, [1.0] * 3, learning), LinkCounters, overflowing))
    page = run_page.compose(run, Target(value=0.75))
    assert "600 kB on the link" in page.findings[0]
    assert page.findings[-1].endswith("in round 2, after 2 s and 400 kB.")
    assert ["Sent on the link", "150 kB", "450 kB"] in table_of(page, "Traffic")
    assert [point.x for point in points_of(page, "metric-by-bytes")[""]] == [200, 400, 600]
    assert [point.x for point in points_of(page, "metric-by-uplink-bytes")[""]] == [50, 100, 150]
    means = sweep_page.compose("", [run], Target(value=0.75))
    assert points_of(means, "bytes")["fountain"][0].y == pytest.approx(0.2)
    assert points_of(means, "bytes-to-target")["fountain"][0].y == pytest.approx(0.4)


def test_scoring_is_told_apart(tmp_path):
    events = run_events(2, [1.0] * 2, learning)
    run = run_of(tmp_path, changed(events, RoundEnded, lambda _: {"scoring_seconds": 3.0}))
    findings = run_page.compose(run, Target(value=0.75)).findings
    assert findings[-2] == "Times leave out 6 s in which the server only scored the model."
    assert "after 2 s" in findings[-1]


def test_unfinished_updates_are_not_lost(tmp_path):
    more = {"updates_expected": 5, "updates_open": 3}
    run = run_of(tmp_path, changed(run_events(2, [1.0]), RoundEnded, lambda _: more))
    findings = run_page.compose(run, None).findings
    assert findings[1] == "2 of 5 updates arrived. The run ended with 3 still under way."
    page = sweep_page.compose("", [run], None)
    assert points_of(page, "delivered")["fountain"][0].y == 1
    assert "2 of 5, 3 unfinished" in table_of(page, "All cells")[0]


def test_a_job_without_training_has_no_word_on_updates(tmp_path):
    none = {"updates_expected": 0, "updates_delivered": 0}
    run = run_of(tmp_path, changed(run_events(2, [1.0]), RoundEnded, lambda _: none))
    assert run_page.compose(run, None).findings == ["1 round took 1 s and 280 kB on the link."]
    assert "Updates delivered" not in [
        f.title for f in sweep_page.compose("", [run], None).sections[0].figures
    ]


def test_an_infinite_metric_is_shown_as_one(tmp_path):
    for name, last in (("diverged", math.inf), ("sound", 0.5)):
        run_of(tmp_path / name, run_events(2, [1.0] * 2, lambda n, x=last: {"server.loss": x**n}))
    assert (
        testbed.load(tmp_path / "diverged").attrs["summary"]["metrics"]["server.loss"] == math.inf
    )
    assert "Loss is inf after 2 rounds" in build_report([tmp_path / "diverged"]).read_text()
    html = build_report([tmp_path / "diverged", tmp_path / "sound"], out=tmp_path).read_text()
    assert "is 0.25 with sound, against inf with diverged." in html


def test_a_trace_is_described_without_its_file(tmp_path):
    (trace := tmp_path / "walk").write_text("0 9\n2 6\n10 1\n")
    run = run_of(tmp_path / "run", run_events(2, [1.0]), link={"trace": str(trace)})
    trace.unlink()
    ((file, form, units, *figures),) = table_of(run_page.compose(run, None), "Traces")
    assert (file, form) == (str(trace), "throughput log")
    assert units.startswith("rates in Mbit/s from column 2, times in s")
    assert figures == ["10 s", "1 Mbit/s", "2 Mbit/s", "6 Mbit/s"]


def test_a_setting_that_touched_nothing_is_not_called_applied(tmp_path):
    run = run_of(tmp_path, run_events(2, [1.0]), codec="topk", weighting="arrival")
    run.details["not_applied"] = {"codec.uplink": "no arrays", "weighting": "no updates"}
    settings = dict(table_of(run_page.compose(run, None), "Settings"))
    assert "uplink had no effect" in settings["codec"]
    assert settings["weighting"] == "arrival (had no effect)"


def test_a_setting_that_was_idle_in_only_some_runs_says_in_how_many(tmp_path):
    record_sweep(tmp_path, {"codec": ["none", "eden"], "transport": ["udp", "fountain"]})
    runs = stored.read_sweep(tmp_path)[1]
    for run in runs:
        idle = run.values == {"codec": "eden", "transport": "udp"}
        run.details["not_applied"] = {"codec.downlink": "it may have holes"} if idle else {}
    settings = sweep_page.compose("", runs, None).settings
    assert settings["codec"] == "none | eden (downlink had no effect in 1 of 2 runs)"


def test_a_direction_is_asked_for_and_a_run_stored_without_one_still_opens(tmp_path):
    target = {"metric": "server.drift", "value": 2, "direction": "minimize"}
    run_of(tmp_path, run_events(2, [1.0] * 3, lambda n: {"server.drift": 4 - n}), target=target)
    assert "at most 1, was reached in round 3" in build_report([tmp_path], "1").read_text()
    details = read_json(tmp_path / "details.json")
    del details["scenario"]["target"]["direction"]
    write_json(tmp_path / "details.json", details)
    assert "The target is left out" in build_report([tmp_path]).read_text()
    with pytest.raises(InputError, match="--direction maximize"):
        build_report([tmp_path], "server.drift=1")
    html = build_report([tmp_path], direction="maximize").read_text()
    assert "at least 2, was reached in round 1" in html


def test_a_very_long_error_reads_back(tmp_path):
    *events, ended = run_events(2, [1.0])
    record(tmp_path, draft().resolve(), [*events, ReplyMissed(0, 1, "train", "x" * 10**6), ended])
    assert stored.read_run(tmp_path).table("clients")[0]["cause"] == f"train: {'x' * 10**6}"


def test_an_app_that_was_edited_between_runs_is_named(sweep):
    _, runs = stored.read_sweep(sweep)
    assert not sweep_page.compose("", runs, None).warnings
    runs[0].summary["inputs"]["app"] = "edited"
    assert sweep_page.compose("", runs, None).warnings == [
        "The runs did not all have the same version of payload."
    ]


def test_a_large_grid_draws_a_bounded_number_of_figures(tmp_path):
    record_sweep(tmp_path, GRID | {"clients": [1, 2], "compute": [f"{n}s" for n in range(1, 17)]})
    page = page_of(tmp_path)
    assert sum(len(section.figures) for section in page.sections) <= 6 * 13
    assert len(next(s for s in page.sections if s.title == "All cells").tables[0].rows) == 128


def test_results_of_format_1_still_open(tmp_path):
    """Never regenerate format-1/: it stands for the folders that users already have."""
    folder = Path(shutil.copytree(FORMAT_1, tmp_path / "sweep"))
    runs = testbed.load(folder)
    assert list(runs["transport"]) == ["tcp", "fountain"]
    assert list(testbed.load(folder, "rounds")["updates_delivered"]) == [0, 0, 2, 2]
    assert "2 of 2 rounds timed out with tcp (bbr)" in (html := build_report([folder]).read_text())
    assert "2 of 2 runs were recorded by release 0.3.0 or earlier" in html
    assert "4 of 4 updates arrived" in build_report([folder / runs["folder"][1]]).read_text()


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("summary.json", lambda text: text.replace('"format": 1', '"format": 2'), "Upgrade"),
        ("summary.json", lambda text: text[:40], "not as testbed wrote it"),
        ("summary.json", lambda text: text.replace('"rounds": 1', '"rounds": "1"'), "rounds"),
        ("summary.json", lambda text: text.replace('"wire_bytes"', '"bytes"'), "wire_bytes"),
        ("details.json", lambda text: text.replace('"scenario"', '"setup"'), "scenario"),
        ("rounds.csv", lambda text: text.replace(",", ";"), "no column 'round'"),
        ("rounds.csv", lambda text: text[:-30], "line 2 has"),
    ],
)
def test_damaged_results_are_named(tmp_path, file, change, cause):
    record(tmp_path, draft().resolve(), run_events(2, [1.0]))
    (tmp_path / file).write_text(change((tmp_path / file).read_text()))
    with pytest.raises(InputError, match=f"{file}.*{cause}"):
        build_report([tmp_path])


def test_bad_folders_and_targets_are_refused(tmp_path, sweep):
    with pytest.raises(InputError, match="holds no results"):
        build_report([tmp_path])
    with pytest.raises(InputError, match=r"Did you mean 'server\.accuracy'"):
        build_report([sweep], "server.acuracy=0.9")
    with pytest.raises(InputError, match="--target: 'high' is not understood"):
        build_report([sweep], "high")
