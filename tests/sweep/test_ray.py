import importlib.util
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import testbed
from testbed.scenario import bundle
from tests.edges import hierarchy
from tests.support import COMMAND, Run, call_testbed, require, write_scenario
from tests.sweep.own_inputs import write_own_inputs

ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]


@pytest.fixture(autouse=True, scope="module")
def _ray_is_installed():
    require(importlib.util.find_spec("ray"), "Ray is not installed")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With the results of a sweep and of a run, each of which has lost one of its two nodes."""
    folder = tmp_path_factory.mktemp("inputs")
    flags = ["--repeats=4", "--no-run-reports", f"--out={folder / 'ray'}"]
    sweep = ["sweep", str(write_own_inputs(folder)), *flags]
    shutil.copytree(hierarchy.APP, folder / "virtual/app")
    virtual = write_scenario(
        folder / "virtual",
        app="./app",
        clock="virtual",
        clients=hierarchy.CLIENTS,
        config={"size": 2000, "pause": 0.1},
        compute="1s",
        link={"profile": "lte", "loss": "10%"},
        codec="topk",
        groups=hierarchy.groups({"rounds": 2}, {"aggregate": "store"}),
    )
    run = ["run", str(virtual), f"--out={folder / 'virtual/ray'}"]
    commands = json.dumps({"sleep": run, "client-0": sweep})
    script = Path(__file__).with_name("two_nodes.py")
    command = [*ISOLATED, sys.executable, script, folder, commands]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder


def test_one_runs_workers_give_the_same_tables_on_a_cluster_that_loses_a_node(folder):
    there, here = folder / "virtual/ray", folder / "virtual/local"
    done = call_testbed("run", folder / "virtual/input.yaml", "--workers=1", "--out", here)
    assert done.returncode == 0, done.stderr
    for name in ("rounds.csv", "transfers.csv", "clients.csv", "backhaul.csv", "model.safetensors"):
        assert (there / name).read_bytes() == (here / name).read_bytes(), name
    assert Run(there, 0, "").summary["updates"] == {"expected": 21, "delivered": 21}


def test_a_node_finds_the_inputs_and_the_bundled_apps_in_its_own_places():
    places = bundle.places_below(Path("/copy"), ["/my/codec.py"]) | {"/lib/apps": "/opt/apps"}
    paths = ["/my/codec.py:Mine", "/lib/apps/convex", "/lib/apps2", 7]
    moved = ["/copy/my/codec.py:Mine", "/opt/apps/convex", "/lib/apps2", 7]
    assert bundle.moved({"paths": paths}, places) == {"paths": moved}


def test_a_sweep_on_a_cluster_that_loses_a_node_learns_what_one_machine_does(folder):
    scenario = folder / "input.yaml"
    remote = testbed.load(folder / "ray")
    local = testbed.sweep(scenario, repeats=4, out=folder / "local", run_reports=False)
    assert list(remote["model_sha256"]) == list(local["model_sha256"])
    assert remote["model_sha256"].nunique() == 4
    there, here = folder / "ray" / remote["folder"][0], folder / "local" / local["folder"][0]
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
