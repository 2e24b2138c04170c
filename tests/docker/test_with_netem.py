"""`make up` as on an ordinary host: containers, cgroup v2 and real netem, in QEMU."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from testbed.runtime.docker import Docker
from testbed.scenario import read
from tests.support import ROOT, require, write_scenario

pytestmark = pytest.mark.timeout(1800)

LOSS, RATE, DELAY = 0.3, 1e6, 0.1
LINK = {"loss": LOSS, "rate": "1Mbit", "delay": "100ms", "queue": "300ms"}
# The guest's files end with it. It has no compose plugin, since no registry is in its reach.
IN_THE_GUEST = """
docker info --format 'cgroup v{{.CgroupVersion}}' && DOCKER_CONFIG=$PWD "$@" || cat results/*/logs/*
echo SUMMARY; cat results/*/summary.json
"""


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    fetched = "TESTBED_CI_NETWORK" in os.environ and shutil.which("qemu-system-x86_64")
    require(fetched, "this test needs QEMU and the kernel of .ci/tools, under .ci/with-engine")
    folder = tmp_path_factory.mktemp("guest")
    settings = {"config": {"bytes": 100_000}, "rounds": 2, "transport": "fountain", "link": LINK}
    file = write_scenario(folder, app="payload", **settings)
    Docker(read(file).resolve()).prepare()  # Here, where it takes minutes less.
    shutil.copy(ROOT / "constraints.txt", folder)
    make = ["make", "--file", ROOT / "Makefile", "--old-file", "install", f"VENV={sys.prefix}"]
    machine = [ROOT / ".ci/in-vm", "--count-instructions", "--copy-engine"]
    command = [*machine, ROOT / ".ci/with-engine", "sh", "-c", IN_THE_GUEST, "-", *make]
    done = subprocess.run(
        [*command, "up", f"SCENARIO={file}"], cwd=folder, capture_output=True, text=True
    )
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    output, _, summary = done.stdout.partition("SUMMARY\n")
    return output, json.loads(summary)


def test_up_takes_containers_and_netem_and_finishes(guest):
    output, summary = guest
    assert "cgroup v2" in output and "Running in containers." in output
    assert (summary["runtime"], summary["emulator"]) == ("docker", "netem")
    assert summary["status"] == "completed"
    assert summary["updates"] == {"expected": 4, "delivered": 4}


def test_each_lane_has_its_loss_rate_and_delay(guest):
    fidelity = guest[1]["fidelity"]
    assert len(fidelity["links"]) == 4
    for lane in fidelity["links"]:
        sent = lane["packets"] - lane["overflowed"]
        assert sent > 200
        assert abs(lane["measured_loss"] - LOSS) < 5 * (LOSS * (1 - LOSS) / sent) ** 0.5
        assert lane["measured_rate"] == pytest.approx(RATE, rel=0.05)
        assert lane["measured_delay"] == pytest.approx(DELAY, rel=0.05)
    assert fidelity["ok"], fidelity["notes"]


@pytest.mark.parametrize("direction", ["uplink", "downlink"])
def test_little_overflows_and_the_rest_is_on_the_air(guest, direction):
    counts = guest[1][direction]
    assert counts["overflowed"] < 0.15 * counts["packets"]
    assert counts["wire_bytes"] >= counts["air_bytes"] > counts["payload_bytes"] >= 400_000
    overflowed_bytes = counts["wire_bytes"] - counts["air_bytes"]
    assert 28 * counts["overflowed"] <= overflowed_bytes <= 1500 * counts["overflowed"]
