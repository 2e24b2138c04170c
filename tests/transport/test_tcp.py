"""TCP's congestion control and timers, on kernels that differ."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from testbed.transport import congestion
from tests.support import call_testbed, run_testbed, write_scenario

# Every Python process then asks the kernel for a module that it really lacks, in BBR's place.
WITHOUT_BBR = """
import socket

def setsockopt(self, level, option, *value, real=socket.socket.setsockopt):
    return real(self, level, option, *([b"bbr_not_loaded"] if value == (b"bbr",) else value))

socket.socket.setsockopt = setsockopt
"""
SMALL = {"app": "payload", "config": {"bytes": 2000}, "clients": 1, "rounds": 1}


@pytest.fixture
def without_bbr(tmp_path, monkeypatch):
    site = tmp_path / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(WITHOUT_BBR)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)


def modem_details(run):
    modems = json.loads((run.folder / "details.json").read_text())["modems"]
    return [modem["details"] for modem in modems.values()]


def test_without_bbr_the_resolved_scenario_names_what_runs(tmp_path, without_bbr):
    run = run_testbed(tmp_path, **SMALL, transport="tcp")
    resolved = yaml.safe_load((run.folder / "scenario.yaml").read_text())
    assert resolved["transport"]["congestion"] == "cubic"
    assert [details["congestion"] for details in modem_details(run)] == ["cubic"] * 2


def test_an_algorithm_that_cannot_be_had_is_refused_before_the_run(tmp_path, without_bbr):
    file = write_scenario(tmp_path, **SMALL, transport={"name": "tcp", "congestion": "bbr"})
    done = call_testbed("validate", file)
    said = " ".join((done.stdout + done.stderr).split())
    assert done.returncode == 2
    assert "transport.congestion" in said and "sudo modprobe tcp_bbr" in said


def test_a_user_without_rights_is_offered_what_a_modem_can_have():
    """The kernel keeps most algorithms for those who administer the network, as a modem does."""
    code = """
import ctypes, socket
from testbed.core import linux
from testbed.transport import congestion

ctypes.CDLL(None).unshare(0x10000000)  # A user namespace has no rights over this network.
offered = congestion.usable()
linux.enter_new_network()
for algorithm in offered:
    congestion.select(socket.socket(), algorithm)
print(*offered)
"""
    alone = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    usable = congestion.usable()
    done = subprocess.run([sys.executable, "-c", code], env=alone, capture_output=True, text=True)
    assert done.stdout.split() == usable, done.stderr


def test_a_round_trip_of_over_a_second_causes_no_retransmission(tmp_path):
    config = {"bytes": 5000, "reply-bytes": 5000}
    link = {"rate": "10Mbit", "delay": "700ms"}
    run = run_testbed(tmp_path, **SMALL | {"config": config}, transport="tcp", link=link)
    for details in modem_details(run):
        assert details["resent_bytes"] == 0
        assert details.get("rto_max_ms", 120_000) >= 2 * 1400
