"""Real netem, under a stock kernel in QEMU, and the refusals where netem cannot serve."""

import os
import shutil
import subprocess
import sys

import pytest

from testbed.core.topology import Topology
from testbed.link.netem import unsupported
from testbed.link.network import NetworkSpec
from testbed.link.settings import DirectedLinkSettings, Link, resolve
from testbed.runtime.namespaces import run_in_new_network
from tests.support import ROOT, require, run_testbed


@pytest.mark.timeout(1800)
def test_under_a_stock_kernel():
    fetched = "TESTBED_CI_NETWORK" in os.environ and shutil.which("qemu-system-x86_64")
    require(fetched, "this test needs QEMU and the kernel of .ci/tools, under .ci/with-engine")
    # Software emulation is slow, so nothing is loaded that these tests do not use.
    variables = ["TESTBED_TEST_EMULATOR=netem", "CI=true", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1"]
    suites = ["tests/link/test_conformance.py", "tests/netem/guest_links.py"]
    tests = [sys.executable, "-m", "pytest", "--noconftest", "--durations=3", *suites]
    command = [ROOT / ".ci/in-vm", "--count-instructions", "env", *variables, *tests]
    assert subprocess.run(command, cwd=ROOT).returncode == 0


def test_asking_for_netem_runs_on_it_or_says_that_the_kernel_lacks_it(tmp_path):
    probe = "from testbed.link.netem.abilities import kernel_has_netem; print(kernel_has_netem())"
    present = {"True\n": True, "False\n": False}[run_in_new_network(probe).stdout]
    run = run_testbed(tmp_path, status=0 if present else 2, app="payload", emulator="netem")
    if present:
        assert run.summary["emulator"] == "netem"
    else:
        assert "lacks netem" in run.output and "emulator: userspace" in run.output
        assert not run.folder.exists()


@pytest.mark.parametrize(
    ("link", "cell", "named"),
    [
        ({"loss": 0.1, "burst": "50ms"}, None, "burst in time"),
        ({"uplink": {"corrupt": 0.1}}, None, "corrupt"),
        ({"schedule": [{"at": "1s", "duplicate": 0.1}]}, None, "duplicate"),
        ({"delay": "1ms", "reorder": 0.1}, None, "reorder"),
        ({"rate": "1kbit"}, None, "rate"),
        ({}, {"rate": "1Mbit"}, "cell"),
    ],
)
def test_what_netem_cannot_express_is_named(link, cell, named):
    assert named in unsupported(NetworkSpec.star(link, cell=cell))


def test_a_key_that_netem_has_not_heard_of_is_refused_once_it_is_set():
    class LaterSettings(DirectedLinkSettings):
        doppler: float = 0.0

    def network(**keys):
        written = {"delay": "9ms", "loss": 0.1, "burst": 4, "schedule": [{"at": "1s", "loss": 0}]}
        link = resolve(Link.model_validate(written))
        link = link.model_copy(update={"uplink": LaterSettings(**keys)})
        return NetworkSpec(Topology.star(1), [link], seed=3)

    assert unsupported(network()) is None
    assert unsupported(network(doppler=5)) == "netem cannot emulate doppler."
