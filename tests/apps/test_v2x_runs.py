"""Training through the real command, and `testbed predict` on what it leaves."""

import shutil

import pandas as pd
import pytest
from typer.testing import CliRunner

from testbed.cli.main import app
from testbed.core.errors import InputError
from tests.apps.drives import drives, own_config
from tests.apps.local_grid import run_app
from tests.support import run_testbed

SHORT = {
    "local-steps": 25,
    "batch-size": 6,
    "clients-by": "drive",
    "order": "configuration,quality",
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("v2x")
    files = own_config(folder) | {"table": "drives.csv", "description": "drives.toml"}
    return run_testbed(folder, app="v2x", config=files | SHORT, rounds=4, link={"loss": "30%"})


def predict(*arguments):
    return CliRunner().invoke(app, ["predict", *map(str, arguments)], catch_exceptions=False).output


def test_the_digit_model_beats_the_mean(run):
    metrics = run.summary["metrics"]
    assert metrics["server.accuracy"] > 0.75
    assert metrics["server.error.rsrp"] < 0.02 < 0.1 < metrics["server.mean_baseline.rsrp"]
    assert metrics["server.absolute_error.rsrp"] < 1.5
    assert metrics["server.trees_baseline.rsrp"] < 0.02
    assert metrics["server.passes"] == len("-70") + 1 + len("1002.25")


def test_the_mixed_token_model_beats_the_mean_in_a_pass_a_feature(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = own_config(tmp_path) | SHORT | {"kind": "mixed", "num-server-rounds": 3}
    metrics = run_app("v2x", 1, config)[0].evaluate_metrics_serverapp[3]
    assert metrics["error.rsrp"] < metrics["mean_baseline.rsrp"] / 3
    assert metrics["passes"] == 2


def test_predict_keeps_the_table_and_shows_the_error(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = drives(10).drop(columns="ping").assign(note="=1+1", offset=-3)
    table.loc[0, "rsrp"] = None
    table.to_csv("new.csv", sep=";", decimal=",", index=False)
    output = predict(run.folder, "new.csv")

    filled = pd.read_csv("new.predicted.csv")
    assert list(filled) == [*table, "rsrp_predicted", "ping_predicted"]
    assert (filled["rsrp_predicted"] + 50 + 10 * table["cell"]).abs().max() <= 1
    assert (filled["note"][0], filled["offset"][0]) == ("'=1+1", -3)
    error = (filled["rsrp_predicted"] / table["rsrp"] - 1).abs().mean()
    assert "trained on Toy drives" in output
    assert output.splitlines()[-1].split()[:3] == ["rsrp", "9", f"{error:.1%}"]
    with pytest.raises(InputError, match="exists already"):
        predict(run.folder, "new.csv")


def test_predict_names_what_is_missing_and_writes_nothing(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    drives(5).drop(columns="mode").to_csv("short.csv")
    drives(5).to_csv("whole.csv")
    shutil.copytree(run.folder, "cut")
    (tmp_path / "cut" / "model.safetensors").write_bytes(b"cut")
    for folder, table, message in [
        (run.folder, "short.csv", "no column 'mode'"),
        (run.folder, "absent.csv", "absent.csv cannot be read"),
        (tmp_path, "whole.csv", "a finished run of the v2x app"),
        ("cut", "whole.csv", "model.safetensors is damaged"),
    ]:
        with pytest.raises(InputError, match=message):
            predict(folder, table)
    assert not list(tmp_path.glob("*.predicted.csv"))


def test_a_faulty_table_ends_the_run_with_status_2(tmp_path):
    config = own_config(tmp_path, drives().rename(columns={"rsrp": "rsrq"}))
    output = run_testbed(tmp_path, app="v2x", config=config, status=2).output
    assert "has no column 'rsrp'" in output
    assert "Traceback" not in output
