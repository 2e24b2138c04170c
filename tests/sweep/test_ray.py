import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

import testbed
from tests.support import COMMAND, require
from tests.sweep.own_inputs import write_own_inputs

ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]


@pytest.fixture(autouse=True)
def _ray_is_installed():
    require(importlib.util.find_spec("ray"), "Ray is not installed")


def test_a_cluster_that_loses_a_node_learns_what_one_machine_does(tmp_path):
    scenario = write_own_inputs(tmp_path)
    script = Path(__file__).with_name("two_nodes.py")
    flags = ["--repeats=4", "--no-run-reports", f"--out={tmp_path / 'ray'}"]
    sweep = ["-m", "testbed", "sweep", scenario, *flags]
    command = [*ISOLATED, sys.executable, script, tmp_path, "client-0", *sweep]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stdout + done.stderr

    remote = testbed.load(tmp_path / "ray")
    local = testbed.sweep(scenario, repeats=4, out=tmp_path / "local", run_reports=False)
    assert list(remote["model_sha256"]) == list(local["model_sha256"])
    assert remote["model_sha256"].nunique() == 4
    there, here = tmp_path / "ray" / remote["folder"][0], tmp_path / "local" / local["folder"][0]
    assert (there / "scenario.yaml").read_text() == (here / "scenario.yaml").read_text()
    assert (there / "model.safetensors").exists()
    # The app yields to its host, and so to the modems, by as much as it does here.
    logs = [(run / "logs/client-0.log").read_text().splitlines() for run in (there, here)]
    niceness = [next(line for line in log if line.startswith("niceness")) for log in logs]
    assert niceness[0] == niceness[1]
    # Equal inputs are what lets the sweep resume, on the cluster or off it.
    inputs = [json.loads((run / "summary.json").read_text())["inputs"] for run in (there, here)]
    assert inputs[0] == inputs[1]


def test_an_address_that_would_start_a_cluster_is_refused(tmp_path):
    command = [*ISOLATED, *COMMAND, "sweep", "quickstart", "--ray", "local"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "--ray: cannot reach a cluster" in done.stderr
