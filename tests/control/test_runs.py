"""Policies and assignments in whole runs, with apps that are not bundled."""

import json
from pathlib import Path

import pytest

from tests.support import ROOT, run_testbed

APP = Path(__file__).with_name("steer")
VIRTUAL = {"clock": "virtual", "transport": "ideal", "compute": "1s"}
ONE_WORKER = ("--workers", "1")
OVER_THE_AIR = {"name": "awgn", "over_the_air": True, "reference": 1, "downlink": "none"}


def test_a_policy_chooses_who_trains_under_both_apis_and_not_who_evaluates(tmp_path):
    slow = {"slow": {"clients": [0, 2], "link": {"rate": "1Mbit"}}}
    settings = {"app": APP, "clients": 4, "groups": slow, "selection": "best-channel"}
    run = run_testbed(tmp_path, *ONE_WORKER, **settings, **VIRTUAL)
    trained = [(row["round"], row["client"]) for row in run.rows("clients") if row["staleness"]]
    assert {client for round, client in trained if round in "12"} == set("0123")
    assert [client for round, client in trained if round in "345"] == list("131313")
    assert run.rows("rounds")[2]["evaluations_delivered"] == "4"
    assert run.summary["participation"] == {"clients": 4, "fairness": pytest.approx(100 / 136)}
    assert not run.summary["notices"]


@pytest.mark.parametrize("clock", [VIRTUAL, VIRTUAL | {"transport": "fountain"}, {"compute": "1s"}])
def test_shares_divide_a_plain_cell_and_the_server_measures_them(tmp_path, clock):
    settings = {"app": APP, "config": {"style": "shares"}, "cell": {"rate": "1Mbit"}}
    run = run_testbed(tmp_path, **settings, **clock, selection="oort")
    quarter, rest = json.loads(next(run.folder.rglob("known.json")).read_text())
    assert quarter["uplink_rate"] == pytest.approx(0.25e6, rel=0.25)
    assert rest["uplink_rate"] == pytest.approx(0.75e6, rel=0.25)
    assert rest["compute_seconds"] == pytest.approx(1, abs=0.3)
    assert "selection" in json.loads((run.folder / "details.json").read_text())["not_applied"]


def test_over_the_air_the_mean_is_weighted_and_takes_one_slot(tmp_path):
    noise = OVER_THE_AIR | {"snr": "0dB", "symbol_rate": 10_000}
    settings = {"app": ROOT / "benchmarks/control/probe", "config": {"equal-weights": False}}
    settings |= {
        "clients": 9,
        "noise": noise,
        "link": {"rate": "1Gbit", "uplink": {"rate": "1Mbit"}},
    }
    for row in run_testbed(tmp_path, *ONE_WORKER, **settings, **VIRTUAL).rows("rounds"):
        assert float(row["server.error"]) == pytest.approx((9 / 45) ** 2, rel=0.05)
        assert float(row["server.mean"]) == pytest.approx(float(row["train.value"]), abs=0.01)
        assert float(row["train_seconds"]) == pytest.approx(1 + 2, abs=0.05)


def test_over_the_air_a_median_is_refused(tmp_path):
    settings = {"app": APP, "config": {"style": "median"}, "noise": OVER_THE_AIR}
    run = run_testbed(tmp_path, *ONE_WORKER, status=2, **settings, **VIRTUAL)
    assert "FedMedian needs each client's own update" in " ".join(run.output.split())
