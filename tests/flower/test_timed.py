"""Real runs of each style of job, set against what the app itself saw."""

import json
import math
import signal
import subprocess
import sys

import pytest
from safetensors.numpy import load_file

from testbed.flower.model import sha256_of
from tests.flower.timed import timed_app
from tests.support import COMMAND, Run, wait_for, write_scenario

TARGET = {"metric": "server.accuracy", "value": 1.0}


@pytest.fixture
def timed(run_app, tmp_path):
    def run(style, **scenario):
        # An absolute path takes the place of the fixture's own folder of apps.
        return run_app(timed_app(tmp_path, style), target=TARGET, **scenario)

    return run


def check_times(run, least):
    """Bounds that hold on a machine of any speed, since one span lies within the other."""
    seen, summary = json.loads((run.folder / "work" / "seen.json").read_text()), run.summary
    rows = run.rows("rounds")
    assert sum(float(row["seconds"]) for row in rows) == pytest.approx(summary["seconds"])
    assert summary["target"]["seconds"] == summary["seconds"] >= least
    assert summary["scoring_seconds"] >= seen["scoring"] - 1e-5
    assert min(float(row["start"]) for row in rows + run.rows("transfers")) >= 0
    return seen


@pytest.mark.parametrize("style", ["synchronous", "legacy", "queries"])
def test_scoring_is_left_out_and_reported_apart(timed, style):
    run = timed(style)
    seen = check_times(run, least=3 * 0.05)
    assert seen["scoring"] >= 0.3
    assert run.summary["seconds"] < seen["seconds"] + seen["scoring"]
    assert [float(row["server.accuracy"]) for row in run.rows("rounds")] == [1 / 3, 2 / 3, 1]
    last = run.rows("rounds")[-1]
    if style == "synchronous":
        assert (last["server.final"], run.summary["metrics"]["server.final"]) == ("1.0", 1)
    elif style == "legacy":
        assert (
            float(last["server.loss"]) == float(run.summary["metrics"]["server.loss"]) == math.inf
        )
    else:
        assert last["query.count"] == "7.0"


def test_fedbuff_has_its_own_rounds_curve_and_model(timed):
    run = timed(
        "asynchronous", clients=4, rounds=10, groups={"slow": {"clients": [3], "compute": "1h"}}
    )
    check_times(run, least=20 / 3 * 0.05)
    rounds, updates = run.rows("rounds"), run.summary["updates"]
    assert [(row["round"], float(row["server.accuracy"])) for row in rounds] == [
        (str(number), number / 10) for number in range(1, 11)
    ]
    assert updates["expected"] == updates["delivered"] + updates["unfinished"] == 23
    states = {(row["client"] == "3", row["update"]) for row in run.rows("clients")}
    assert (True, "unfinished") in states
    assert not {(True, "delivered"), (True, "lost"), (False, "lost")} & states
    assert "timeout" not in {row["outcome"] for row in run.rows("transfers")}
    assert load_file(run.folder / "model.safetensors")["0"][0] == 10
    assert run.summary["notices"] == []


def test_queries_to_an_app_that_could_train_are_one_round(run_app):
    run = run_app("timed", config={"style": "queries"}, target=TARGET)
    check_times(run, least=3 * 0.05)
    assert run.summary["rounds"] == 1
    assert {row["round"] for table in ("transfers", "clients") for row in run.rows(table)} == {"1"}
    assert all(float(row["compute_seconds"]) >= 0.15 for row in run.rows("clients"))
    assert "never trained" in run.summary["notices"][0]


def check_model(run):
    model = load_file(run.folder / "model.safetensors")
    assert (model["0"][0], sha256_of(model)) == (3, run.summary["model_sha256"])


def test_a_failed_run_keeps_its_model_and_a_cause_that_is_not_utf8(timed):
    run = timed("broken", status="failed", config={"scoring": 0.0})
    check_model(run)
    assert run.summary["error"] == r"OSError: cannot read caf\udce9.csv"


def test_an_interrupted_run_keeps_its_model_while_the_app_computes(tmp_path):
    scenario = write_scenario(tmp_path, app=timed_app(tmp_path, "busy"), config={"scoring": 0.0})
    command = [*COMMAND, "run", scenario, "--out", tmp_path / "out"]
    with subprocess.Popen(command) as process:
        wait_for(lambda: process.poll() is not None or (tmp_path / "out/work/busy").exists())
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    check_model(Run(tmp_path / "out", 130, ""))


def test_log_does_nothing_outside_the_testbed_and_loads_no_library():
    program = (
        "import sys, testbed\n"
        "with testbed.scoring(): testbed.log(accuracy=0.5)\n"
        "assert not {'numpy', 'flwr', 'msgspec', 'pydantic'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert done.stdout + done.stderr == b""
