"""Releases of aioquic and numba that lack a private name."""

import os
import subprocess
import sys

import pytest
from aioquic.quic.connection import QuicConnection
from aioquic.quic.recovery import QuicPacketRecovery

from testbed.core.errors import InputError
from testbed.core.nodes import SERVER
from testbed.transport.conformance.virtual import VirtualNetwork


@pytest.mark.parametrize(
    ("owner", "name"), [(QuicConnection, "_loss"), (QuicPacketRecovery, "_pto_count")]
)
def test_an_aioquic_without_its_back_off_counter_is_refused(monkeypatch, owner, name):
    def init(self, *, real=owner.__init__, **options):
        real(self, **options)
        delattr(self, name)

    monkeypatch.setattr(owner, "__init__", init)
    with pytest.raises(InputError, match=r"aioquic .* pip install"):
        VirtualNetwork("quic")


def test_quic_ends_a_long_outage_promptly():
    """Were the counter there but without effect, the next probe would be a minute away."""
    schedule = [{"at": "1s", "loss": 1}, {"at": "70s", "loss": 0}]
    net = VirtualNetwork("quic", {"delay": "20ms", "schedule": schedule})
    for message in (1, 2):
        net.send(SERVER, message, b"x", {0: b""})
        assert net.settle(100)
        net.run(1)
    assert net.arrivals[SERVER, 0, 2][0] < 71


PUBLIC_NUMBA = """
from numba.core import caching, cpu

del cpu.CPUTargetOptions.__mro__[1]._nrt
caching.Cache.load_overload = lambda *_: None
del caching.Cache._load_overload

from testbed.link.virtual import VirtualAir

air = VirtualAir.of({"rate": "1Mbit", "delay": "10ms"})
air.send(0.0, 0, -1, None, 1250)
print(air.receive(1.0)[0].at)
"""


def test_the_link_is_right_under_a_numba_without_its_private_names(tmp_path):
    apart = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", PUBLIC_NUMBA], env=apart, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) == pytest.approx(0.02)
