"""Competing traffic."""

import json
import random

import pytest
from pydantic import ValidationError

from testbed.core.nodes import SERVER
from testbed.link.netem.abilities import unsupported
from testbed.link.network import NetworkSpec
from testbed.link.virtual import VirtualAir
from testbed.scenario import Scenario
from tests.support import ROOT, call_testbed, run_testbed

QUEUE = {"rate": "12Mbit", "queue": "30.1kB"}  # A full packet takes 1 ms.


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("ends", [(0, SERVER), (SERVER, 0)])
@pytest.mark.parametrize("where", ["link", "cell"])
def test_the_job_waits_and_overflows_as_in_a_plain_queue_of_all_packets(where, ends, seed):
    shared = QUEUE | {"traffic": {"rate": "8Mbit", "size": 1000}}
    link, cell = (shared, None) if where == "link" else ({"rate": "1000Gbit"}, shared)
    air, draw = VirtualAir.of(link, cell=cell, seed=seed), random.Random(seed)
    first = air.state.sources["next_at"][int(ends[0] == SERVER)]
    own = sorted(draw.uniform(0, 1) ** 2 for _ in range(300))
    for at in own:
        air.send(at, *ends, at, 1500)
    got = {arrival.packet: arrival.at for arrival in air.receive(2)}

    expected, free_at, overflowed = {}, 0.0, 0
    others = [(first + number / 1000, 1000) for number in range(2000)]
    for at, size in sorted([(at, 1500) for at in own] + others):
        if (free_at - at) * 1.5e6 > 30_100:
            overflowed += size == 1000
            continue
        free_at = max(free_at, at) + size / 1.5e6
        if size == 1500:
            expected[at] = free_at
    assert got == pytest.approx(expected, abs=1e-6) and len(got) < 300
    row = air.measure().traffic[int(ends[0] == SERVER)]
    assert (row["packets"], row["overflowed"]) == (2000, overflowed)
    assert air.counters().uplink.packets + air.counters().downlink.packets == 300


def test_on_off_sources_offer_their_mean_rate_from_the_start_and_repeat():
    source = {"rate": "1.2Mbit", "mean_on": "1s", "mean_off": "3s"}
    cell = {"rate": "1Gbit", "downlink": {"traffic": [source] * 100}}

    def offered(seconds, seed):
        return [row["packets"] for row in VirtualAir.of({}, 1, cell, seed).measure(seconds).traffic]

    assert sum(offered(400, 1)) == pytest.approx(100 * 400 * 25, rel=0.04)
    early = [count for seed in range(8) for count in offered(0.1, seed)]
    assert sum(early) == pytest.approx(800 * 2.5, rel=0.2) and early.count(0) > 500
    assert offered(9, 1) == offered(9, 1) != offered(9, 2)


def test_it_takes_its_share_on_real_sockets_and_is_counted_apart(tmp_path):
    cell = {"rate": "4Mbit", "downlink": {"traffic": "2Mbit"}}
    config = {"bytes": 200_000, "reply-bytes": 0}
    run = run_testbed(tmp_path, app="payload", clients=1, rounds=1, config=config, cell=cell)
    (row,), seconds = run.summary["traffic"], run.summary["seconds"]
    assert (row["queue"], row["direction"]) == ("server cell", "downlink") and seconds > 0.6
    assert row["wire_bytes"] >= 0.9 * 250_000 * seconds
    assert run.summary["downlink"]["air_bytes"] < 280_000


@pytest.mark.parametrize(
    ("scenario", "said"),
    [
        ({"link": {"traffic": {"rate": "1Mbit", "mean_on": "1s"}}}, "needs mean_on and mean_off"),
        ({"link": {"traffic": "100Gbit"}}, "million packets"),
        ({"link": {"traffic": "1Mbit"}, "clock": "virtual", "transport": "ideal"}, "no packets"),
    ],
)
def test_what_cannot_hold_is_refused(scenario, said):
    with pytest.raises(ValidationError, match=said):
        Scenario.model_validate({"app": "payload", **scenario})


def test_netem_refuses_it():
    assert unsupported(NetworkSpec.star({"traffic": "1Mbit"})) == "netem cannot emulate traffic."


def test_the_recipe_is_slowed_by_its_traffic(tmp_path):
    seconds = []
    for name, flags in {"busy": [], "alone": ["--set", "cell.traffic=[]"]}.items():
        recipe = ROOT / "scenarios/competing-traffic.yaml"
        done = call_testbed("run", recipe, "--out", tmp_path / name, *flags)
        assert done.returncode == 0, done.stderr
        seconds.append(json.loads((tmp_path / name / "summary.json").read_text())["seconds"])
    assert seconds[0] > 1.2 * seconds[1]
