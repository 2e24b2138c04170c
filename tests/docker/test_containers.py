"""Runs in real containers, started by an ordinary user, with an app and a plugin of their own."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import zipfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from testbed.runtime.docker import unsupported_reason
from testbed.runtime.docker.cleanup import RUN_LABEL
from testbed.runtime.docker.engine import connect
from testbed.runtime.docker.image import Image
from testbed.scenario import read, yaml_text
from tests.docs.manual import only_block
from tests.support import COMMAND, Run, require, run_testbed, wait_for, write_scenario

pytestmark = pytest.mark.timeout(900)  # The first test may build the image.

USER = 4321 if os.geteuid() == 0 else os.geteuid()
APP = """
import os, time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from only_for_the_app import ANSWER

server, client = ServerApp(), ClientApp()


@server.main()
def main(grid, context):
    Path("note.txt").write_text(Path(os.environ["TESTBED_DATA"], "note.txt").read_text())
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=1, min_available_nodes=1)
    rounds = context.run_config["num-server-rounds"]
    strategy.start(grid, ArrayRecord([np.full(9, 0.3)]), num_rounds=rounds)


@client.train()
def train(message, context):
    began, used = time.monotonic(), time.process_time()
    while time.process_time() - used < 0.1:
        pass
    share = (time.process_time() - used) / (time.monotonic() - began)
    metrics = MetricRecord({"num-examples": 1, "answer": ANSWER, "cpu-share": share})
    content = RecordDict({"arrays": message.content["arrays"], "metrics": metrics})
    return Message(content, reply_to=message)
"""
PROJECT = """
[project]
dependencies = ["flwr[simulation]>=1.20", "only-for-the-app==1.0"]
[tool.flwr.app.components]
serverapp = "tiny:server"
clientapp = "tiny:client"
[tool.flwr.app.config]
num-server-rounds = 100000
"""
PLUGIN = "from testbed.codec.plain import HalfPrecision\nclass Mine(HalfPrecision): pass\n"


def write_files(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def offer_the_apps_dependency(wheels):
    info = "only_for_the_app-1.0.dist-info"
    with zipfile.ZipFile(Path(wheels, "only_for_the_app-1.0-py3-none-any.whl"), "w") as wheel:
        wheel.writestr("only_for_the_app.py", "ANSWER = 42")
        wheel.writestr(
            f"{info}/METADATA", "Metadata-Version: 2.1\nName: only-for-the-app\nVersion: 1.0\n"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture(scope="module")
def engine():
    require("TESTBED_CI_WHEELS" in os.environ, "these tests need the engine of .ci/with-engine")
    require(not unsupported_reason(), unsupported_reason())
    offer_the_apps_dependency(os.environ["TESTBED_CI_WHEELS"])
    with closing(connect()) as client:
        yield client


@pytest.fixture(scope="module")
def home():
    # Outside pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        texts = {
            "my app/tiny.py": APP,
            "my app/pyproject.toml": PROJECT,
            "data/note.txt": "from the data folder",
            "site/my_plugin.py": PLUGIN,
            "site/my_plugin-1.dist-info/METADATA": "Name: my-plugin\nVersion: 1\n",
            "site/my_plugin-1.dist-info/entry_points.txt": "[testbed.codecs]\nmine=my_plugin:Mine",
            "tmp/.keep": "",
        }
        write_files(folder, texts)
        for path in (folder, *folder.rglob("*")):
            os.chown(path, USER, -1)
        yield folder


@pytest.fixture(scope="module")
def bystander(engine):
    image = Image(read("quickstart").resolve()).build_if_missing(engine)
    labels = {RUN_LABEL: "another"}
    container = engine.containers.run(image, ["sleep", "900"], detach=True, labels=labels)
    yield container
    container.remove(force=True)


def as_user():
    if os.geteuid():
        return []
    group = Path(os.environ["DOCKER_HOST"].removeprefix("unix://")).stat().st_gid
    # Root's Python may lie where other users cannot read.
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    return ["setpriv", f"--reuid={USER}", f"--regid={USER}", f"--groups={group}", *reading]


@contextmanager
def started(home, name, **settings):
    file = write_scenario(home, app="my app", runtime="docker", codec="mine", **settings)
    places = {"HOME": "", "TESTBED_DATA": "data", "PYTHONPATH": "site", "TMPDIR": "tmp"}
    variables = os.environ | {key: str(home / place) for key, place in places.items()}
    variables.pop("XDG_CACHE_HOME", None)
    with (
        (home / f"{name}.txt").open("w") as output,
        subprocess.Popen(
            [*as_user(), *COMMAND, "run", file, "--out", home / name],
            env=variables,
            cwd=home,
            stdout=output,
            stderr=output,
            process_group=0,
        ) as command,
    ):
        try:
            yield command, Run(home / name, 0, "")
        finally:
            command.kill()
            print((home / f"{name}.txt").read_text(), file=sys.stderr)


def wait_for_rounds(command, run, enough):
    def ready():
        assert command.poll() is None
        return (run.folder / "rounds.csv").exists() and enough(run.rows("rounds"))

    wait_for(ready, seconds=800)


def containers(engine):
    """Those of runs other than the bystander's, by host name."""
    found = engine.containers.list(all=True, filters={"label": RUN_LABEL}, ignore_removed=True)
    ours = [each for each in found if each.labels[RUN_LABEL] != "another"]
    return {each.attrs["Config"]["Hostname"]: each for each in ours}


@pytest.fixture(scope="module")
def troubled(engine, home, bystander):
    """A run with a weak client, whose other client's container is killed, ended by Ctrl-C."""
    weak = {"clients": [0], "resources": {"cpus": 0.5}}
    settings = {"resources": {"memory": "512MB"}, "groups": {"weak": weak}, "transport": "tcp"}
    with started(home, "troubled", **settings) as (command, run):
        wait_for_rounds(command, run, lambda rounds: len(rounds) >= 2)
        running = containers(engine)
        running["client-1"].kill()
        wait_for_rounds(command, run, lambda rounds: rounds[-1]["updates_delivered"] == "1")
        os.killpg(command.pid, signal.SIGINT)
        run.status = command.wait()
    return run, {name: each.attrs for name, each in running.items()}, containers(engine)


def test_containers_have_only_the_rights_and_files_that_they_need(troubled, home):
    _, seen, _ = troubled
    assert set(seen) == {"air", "server", "client-0", "client-1"}
    for name, container in seen.items():
        host = container["HostConfig"]
        assert not host["Privileged"] and not host["PidMode"] and host["NetworkMode"] != "host"
        assert host["CapDrop"] == ["ALL"]
        needed = {"NET_ADMIN", "SETUID", "SETGID", *(["NET_RAW"] if name == "air" else [])}
        assert set(host["CapAdd"]) == needed
        assert all(Path(mount["Source"]).is_relative_to(home) for mount in container["Mounts"])


def test_the_app_has_its_dependency_its_plugin_and_the_data_folder(troubled):
    run, _, _ = troubled
    assert run.summary["runtime"] == "docker"
    assert run.summary["metrics"]["train.answer"] == 42
    assert run.summary["uplink"]["payload_bytes"] < run.summary["uplink"]["raw_bytes"]
    assert (run.folder / "work" / "note.txt").read_text() == "from the data folder"


def test_tcp_is_tuned_as_in_namespaces(troubled):
    modems = json.loads((troubled[0].folder / "details.json").read_text())["modems"]
    held = modems["server"]["details"]
    assert [value for name, value in held.items() if name.endswith("tcp_retries2")] == ["255"]


def test_all_files_belong_to_the_user(troubled, home):
    files = [file for file in home.rglob("*") if file.parent != home]
    assert troubled[0].folder / "work" / "note.txt" in files
    assert {file.stat().st_uid for file in files} == {USER}


def test_a_client_is_held_to_its_resources(troubled):
    run, seen, _ = troubled
    limits = {name: container["HostConfig"]["Memory"] for name, container in seen.items()}
    assert limits == {"air": 0, "server": 0, "client-0": 512e6, "client-1": 512e6}
    assert not seen["client-1"]["HostConfig"]["CpuQuota"]
    weak = [row for row in run.rows("clients") if row["client"] == "0" and row["round"] == "1"]
    assert float(weak[0]["train.cpu-share"]) < 0.65


def test_a_killed_container_is_a_lost_client(troubled):
    run, _, _ = troubled
    delivered = [row["updates_delivered"] for row in run.rows("rounds")]
    assert delivered[0] == "2" and delivered[-1] == "1"
    assert "container is gone" in json.dumps(run.rows("clients"))


def test_ctrl_c_removes_the_runs_containers_and_no_other(troubled, bystander):
    run, _, left = troubled
    assert (run.status, run.summary["status"], left) == (130, "interrupted", {})
    bystander.reload()
    assert bystander.status == "running"


@pytest.mark.parametrize("moment", ["in set-up", "in a round"])
def test_kill_9_leaves_nothing(engine, home, bystander, troubled, moment):
    with started(home, moment, clients=1) as (command, run):
        wait_for(lambda: containers(engine))
        if moment == "in a round":
            wait_for_rounds(command, run, len)
        os.killpg(command.pid, signal.SIGKILL)
    wait_for(lambda: not containers(engine) and not list((home / "tmp").glob("testbed-*")))
    bystander.reload()
    assert bystander.status == "running"


def test_an_edge_is_a_container_whose_death_costs_only_its_clients(engine, home, troubled):
    groups = {"north": {"clients": [0, 1], "edge": {"backhaul": {"transport": "tcp"}}}}
    groups["south"] = {
        "clients": [2],
        "edge": {"aggregate": False, "backhaul": {"traffic": "1Mbit"}},
    }
    with started(home, "edge", clients=3, groups=groups) as (command, run):
        wait_for_rounds(command, run, len)
        containers(engine)["edge-0"].kill()
        wait_for_rounds(command, run, lambda rounds: rounds[-1]["updates_delivered"] == "1")
        os.killpg(command.pid, signal.SIGKILL)
    wait_for(lambda: not containers(engine))
    assert run.rows("rounds")[0]["updates_delivered"] == "3"
    assert run.rows("edges")[0]["updates_delivered"] == "2"


def test_a_client_with_too_little_memory_to_start_fails_the_run(engine, home, troubled):
    with started(home, "starved", clients=1, resources={"memory": "8MB"}) as (command, run):
        assert command.wait() == 1
    assert "client-0" in run.summary["error"] and "memory" in run.summary["error"]
    assert not containers(engine)


def test_the_manuals_weak_devices_take_containers_unasked(engine, tmp_path):
    example = yaml_text.parse(only_block("reference/containers.md", "yaml"))
    summary = run_testbed(tmp_path, app="payload", rounds=1, **example).summary
    assert (summary["runtime"], summary["updates"]["delivered"]) == ("docker", 2)
