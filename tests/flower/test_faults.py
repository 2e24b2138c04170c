"""Clients that fail, and strategies that wait for them."""

from functools import partial

import pytest

from tests.support import run_testbed

TROUBLES = {
    "raise": "ValueError: the data is gone",
    "exit": "SystemExit: 3",
    "vanish": "status 7",
    "kill": "memory",
    "hang": "no reply within 3s",
    "spin": "no reply within 3s",
}


@pytest.fixture
def faulty(run_app):
    return partial(run_app, "faulty")


def lost(run):
    rows = [row for row in run.rows("clients") if row["update"] != "delivered"]
    return {(int(row["round"]), int(row["client"])): row["cause"] for row in rows}


def test_a_failing_client_costs_one_update_and_the_results_name_the_cause(apps, tmp_path):
    troubles = [f"2:{client}:{trouble}" for client, trouble in enumerate(TROUBLES)]
    config = {"troubles": " ".join([*troubles, "3:0:nan"])}
    job = {"app": apps / "faulty", "clients": 7, "round_timeout": "3s", "link": {"delay": "50ms"}}
    run = run_testbed(tmp_path, **job, config=config)
    assert [row["updates_delivered"] for row in run.rows("rounds")] == ["7", "1", "7"]
    causes = lost(run)
    assert causes.keys() == {(2, client) for client in range(6)}
    for client, cause in enumerate(TROUBLES.values()):
        assert cause in causes[2, client]
    assert 'raise ValueError("the data is gone")' in run.output
    assert "in work" in (run.folder / "logs" / "client-4.log").read_text(), "where it hung"
    assert "Round 3: The model holds NaN" in " ".join(run.summary["notices"])


def test_text_that_is_not_utf8_costs_one_update(faulty):
    causes = lost(faulty(config={"troubles": "1:0:latin 2:1:name"}))
    assert causes.keys() == {(1, 0), (2, 1)}
    assert causes[1, 0] == r"train: OSError: cannot read caf\udce9.csv"
    assert "UnicodeEncodeError" in causes[2, 1]


def test_the_run_fails_when_every_client_does(apps, tmp_path):
    config = {"troubles": "2:0:raise 2:1:raise"}
    run = run_testbed(tmp_path, status=1, app=apps / "faulty", config=config)
    assert "Every client failed in round 2" in run.summary["error"]
    assert "client 0, client 1: ValueError: the data is gone" in run.output
    assert len(run.rows("rounds")) == 1


def test_a_legacy_app_goes_on_below_its_minimum_and_takes_clients_back(faulty):
    groups = {
        "shaky": {"clients": [2], "faults": {"crash": 2, "restart": 4}},
        "late": {"clients": [1], "faults": {"join": 3}},
    }
    config = {"legacy": True, "minimum": 3, "troubles": "4:0:raise"}
    run = faulty(clients=3, rounds=5, groups=groups, config=config)
    assert [row["updates_delivered"] for row in run.rows("rounds")] == ["2", "1", "2", "2", "3"]
    assert lost(run).keys() == {(1, 1), (2, 1), (2, 2), (3, 2), (4, 0)}
    assert "wants 3 clients" in " ".join(run.summary["notices"])


@pytest.mark.parametrize("legacy", [False, True])
def test_a_strategy_that_waits_for_more_clients_than_there_are(faulty, legacy):
    run = faulty(status="failed", clients=3, config={"minimum": 5, "legacy": legacy})
    assert "waits for 5 clients, but the scenario has 3" in run.output
    assert "`clients: 5`" in run.output


def test_a_client_whose_link_was_cut_gets_work_again(faulty):
    outage = [{"at": "0s", "loss": "100%"}, {"at": "3s", "loss": 0}]
    groups = {"tunnel": {"clients": [2], "link": {"schedule": outage}}}
    run = faulty(clients=3, rounds=10, round_timeout="1s", groups=groups)
    assert "no reply within 1s" in lost(run)[1, 2]
    delivered = [row for row in run.rows("clients") if row["update"] == "delivered"]
    assert {row["train.partition-id"] for row in delivered if row["client"] == "2"} == {"2.0"}
    first = next(
        row for row in run.rows("transfers") if (row["round"], row["client"]) == ("1", "2")
    )
    assert first["outcome"] == "timeout"


def test_bytes_and_times_stand_apart_and_loss_changes_only_the_link_s(faulty):
    def run(loss):
        config = {"values": 250_000, "fraction": 0.5}
        groups = {"far": {"clients": [0, 3], "link": {"delay": "20ms"}}}
        link = {"loss": loss}
        return faulty(clients=4, rounds=2, compute="300ms", config=config, link=link, groups=groups)

    def sizes(run):
        columns = ("round", "client", "direction", "kind", "raw_bytes", "payload_bytes")
        return sorted([row[column] for column in columns] for row in run.rows("transfers"))

    clean, lossy = run(0), run("10%")
    assert len(sizes(clean)) == 8
    assert sizes(lossy) == sizes(clean), "the same clients are sampled"
    assert all(1_000_000 < int(size[-1]) < 1_000_500 for size in sizes(clean))
    assert lossy.summary["model_sha256"] == clean.summary["model_sha256"]
    assert lossy.summary["uplink"]["wire_bytes"] > 1.1 * lossy.summary["uplink"]["payload_bytes"]
    trained = [row for row in lossy.rows("clients") if row["update"] == "delivered"]
    assert all(float(row["compute_seconds"]) >= 0.3 for row in trained)
