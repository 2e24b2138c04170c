"""Seeded draws of everything together: each keeps the promises, or is refused with the reason.

`transport: flower` takes no codec or noise, and seconds for each message, so it has its own test.
"""

import json
import random
import re
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from testbed.codec.registry import CODECS as BUNDLED_CODECS
from testbed.core.errors import InputError
from testbed.experiment.run import execute
from testbed.runtime import docker
from testbed.runtime.docker.engine import connect
from testbed.runtime.namespaces import WarmHost
from testbed.scenario import Draft
from testbed.transport.registry import TRANSPORTS as BUNDLED_TRANSPORTS
from tests.support import Run, require

TRANSPORTS = sorted(BUNDLED_TRANSPORTS.bundled)
CODECS = [*sorted(BUNDLED_CODECS.bundled), {"name": "nnc", "downlink": "none"}]
NOISES = [
    "none",
    {"name": "awgn", "snr": "30dB"},
    {"name": "awgn", "snr": "30dB", "power": "quadratic", "differential": True},
    {"name": "awgn", "downlink": {"differential": True}},
]
LINKS = [
    {},
    {"loss": "5%", "delay": "2ms"},
    {"loss": "5%", "burst": "4 packets", "rate": "20Mbit"},
    {"delay": "4ms", "jitter": "2ms", "reorder": True, "duplicate": "5%", "corrupt": "2%"},
    {"mtu": 576, "uplink": {"loss": "5%"}},
]
FAULTS = [{}, {"restart": 2}, {"crash": 2, "restart": 3}, {"join": 2}]
SAMPLINGS = [{"fraction-train": 0.5}, {"fraction-train": 1.0}]
GROUPS = [{"frail": {"clients": [1], "faults": faults}} for faults in FAULTS]
DRAWN = {"codec": CODECS, "noise": NOISES, "link": LINKS, "config": SAMPLINGS, "groups": GROUPS}
RUNS = 19  # The fewest that run every value.


def resolve(settings):
    return Draft(settings, "drawn", Path()).resolve()


def draw(number):
    """Draws until validation takes one. Returns it, and why the ones before were refused."""
    choose, refusals = random.Random(number).choice, []
    while True:
        settings = {
            "app": "convex",
            "clients": 4,
            "rounds": 3,
            "seed": number,
            "runtime": "docker" if number % 10 == 5 else "namespaces",
            "transport": TRANSPORTS[number % len(TRANSPORTS)],
            **{key: choose(values) for key, values in DRAWN.items()},
        }
        if not any(": codec:" in text for text in refusals):  # So that few runs cover them all.
            settings["codec"] = CODECS[number % len(CODECS)]
        try:
            resolve(settings)
            return settings, refusals
        except InputError as refusal:
            refusals.append(str(refusal))
            assert len(refusals) < 100, refusal


def test_every_value_is_run_and_each_refusal_has_its_reason():
    runs, refusals = zip(*map(draw, range(RUNS)), strict=True)
    axes = DRAWN | {"transport": TRANSPORTS, "runtime": ["docker", "namespaces"]}
    for key, values in axes.items():
        assert [value for value in values if all(run[key] != value for run in runs)] == []
    reason = r"drawn: (codec: .*holes|noise.downlink.differential: .*train|link.mtu: quic)"
    assert any(refusals) and all(re.match(reason, text) for texts in refusals for text in texts)


@pytest.fixture(scope="module")
def warm_host():
    with WarmHost():
        yield


def run(folder, settings):
    ended = execute(resolve(settings), folder)
    assert ended.status == "completed", ended.error
    return Run(folder, 0, "")


def check_the_links(scenario, rows):
    """Chance moves the loss by a few standard deviations, which fades widen."""
    assert len(rows) == 2 * scenario.clients
    for row in rows:
        lane = getattr(scenario.devices()[row["client"]].link, row["direction"])
        if row["packets"]:
            variance = lane.loss * (1 - lane.loss) * max(1, 2 * lane.burst.value) / row["packets"]
            assert abs(row["measured_loss"] - lane.loss) <= 6 * variance**0.5, row
        if row["measured_delay"] is not None:
            assert row["measured_delay"] >= 0.99 * (lane.delay - lane.jitter), row


@pytest.mark.parametrize("number", range(RUNS))
def test_a_drawn_scenario_keeps_the_promises(tmp_path, warm_host, number):
    settings, _ = draw(number)
    scenario = resolve(settings)
    if scenario.runtime == "docker":
        require(not docker.unsupported_reason(), docker.unsupported_reason())
    drawn = run(tmp_path / "drawn", settings)
    summary = drawn.summary
    assert (summary["rounds"], summary["runtime"]) == (3, scenario.runtime)

    # 1. The link held, or the run says that it did not. A busy CPU excuses no loss and no haste.
    check_the_links(scenario, summary["fidelity"]["links"])
    assert summary["fidelity"]["ok"] == (not summary["fidelity"]["notes"])

    # 2. A reliable transport never changes what is learned.
    if scenario.transport.plugin.reliable:
        plain = settings | {"runtime": "namespaces", "transport": "tcp", "link": {}}
        reference = run(tmp_path / "plain", plain).summary
        assert summary["updates"] == reference["updates"]
        assert summary["model_sha256"] == reference["model_sha256"], json.dumps(settings)

    # 3. What was delivered crossed the link. A broadcast counts once for all its clients.
    delivered = [row for row in drawn.rows("transfers") if row["outcome"] == "delivered"]
    sharing = scenario.clients if scenario.transport.name == "broadcast" else 1
    for direction, times in (("uplink", 1), ("downlink", sharing)):
        sent = sum(int(row["payload_bytes"]) for row in delivered if row["direction"] == direction)
        assert summary[direction]["wire_bytes"] * times > sent > 0

    # 4. Nothing is left but the idle host.
    for host in psutil.Process().children():
        assert not host.children()
    if scenario.runtime == "docker":
        with closing(connect()) as engine:
            mounting = {"volume": str(drawn.folder.resolve())}
            assert not engine.containers.list(all=True, filters=mounting)
