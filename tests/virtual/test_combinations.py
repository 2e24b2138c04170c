"""Seeded draws of all keys on the virtual clock: each runs and adds up, or is refused at once."""

import json
import math
import random
import re
from pathlib import Path

import pytest

from testbed.codec.registry import CODECS
from testbed.core.errors import InputError
from testbed.experiment.run import execute
from testbed.experiment.simulation import SimulationOptions
from testbed.results.report import compose_page
from testbed.scenario import Draft, Scenario
from testbed.scenario.control import sums_over_the_air
from testbed.scenario.groups import Group
from tests.support import Run

HERE = Path(__file__).parent
TRAFFIC = {"rate": "1Mbit", "mean_on": "50ms", "mean_off": "50ms"}
BACKHAUL = {"rate": "5Mbit", "delay": "5ms", "loss": "5%"}
ALWAYS = {
    "transport": ["ideal", "fountain", "broadcast", "fountain-stop", "arq", "udp", "quic", "tcp"],
    "compute": [
        "200ms",
        {"lognormal": {"median": "200ms", "sigma": 0.5}},
        {"train": "5ms/example", "evaluate": "1ms/example", "codec": "1MB/s"},
    ],
}
SOMETIMES = {
    "config": [
        {"fraction-train": 1.0},
        {"fraction-train": 0.5, "strategy": "fedbuff", "buffer-size": 2},
    ],
    "link": [
        {"loss": "10%", "delay": "10ms"},
        {"rate": {"uniform": ["1Mbit", "5Mbit"]}, "loss": "5%", "burst": "4 packets"},
        {"profile": {"choice": ["lte", "3g"]}},
    ],
    "cell": [{"rate": "5Mbit"}, {"rate": "5Mbit", "traffic": [TRAFFIC]}],
    "radio": [
        {"model": "textbook", "fading": "rayleigh"},
        {"model": "uma", "radius": "300m", "speed": "30km/h"},
        {"model": "umi", "rlc": "um", "scheduler": "round-robin", "tdd": "DDSU"},
        {"model": "inh", "scheduler": "fdma", "fading": "rice"},
    ],
    "availability": [{"mean_on": "3s", "mean_off": "1s"}],
    "energy": [{"profile": "lte", "compute": "2W"}],
    "node_config": [{"data-path": "data/{client}"}],
    "population": ["population.csv"],
    "codec": [*sorted(CODECS.bundled), {"name": "nnc", "deadline": "100ms"}],
    "noise": [{"name": "awgn", "snr": "30dB"}, {"name": "awgn", "over_the_air": True}],
    "weighting": ["arrival"],
    "selection": ["best-channel", "fedcs", "oort"],
    "allocation": ["min-time"],
    "target": [{"metric": "server.accuracy", "value": 0.3}],
}
IN_A_GROUP = {
    "edge": [
        {"rounds": 2, "backhaul": BACKHAUL},
        {"backhaul": BACKHAUL | {"codec": "fp16"}, "faults": {"crash": 2, "restart": 3}},
        {"aggregate": "store", "backhaul": BACKHAUL},
        {"aggregate": False, "backhaul": BACKHAUL},
    ],
    "cell": [{"rate": "2Mbit"}],
    "link": [{"delay": "50ms"}],
    "radio": [{"power": "15dBm", "distance": "20m"}],
    "compute": ["1s"],
    "config": [{"local-steps": 1}],
    "node_config": [{"site": "north"}],
    "codec": ["topk"],
    "noise": [{"name": "awgn", "snr": "20dB"}],
    "availability": [[["0s", "1s"], ["2s"]]],
    "energy": [{"compute": "5W"}],
    "faults": [{"crash": 2, "restart": 3}, {"join": 2}],
}
FIXED = {"app": "convex", "clock": "virtual", "clients": 6, "rounds": 3, "round_timeout": "20s"}
RUNS = 24


def resolve(settings):
    return Draft(settings, "drawn", HERE).resolve()


def values_in(settings):
    group = settings["groups"]["some"]
    levels = (("", ALWAYS | SOMETIMES, settings), ("some.", IN_A_GROUP, group))
    return {
        (prefix + key, json.dumps(level[key]))
        for prefix, keys, level in levels
        for key in keys.keys() & level
    }


def draws(count, seed=0):
    """Of several valid draws, each time the one with the most values that have not run yet."""
    chance, taken, seen, refusals = random.Random(seed), [], set(), set()

    def some(keys, share):
        return {key: choose(key, keys[key]) for key in keys if chance.random() < share}

    def choose(key, values):
        weights = [1 if (key, json.dumps(value)) in seen else 5 for value in values]
        return chance.choices(values, weights)[0]

    while len(taken) < count:
        valid = []
        while len(valid) < 8:
            settings = FIXED | some(ALWAYS, 1) | some(SOMETIMES, 0.4) | {"seed": len(taken)}
            settings["groups"] = {"some": {"clients": [1, 2, 4], **some(IN_A_GROUP, 0.3)}}
            try:
                scenario = resolve(settings)
                averages = sums_over_the_air(scenario) or any(e.messages for e in scenario.edges)
                if not (averages and "strategy" in settings.get("config", {})):  # FedBuff stops.
                    valid.append(settings)
            except InputError as refusal:
                refusals.add(str(refusal))
        taken.append(max(valid, key=lambda each: len(values_in(each) - seen)))
        seen |= values_in(taken[-1])
    return taken, seen, refusals


@pytest.fixture(scope="module")
def drawn():
    return draws(RUNS)


def test_every_key_and_value_is_run_and_each_refusal_names_its_key(drawn):
    _, seen, refusals = drawn
    of_the_real_clock = {"runtime", "emulator", "resources", "threads"}
    others = {*FIXED, *of_the_real_clock, "seed", "groups", "sweep"}
    assert Scenario.model_fields.keys() - others == ALWAYS.keys() | SOMETIMES.keys()
    assert Group.model_fields.keys() - {"clients", "share", "resources"} == IN_A_GROUP.keys()
    listed = {
        (prefix + key, json.dumps(value))
        for prefix, keys in (("", ALWAYS | SOMETIMES), ("some.", IN_A_GROUP))
        for key, values in keys.items()
        for value in values
    }
    assert listed - seen == {("transport", '"tcp"')}
    assert [text for text in refusals if not re.match(r"drawn: [\w.-]+: \w.*\.", text)] == []


def run(folder, settings, workers):
    ended = execute(resolve(settings), folder, simulation=SimulationOptions(workers))
    assert ended.status == "completed", (ended.error, json.dumps(settings))
    return Run(folder, 0, "")


def check(folder, settings, repeat):
    first = run(folder / "first", settings, 1)
    summary, rounds, clients = first.summary, first.rows("rounds"), first.rows("clients")

    def total(rows, *columns):
        return math.fsum(float(row[column] or 0) for row in rows for column in columns)

    assert summary["rounds"] == 3 and summary["updates"]["delivered"] > 0
    assert summary["seconds"] == pytest.approx(total(rounds, "seconds"), abs=1e-4)
    assert total(clients, "uplink_bytes") == pytest.approx(summary["uplink"]["air_bytes"])
    joules = summary.get("energy_joules") or 0
    assert total(clients, "compute_joules", "radio_joules") == pytest.approx(joules)
    assert total(rounds, "energy_joules") == pytest.approx(joules)
    assert compose_page([first.folder], None, None).findings
    resolve(settings | {"population": str(first.folder / "population.csv")})

    if repeat:
        second = run(folder / "second", settings, 2)
        assert second.summary["model_sha256"] == summary["model_sha256"]
        for table in ("rounds", "transfers", "clients"):
            assert second.rows(table) == first.rows(table), json.dumps(settings)


@pytest.mark.parametrize("number", range(RUNS))
def test_a_drawn_scenario_runs_adds_up_and_repeats(tmp_path, drawn, number):
    check(tmp_path, drawn[0][number], repeat=number % 4 == 0)
