"""Noise, holes and codecs through the real command."""

import json
import math

import pytest

from tests.message.coarse import NAME as COARSE
from tests.support import ROOT, run_testbed

PROBE = ROOT / "reproductions/noise/probe"
DESCENT = ROOT / "tests/message/descent"


def column(run, name):
    return [float(row[name]) for row in run.rows("rounds")]


def test_the_results_record_the_noise_that_arrives(tmp_path):
    noise = {"name": "awgn", "snr": "10dB", "power": "quadratic"}
    run = run_testbed(tmp_path, app=PROBE, rounds=3, noise=noise)
    for direction in "uplink", "downlink":
        recorded = column(run, f"noise.{direction}.power")
        assert recorded == pytest.approx([0.1 * 14 / 3 / t**2 for t in (1, 2, 3)], rel=0.02)
        assert column(run, f"train.{direction}_error") == pytest.approx(recorded, rel=0.02)
        assert math.fsum(column(run, f"noise.{direction}.energy")) == pytest.approx(3)


def test_over_udp_the_update_shrinks_by_what_the_link_lost(tmp_path):
    link = {"uplink": {"loss": "40%"}}
    run = run_testbed(tmp_path, app=PROBE, rounds=4, transport="udp", link=link)
    uplink = run.summary["uplink"]
    survived = 1 - (uplink["dropped"] + uplink["overflowed"]) / uplink["packets"]
    assert sum(column(run, "train.update_share")) / 4 == pytest.approx(survived, abs=0.04)
    outcomes = {row["outcome"] for row in run.rows("transfers") if row["direction"] == "uplink"}
    assert outcomes == {"partial"}


def test_convex_converges_through_a_codec_with_sampling_and_fades(tmp_path):
    noise = {"name": "awgn", "snr": "30dB", "fading": "rayleigh"}
    run = run_testbed(
        tmp_path, app="convex", clients=4, rounds=40, config={"partition": "iid", "batch-size": 16},
        codec=COARSE, noise=noise, weighting="arrival",
    )  # fmt: skip
    gaps = column(run, "server.gap")
    assert 0 < gaps[-1] < gaps[0] / 3
    assert run.summary["metrics"]["server.accuracy"] > 0.7
    assert 0 < run.summary["updates"]["delivered"] < run.summary["updates"]["expected"]
    assert run.summary["uplink"]["payload_bytes"] < 0.3 * run.summary["uplink"]["raw_bytes"]


def details(run):
    content = json.loads((run.folder / "details.json").read_text())
    return {(row["name"], row["direction"]): row for row in content["records"]}, content[
        "not_applied"
    ]


def test_gradients_are_compressed_and_the_results_say_how(tmp_path):
    run = run_testbed(tmp_path, app=DESCENT, clients=2, codec={"name": "topk", "keep": "2%"})
    assert column(run, "train.loss")[-1] < 0.01
    records, not_applied = details(run)
    step, model = records["step", "uplink"], records["model", "downlink"]
    assert step["coding"] == {"update": 120}
    assert step["coded_bytes"] < 0.03 * step["raw_bytes"]
    assert 0.5 < step["error"] < 0.98
    assert model["coding"] == {"exact": 2, "key frame": 2, "residual": 116}
    assert records["seen", "uplink"]["coding"] == {"exact": 120}
    assert not not_applied
    assert "no effect" not in run.output


def test_noise_reaches_signs_and_spares_counters_and_exact_records(tmp_path):
    noise = {"name": "awgn", "snr": "-60dB", "exact": ["model", "modl"]}
    run = run_testbed(tmp_path, app=DESCENT, rounds=2, config={"reply": "signs"}, noise=noise)
    assert column(run, "train.loss")[-1] > 1000
    records, not_applied = details(run)
    shares = {name: row["noise_share"] for (name, _), row in records.items()}
    assert shares == {"step": 1, "seen": 0, "model": 0}
    assert list(not_applied) == ["noise.downlink"]
    assert "noise.downlink.power" not in run.rows("rounds")[0]
    assert "no message had a record 'modl'. Did you mean 'model'?" in run.output


def test_settings_that_touched_nothing_are_not_reported_as_applied(tmp_path):
    settings = {"codec": "fp16", "noise": "awgn", "weighting": "arrival"}
    run = run_testbed(tmp_path, app=DESCENT, rounds=2, config={"reply": "bytes"}, **settings)
    assert set(details(run)[1]) == {"codec.uplink", "noise.uplink", "weighting"}
    assert "noise.uplink.power" not in run.rows("rounds")[0]
    assert "codec.uplink had no effect: its messages held no arrays" in run.output
