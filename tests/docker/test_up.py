"""`make up` and `make down`, inside the private engine's network.

No registry is in reach there. Debian's Prometheus is packed under the name that compose.yaml
pins, and Grafana fails to start, which the run must survive.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from contextlib import closing
from urllib.parse import quote

import pytest

from testbed.runtime.docker.engine import connect
from tests.support import ROOT, Run, call_testbed, require, wait_for

pytestmark = pytest.mark.timeout(900)  # The first test may build the image.


@pytest.fixture(scope="module")
def services():
    require("TESTBED_CI_NETWORK" in os.environ, "these tests need the engine of .ci/with-engine")
    config = subprocess.check_output(["docker", "compose", "config", "--format", "json"], cwd=ROOT)
    return json.loads(config)["services"]


@pytest.fixture(scope="module")
def engine(services):
    with closing(connect()) as client:
        name = services["prometheus"]["image"]
        if not client.images.list(name):
            context = io.BytesIO()
            with tarfile.open(fileobj=context, mode="w") as archive:
                archive.add(shutil.which("prometheus"), "prometheus")
                base = os.environ["TESTBED_BASE_IMAGE"]
                text = f'FROM {base}\nCOPY prometheus /bin/\nENTRYPOINT ["/bin/prometheus"]'
                entry = tarfile.TarInfo("Dockerfile")
                entry.size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))
            context.seek(0)
            client.images.build(fileobj=context, custom_context=True, tag=name, rm=True)
        yield client


def beside_the_engine(*command, cwd=None):
    enter = ["nsenter", f"--net={os.environ['TESTBED_CI_NETWORK']}"]
    done = subprocess.run([*enter, *map(str, command)], capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def make(target, folder):
    """With this environment taken as installed."""
    shutil.copy(ROOT / "constraints.txt", folder)
    flags = ["--file", ROOT / "Makefile", "--old-file", "install", f"VENV={sys.prefix}"]
    return beside_the_engine("make", *flags, target, cwd=folder)


def finished_rounds(run):
    query = quote(f'last_over_time(testbed_round_duration_seconds_count{{run="{run}"}}[1h])')
    fetch = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())"
    address = f"http://127.0.0.1:9090/api/v1/query?query={query}"
    answer = json.loads(beside_the_engine(sys.executable, "-c", fetch, address))
    return [int(series["value"][1]) for series in answer["data"]["result"]]


def test_services_are_pinned_and_listen_on_loopback_only(services):
    assert all(service["image"][-1].isdigit() for service in services.values())
    assert not any(service.get("ports") for service in services.values())
    assert "--web.listen-address=127.0.0.1:9090" in services["prometheus"]["command"]
    assert services["grafana"]["environment"]["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    mounted = [volume for service in services.values() for volume in service["volumes"]]
    assert all((ROOT / each["source"]).exists() for each in mounted if each["type"] == "bind")


def test_up_learns_the_same_model_in_containers_and_down_removes_the_rest(engine, tmp_path):
    try:
        output = make("up", tmp_path)
        (folder,) = (tmp_path / "results").iterdir()
        boxed = Run(folder, 0, output).summary
        assert "Running in containers" in output and "http://127.0.0.1:9090" in output
        assert "Going on without Grafana" in output
        wait_for(lambda: finished_rounds(folder.name) == [boxed["rounds"]])
    finally:
        make("down", tmp_path)
    labelled = {"label": "com.docker.compose.project=testbed-dashboards"}
    assert not engine.containers.list(all=True, filters=labelled)
    assert not engine.volumes.list(filters=labelled)

    assert call_testbed("run", "quickstart", "--out", tmp_path / "plain").returncode == 0
    plain = Run(tmp_path / "plain", 0, "").summary
    assert (boxed["runtime"], plain["runtime"]) == ("docker", "namespaces")
    assert boxed["versions"]["torch"] == plain["versions"]["torch"]
    assert boxed["model_sha256"] == plain["model_sha256"]
    assert boxed["metrics"]["server.accuracy"] > 0.9
