"""Whole runs through edges, beside the same learning in plain NumPy."""

import json

import pytest

from tests.edges.hierarchy import (
    CLIENTS,
    MEMBERS,
    assert_close,
    fed_avg,
    hier_favg,
    model_of,
    run_edges,
)
from tests.support import ROOT, Run, call_testbed

NORTH, SOUTH = MEMBERS.values()
ALL = range(CLIENTS)
STORE = {"aggregate": "store"}


def column(run, table, name):
    return [float(row[name]) for row in run.rows(table)]


def test_one_edge_round_is_flat_fedavg_from_one_reply_an_edge(tmp_path):
    run = run_edges(tmp_path, config={"server": "Counting"})
    assert_close(model_of(run), fed_avg([ALL] * 3))
    assert column(run, "rounds", "train.replies") == [3] * 3
    assert column(run, "rounds", "train.examples") == [217] * 3
    assert column(run, "rounds", "evaluate.client") == pytest.approx([3] * 3)
    assert run.summary["updates"] == {"expected": 21, "delivered": 21}
    (notice,) = run.summary["notices"]
    assert "Counting's own aggregation" in notice
    assert "aggregate: store" in notice


def test_several_edge_rounds_are_hierfavg_also_in_the_legacy_api(tmp_path):
    link = {"rate": "1Mbit", "delay": "10ms"}
    north, south = {"rounds": 3, "backhaul": link}, {"rounds": 2}
    run = run_edges(tmp_path, north, south, config={"server": "legacy"}, link=link)
    assert_close(model_of(run), hier_favg([[(NORTH, 3), (SOUTH, 2), ([6], 1)]] * 3))
    assert column(run, "edges", "updates_delivered") == [12, 4] * 3
    assert column(run, "rounds", "train_seconds") == pytest.approx([3.1] * 3, abs=0.05)
    assert "fitres.metrics.name" in run.summary["notices"][0]


def test_an_app_that_pulls_gets_a_reply_to_each_message_and_each_clients_arrays(tmp_path):
    run = run_edges(tmp_path, config={"server": "pull"})
    assert_close(model_of(run), fed_avg([ALL] * 3))
    assert column(run, "rounds", "server.updates") == [3] * 3
    assert len(run.rows("backhaul")) == 3 * 2 * 2 * 2  # Rounds, edges, kinds and directions.


def test_a_straggler_or_a_client_that_goes_offline_costs_only_its_own_update(tmp_path):
    groups = {
        "north": {"clients": NORTH, "edge": {"rounds": 2}},
        "south": {"clients": SOUTH, "edge": {"timeout": "5s"}},
    }
    # All go while their edge, in its second round, still waits for client 2.
    groups["north"]["availability"] = [["0s", "12s"]]
    (tmp_path / "slow.csv").write_text("compute\n1s\n1s\n1h\n1s\n6s\n1s\n1s\n")
    run = run_edges(tmp_path, groups=groups, population="slow.csv", round_timeout="20s")
    others = [([1], 1), ([6], 1)]
    assert_close(model_of(run), hier_favg([[([0, 3, 5], 2), *others], others, others]))
    causes = {row["client"]: row["cause"] for row in run.rows("clients") if row["cause"]}
    assert causes.keys() == {"2", "4"}
    assert causes["2"].startswith("train: it went offline")
    assert causes["4"].startswith("train: no reply within its edge's 5s")
    assert column(run, "rounds", "timeouts") == [1] * 3


def test_a_dead_edge_costs_only_its_clients_updates_and_comes_back_in_step(tmp_path):
    north = {"faults": {"crash": 2, "restart": 3}}
    south = {"aggregate": False, "faults": {"join": 2, "crash": 4}}
    codec = {"name": "nnc", "error": 1e-5}
    keys = {"rounds": 4, "transport": "fountain", "codec": codec, "config": {"size": 2000}}
    run = run_edges(tmp_path, north, south, **keys)
    present = [[*NORTH, 6], [*SOUTH, 6], ALL, [*NORTH, 6]]
    assert column(run, "rounds", "updates_delivered") == list(map(len, present))
    assert model_of(run) == pytest.approx(fed_avg(present, size=2000), abs=0.02)
    down = [(row["round"], row["group"]) for row in run.rows("edges") if row["cause"]]
    assert down == [("1", "south"), ("2", "north"), ("4", "south")]


def test_a_relay_that_stores_changes_nothing_that_a_median_learns(tmp_path):
    keys = {"config": {"server": "FedMedian", "size": 5000}, "codec": "fp16"}
    lossy = {"loss": "20%", "rate": "1Mbit", "delay": "10ms"}
    north = STORE | {"backhaul": lossy | {"transport": "arq"}}
    run = run_edges(tmp_path / "a", north, STORE, transport="fountain", link=lossy, **keys)
    flat = run_edges(tmp_path / "b", groups={}, **keys)
    assert run.summary["model_sha256"] == flat.summary["model_sha256"]
    backhaul, summary = run.summary["backhaul"], run.summary
    assert backhaul["uplink"].keys() == summary["uplink"].keys()
    for direction, share in ("downlink", 2 / 7), ("uplink", 6 / 7):
        for key in ("raw_bytes", "payload_bytes"):
            assert backhaul[direction][key] / summary[direction][key] == pytest.approx(share, 0.03)
    # Each table times its own hop.
    fetched = next(row for row in run.rows("backhaul") if row["edge"] == "0")
    assert run.rows("transfers")[0]["start"] == fetched["end"]
    for row in run.rows("rounds"):
        assert 0.2 < float(row["floor_seconds"]) < float(row["seconds"]) - 1
    assert "backhaul" not in flat.summary


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"server": "secure"}, "secure aggregation"),
        ({"server": "clipped"}, "needs each client's own update"),
        ({"reply": "unweighted"}, "no 'num-examples'"),
    ],
    ids=["secure", "clipped", "unweighted"],
)
def test_what_cannot_be_averaged_stops_the_run(tmp_path, config, cause):
    run = run_edges(tmp_path, config=config, status=None)
    assert run.status in (1, 2)
    assert cause in run.output
    assert "aggregate: store" in run.output
    assert "Traceback" not in run.output


def test_the_recipes_backhaul_carries_a_tenth_of_the_clients_bytes(tmp_path):
    flags = ["--set=rounds=3", "--workers=1", "--out", tmp_path / "out"]
    done = call_testbed("run", ROOT / "scenarios/edge-servers.yaml", *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    run = Run(tmp_path / "out", 0, "")
    for direction in ("uplink", "downlink"):
        backhaul, clients = run.summary["backhaul"][direction], run.summary[direction]
        assert backhaul["payload_bytes"] / clients["payload_bytes"] == pytest.approx(0.1, 0.05)
    topology = json.loads((run.folder / "details.json").read_text())["topology"]
    assert [len(edge["clients"]) for edge in topology["edges"]] == [10] * 5
    assert call_testbed("report", run.folder).returncode == 0
    assert "Backhaul timeline" in (run.folder / "report.html").read_text()
