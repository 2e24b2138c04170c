"""The virtual clock from the command line and from Python."""

import os
import re
import shutil
import subprocess
import sys
from contextvars import copy_context
from pathlib import Path

import pytest

import testbed
from testbed.core.errors import InputError
from testbed.core.events.learning import MessageSent, RoundEnded
from testbed.experiment.sweep import local, ray_bundle
from testbed.experiment.sweep.plan import plan_sweep
from testbed.results import progress
from testbed.results.population import write_population
from testbed.results.prometheus import RunMetrics
from testbed.scenario import Draft, bundle
from tests.support import Run, call_testbed, write_scenario

PAYLOAD = {"app": "payload", "rounds": 2, "config": {"bytes": 20_000}, "compute": "30min"}
VIRTUAL = PAYLOAD | {"clock": "virtual"}


def draft(**keys):
    return Draft(VIRTUAL | keys, "scenario", Path())


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        ({"transport": "tcp"}, {}, "transport: .* Use transport quic or ideal"),
        ({"transport": "flower"}, {}, "transport: .* Use transport quic or ideal"),
        ({"emulator": "netem"}, {}, "emulator: .* Write emulator: auto"),
        ({"resources": {"cpus": 1}}, {}, "resources: .* with compute"),
        ({"clock": "real", "transport": "ideal"}, {}, "transport: .* Write clock: virtual"),
        ({"clock": "real", "clients": 1001}, {}, "clients: .* write clock: virtual"),
        ({"clock": "real"}, {"workers": 2}, "--workers: .* Write clock: virtual"),
        ({}, {"workers": 0}, "--workers: 0 is out of range"),
    ],
)
def test_what_a_clock_cannot_do_is_refused_with_the_fix(tmp_path, keys, options, message):
    with pytest.raises(InputError, match=message):
        testbed.run(VIRTUAL | keys, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_up_takes_the_virtual_clock_where_linux_is_missing(tmp_path):
    paths = [str(Path(__file__).parent / "macos"), *sys.path]
    no_engine = {"DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
    macos = os.environ | no_engine | {"PYTHONPATH": os.pathsep.join(paths)}
    subprocess.run([sys.executable, "-m", "testbed.link.warm"], env=macos, check=True)
    file = write_scenario(tmp_path, **PAYLOAD, link={"loss": "20%"})
    done = call_testbed("up", file, "--out", tmp_path / "out", env=macos)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "only on Linux" in done.stdout and "on the virtual clock instead" in done.stdout
    summary = Run(tmp_path / "out", 0, "").summary
    assert summary["clock"] == "virtual" and summary["updates"]["delivered"] == 4
    assert summary["wall_seconds"] < 3600 < summary["seconds"] < 3610
    assert summary["uplink"]["dropped"] > 0
    assert "simulated" in (tmp_path / "out" / "report.html").read_text()


def test_a_sweep_gives_simulated_times_and_no_rows_to_idle_clients(tmp_path):
    scenario = VIRTUAL | {"clients": 500, "transport": "ideal", "runtime": "docker"}
    scenario |= {"groups": {"a": {"share": "99%", "availability": []}}, "link": {"queue": "1s"}}
    rates = {"link.rate": ["8kbit", "16kbit"]}
    runs = testbed.sweep(scenario, vary=rates, out=tmp_path, run_reports=False, quiet=True)
    assert list(runs["seconds"] - 3600) == pytest.approx([80, 40], rel=0.05)
    assert len(testbed.load(runs, "clients")) == 2 * 2 * 5
    assert len(testbed.load(runs, "population")) == 2 * 500
    notices = testbed.load(tmp_path / runs["folder"][0]).attrs["summary"]["notices"]
    assert {notice.partition(" had no effect")[0] for notice in notices} == {
        "runtime",
        "link.queue",
    }


@pytest.mark.parametrize(
    ("runs", "jobs", "expected"), [(20, None, (8, 1)), (2, None, (8, 4)), (20, 1, (8, 8))]
)
def test_a_sweep_shares_the_cores_between_runs_and_workers(monkeypatch, runs, jobs, expected):
    given = []
    monkeypatch.setattr(local, "usable_cores", lambda: 8)
    monkeypatch.setattr(local, "execute", lambda *_, simulation, stop: given.append(simulation))
    trials = plan_sweep(draft(), {}, {}, {}, runs).trials
    runner = local.LocalRunner(trials, jobs)
    runner.run(trials[0], Path(), [], None)
    assert (runner.jobs, given[0].workers) == expected


def test_progress_shows_the_pace_and_skips_rounds_that_fly_by(tmp_path, monkeypatch, capsys):
    sink, now = progress.Progress(draft(rounds=1000).resolve(), tmp_path), 0.0
    monkeypatch.setattr(progress.time, "monotonic", lambda: now)
    for number in range(1, 1001):
        now = number / 64
        sink.handle(RoundEnded(number, 0, 2.0, 2.0, 1, 1, {}))
    lines = capsys.readouterr().out.splitlines()
    assert re.search(r"20 s simulated, 128x real time, 15\.5 s left", lines[9])
    assert len(lines) == 50 + 14 + 1 and lines[-1].startswith("Round 1000/1000")


def test_thousands_of_clients_share_one_series():
    metrics = RunMetrics(draft(clients=5000).resolve(), "run")
    for client in range(5000):
        metrics.handle(MessageSent(1, client, "uplink", 0, 1, "train", 10, 2, 0))
    samples = [sample for family in metrics.collect() for sample in family.samples]
    assert len(samples) < 200
    assert sum(each.value for each in samples if each.name == "testbed_raw_bytes_total") == 50_000


def test_a_population_and_a_folder_of_traces_travel_to_a_ray_node(tmp_path):
    inputs, out = tmp_path / "inputs", tmp_path / "out"
    (inputs / "drives").mkdir(parents=True)
    (inputs / "drives/a.down").write_text("1\n")
    (inputs / "b.down").write_text("2\n")
    (inputs / "p.csv").write_text("client,link.trace\n0,\n1,b.down\n")
    keys = {"transport": "ideal", "link": {"trace": "drives"}, "population": "p.csv"}
    scenario = Draft(VIRTUAL | keys, "scenario", inputs).resolve()
    write_population(scenario, expected := tmp_path / "population.csv")
    order, files = ray_bundle.pack_order(scenario), bundle.pack_inputs(scenario)
    shutil.rmtree(inputs)
    result = copy_context().run(ray_bundle.run_order, order, files)  # It keeps a warm host there.
    ray_bundle.unpack_result(result, scenario, out, [])
    assert Run(out, 0, "").summary["updates"]["delivered"] == 4
    assert (out / "population.csv").read_text() == expected.read_text()
