import csv
import gc
import json
import math
import random
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from testbed.core.events.learning import (
    OVERDUE,
    ClientWorked,
    ReplyMissed,
    RoundEnded,
    RoundStarting,
    StaleUpdate,
)
from testbed.core.events.link import Counts, LinkCounters, StartClock
from testbed.core.events.run import ClientLost, Failed, RunEnded
from testbed.core.events.transport import Arrived
from testbed.core.text import unguarded
from testbed.results.files import read_csv, write_csv
from testbed.results.progress import Progress
from testbed.results.recorder import Recorder
from tests.results.fabricate import BYTES, CLOCK, draft, learning, record, run_events, transfer
from tests.support import Run

TWO_CLIENTS = draft().resolve()
TABLES = ("rounds", "transfers", "clients")


def recorded(folder, events, scenario=TWO_CLIENTS):
    return Run(record(folder, scenario, events), 0, "")


def test_rows_hold_the_contract_and_add_up_to_the_summary(tmp_path):
    run = recorded(tmp_path, run_events(2, [2.0, 4.0], learning))
    assert list(run.rows("transfers")[0].items())[:10] == [
        ("round", "1"),
        ("client", "0"),
        ("direction", "downlink"),
        ("kind", "train"),
        ("raw_bytes", str(2 * BYTES)),
        ("payload_bytes", str(BYTES)),
        ("seconds", "0.5"),
        ("codec_seconds", "0.75"),
        ("transport_cpu_seconds", "0.625"),
        ("outcome", "delivered"),
    ]
    summary = run.summary
    assert (summary["format"], summary["status"], summary["seconds"]) == (1, "completed", 6.0)
    assert summary["updates"] == {"expected": 4, "delivered": 4}
    assert summary["metrics"] == {"server.accuracy": 0.75}
    assert summary["uplink"]["payload_bytes"] == 4 * BYTES
    assert [row["gnb_packets"] for row in run.rows("rounds")] == ["100", "100"]
    assert summary["downlink"]["packets"] == 200
    assert [row["compute_seconds"] for row in run.rows("clients")] == ["1.0", "1.0", "2.0", "2.0"]


@settings(max_examples=20)
@given(st.integers())
def test_the_order_in_which_clients_and_modems_speak_changes_nothing(tmp_path_factory, seed):
    events = list(run_events(2, [2.0, None, 1.0]))
    expected = recorded(tmp_path_factory.mktemp("ordered"), events)

    def from_elsewhere(event):
        name = type(event).__name__
        uplink = name == "MessageSent" and event.direction == "uplink"
        return uplink or name in ("Arrived", "SendEnded", "MessageDecoded", "ClientWorked")

    chance = random.Random(seed)
    mixed = [event for event in events if not from_elsewhere(event)]
    for event in filter(from_elsewhere, events):
        mixed.insert(chance.randrange(1, len(mixed)), event)
    run = recorded(tmp_path_factory.mktemp("mixed"), mixed)
    assert [run.rows(table) for table in TABLES] == [expected.rows(table) for table in TABLES]
    assert run.summary | {"wall_seconds": 0} == expected.summary | {"wall_seconds": 0}


def test_memory_does_not_hold_the_rounds_that_are_over(tmp_path):
    recorder, held = Recorder(draft(clients=16).resolve(), tmp_path), []
    tracemalloc.start()
    for event in run_events(16, [1.0] * 60):
        recorder.handle(event)
        if event in (RoundStarting(20), RoundStarting(60)):
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert (held[1] - held[0]) / 40 < 3000  # A round's events take ten times that.


def test_a_run_that_dies_leaves_its_finished_rounds(tmp_path):
    events = list(run_events(2, [2.0, None, 1.0]))
    run = recorded(tmp_path, events[: events.index(RoundStarting(3)) + 1])
    assert (run.summary["status"], run.summary["rounds"]) == ("interrupted", 2)
    assert [len(run.rows(table)) for table in TABLES] == [2, 6, 4]


def test_a_lost_update_is_named_and_has_no_time(tmp_path):
    run = recorded(tmp_path, run_events(2, [None]))
    assert {(row["outcome"], row["seconds"]) for row in run.rows("transfers")} == {("timeout", "")}
    assert [(row["update"], row["cause"]) for row in run.rows("clients")] == [
        ("lost", "train: no reply within 5s")
    ] * 2
    assert (run.rows("rounds")[0]["timeouts"], run.rows("rounds")[0]["floor_seconds"]) == ("2", "")


def test_only_the_receiver_decides_the_outcome(tmp_path):
    events = [
        StartClock(CLOCK),
        *transfer(1, 0, "downlink", CLOCK, None),
        Arrived(1, 0, "downlink", CLOCK + 1, True, 0),
        *transfer(1, 0, "uplink", CLOCK, None),
        Arrived(1, 0, "uplink", CLOCK + 1, False, math.nan),
        transfer(1, 1, "downlink", CLOCK, None)[0],
        ClientLost(1, "it crashed"),
        RunEnded("completed"),
    ]
    rows = recorded(tmp_path, events).rows("transfers")
    assert [row["outcome"] for row in rows] == ["delivered", "partial", "error"]
    assert rows[1]["transport_cpu_seconds"] == ""


def test_late_metrics_get_a_column_and_nan_stays_out_of_the_json(tmp_path):
    events = list(
        run_events(2, [1.0, 1.0], lambda round: {"server.x": math.nan} if round > 1 else {})
    )
    for name, cut in (("whole", events), ("killed", [*events[:-1], RoundStarting(3)])):
        run = recorded(tmp_path / name, cut)
        assert [row["server.x"] for row in run.rows("rounds")] == ["", "nan"]
        text = (run.folder / "summary.json").read_text()
        assert json.loads(text, parse_constant=pytest.fail)["metrics"] == {"server.x": None}


def test_an_infinite_metric_is_never_shown_as_nan(tmp_path, capsys):
    sinks = [Recorder(TWO_CLIENTS, tmp_path), Progress(TWO_CLIENTS, tmp_path)]
    for event in run_events(2, [1.0], lambda _: {"server.loss": math.inf, "server.x": -math.inf}):
        for sink in sinks:
            sink.handle(event)
    summary = json.loads((tmp_path / "summary.json").read_text(), parse_constant=pytest.fail)
    assert summary["metrics"] == {"server.loss": "Infinity", "server.x": "-Infinity"}
    assert Run(tmp_path, 0, "").rows("rounds")[0]["server.x"] == "-inf"
    assert "  server.loss inf\n  server.x -inf\n" in capsys.readouterr().out


def test_air_bytes_stand_beside_wire_bytes(tmp_path):
    scenario = draft(target={"metric": "server.accuracy", "value": 0.5}).resolve()
    run = recorded(tmp_path, run_events(2, [1.0, 1.0], learning), scenario)
    sent = [(row["gnb_air_bytes"], row["ue_air_bytes"]) for row in run.rows("rounds")]
    assert sent == [("140000", "140000")] * 2
    assert run.summary["uplink"]["air_bytes"] == run.summary["target"]["air_bytes"] == 280_000


@pytest.mark.parametrize(("transport", "ok"), [("udp", False), ("fountain", True)])
def test_overflow_that_nothing_repairs_fails_the_verdict(tmp_path, transport, ok):
    counters = LinkCounters(Counts(100, 100_000, 0, 8, 92_000), Counts(), [], [])
    scenario = draft(transport=transport).resolve()
    verdict = recorded(tmp_path, [counters, RunEnded("completed")], scenario).summary["fidelity"]
    assert verdict["ok"] == ok
    assert ok or verdict["notes"][0].startswith("8.0% of the uplink overflowed")


def test_an_update_is_unfinished_until_it_arrives_however_the_run_ends(tmp_path):
    events = [
        RoundStarting(1),
        StartClock(CLOCK),
        *(transfer(1, client, "downlink", CLOCK, None)[0] for client in (0, 1)),
        RoundEnded(1, CLOCK, 1.0, 1.0, 2, 0, {}, updates_open=2, awaited=(0, 1)),
        RoundStarting(2),
        StaleUpdate(0, 1),
        RoundEnded(2, CLOCK + 1, 1.0, 1.0, 0, 1, {}, updates_open=1),
        RunEnded("interrupted"),
    ]
    run = recorded(tmp_path, events)
    assert [row["update"] for row in run.rows("clients")[:2]] == ["delivered", "unfinished"]
    assert run.summary["updates"] == {"expected": 2, "delivered": 1, "unfinished": 1}


def test_the_floor_follows_loss_rate_and_delay(tmp_path):
    link = {"loss": 0.5, "rate": "1Mbit", "delay": "10ms", "uplink": {"loss": 0}}
    (row,) = recorded(tmp_path, run_events(2, [1.0]), draft(link=link).resolve()).rows("rounds")
    assert (float(row["floor_gnb_packets"]), float(row["floor_ue_packets"])) == (40, 20)
    assert float(row["floor_seconds"]) == pytest.approx(0.24 + 0.12 + 0.02)


@pytest.mark.parametrize(
    ("metric", "value", "round"),
    [("server.accuracy", 0.75, 2), ("server.accuracy", 0.99, None), ("server.loss", 0.2, 3)],
)
def test_target(tmp_path, metric, value, round):
    events = run_events(2, [1.0] * 3, lambda n: learning(n) | {"server.loss": 0.5**n})
    scenario = draft(target={"metric": metric, "value": value}).resolve()
    target = recorded(tmp_path, events, scenario).summary["target"]
    assert (target.get("round"), target.get("seconds")) == (round, round)
    assert target.get("wire_bytes") == (round and round * 300_000)


def test_a_target_on_a_misspelt_metric_is_named(tmp_path):
    scenario = draft(
        target={"metric": "server.acuracy", "value": 0.5, "direction": "maximize"}
    ).resolve()
    (notice,) = recorded(tmp_path, run_events(2, [1.0], learning), scenario).summary["notices"]
    assert "Did you mean 'server.accuracy'" in notice


@given(st.text("'=+-@ \t\r\n\",;a1é", min_size=1))
def test_text_is_never_a_formula_and_reads_back(tmp_path_factory, text):
    file = tmp_path_factory.getbasetemp() / "text.csv"
    write_csv(file, [{text: text, "number": -1.5}])
    (title, _), (cell, number) = read_csv(file)
    assert not cell.lstrip().startswith(tuple("=+-@"))
    assert (unguarded(title), unguarded(cell), number) == (text, text, "-1.5")


def test_a_group_named_like_a_formula_stays_text(tmp_path):
    scenario = draft(groups={"=1+1": {"clients": [0]}}).resolve()
    record(tmp_path, scenario, run_events(2, [1.0]))
    with (tmp_path / "clients.csv").open() as file:
        assert [row["group"] for row in csv.DictReader(file)] == ["'=1+1", ""]


def test_the_terminal_gets_causes_tracebacks_and_the_warning_first(tmp_path, capsys):
    sinks = [Recorder(TWO_CLIENTS, tmp_path), Progress(TWO_CLIENTS, tmp_path)]
    events = [
        *list(run_events(2, []))[:1],
        RoundStarting(1),
        ClientWorked(0, 1, "train", CLOCK, 2.0, 1.0, {}),
        *(ReplyMissed(client, 1, "train", "[bold] broke", "Traceback: one") for client in (0, 1)),
        RoundEnded(1, CLOCK, 2.0, 2.0, 2, 0, {"server.accuracy": 0.5}),
        Failed("boom", "Traceback: two"),
        RunEnded("failed", "boom"),
    ]
    for event in events:
        for sink in sinks:
            sink.handle(event)
    out, errors = capsys.readouterr()
    assert errors.splitlines() == ["Traceback: one", "Traceback: two"]
    assert "\x1b" not in out
    assert "0/2 updates  server.accuracy 50.0%" in out
    assert "No train reply from clients 0-1: [bold] broke" in out
    assert out.split("\n\n")[1].startswith("Warning")
    assert out.endswith(f"Results: {tmp_path}\n")


@pytest.mark.parametrize(
    ("cause", "timed_out", "written"),
    [
        ("it went offline", False, "train: it went offline"),
        ("it crashed", False, "train: it crashed"),
        ("no reply within 5s", True, f"train: no reply within 5s; {OVERDUE}"),
    ],
)
def test_the_deadline_is_a_cause_only_where_it_passed(tmp_path, cause, timed_out, written):
    *events, ended = run_events(2, [1.0])
    stopped = ClientWorked(0, 1, "train", CLOCK, 0.25, 0, {}, OVERDUE)
    missed = ReplyMissed(0, 1, "train", cause, timed_out=timed_out)
    run = recorded(tmp_path, [*events, stopped, missed, ended])
    assert run.rows("clients")[0]["cause"] == written
