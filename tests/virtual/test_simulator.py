"""Whole runs on the virtual clock."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from testbed.experiment.run import execute
from testbed.experiment.simulation import SimulationOptions
from testbed.scenario import read
from tests.support import COMMAND, Run, wait_for, write_scenario

APP = Path(__file__).parent / "apps" / "clocks"
DELAY = 0.05
FAST = {"transport": "ideal", "link": {"rate": "100Gbit", "delay": "50ms"}}


def play(folder, styles, workers=1, **scenario):
    scenario = {"clock": "virtual", "config": {"styles": styles}} | scenario
    resolved = read(write_scenario(folder, app=APP, **scenario)).resolve()
    options = SimulationOptions(workers) if resolved.clock == "virtual" else None
    ended = execute(resolved, folder / "out", simulation=options)
    return Run(folder / "out", int(ended.status != "completed"), ended.error)


def seen_in(run):
    assert not run.status, run.output
    return json.loads((run.folder / "work" / "seen.json").read_text())


def about(seconds):
    return pytest.approx(seconds, abs=1e-4)


def test_one_seed_gives_the_same_tables_on_any_number_of_workers(tmp_path):
    scenario = {
        "clients": 7,
        "round_timeout": "12s",
        "compute": {"train": "5ms/example", "evaluate": "100ms", "codec": "1MB/s"},
        "link": {"rate": "1Mbit", "delay": "20ms", "loss": "10%"},
        "cell": {"rate": "3Mbit"},
        "codec": "nnc",
        "groups": {
            "slow": {"clients": [2], "compute": "20s"},
            "flaky": {"clients": [4], "faults": {"crash": 2, "restart": 4}},
        },
    }
    runs = [play(tmp_path / str(n), "average buffered pooled", n, **scenario) for n in (1, 2, 3)]
    assert {"delivered", "lost"} <= {row["update"] for row in runs[0].rows("clients")}
    coded = [row for row in runs[0].rows("transfers") if row["direction"] == "uplink"]
    assert coded
    for row in coded:  # A client's half of it, at 1 MB/s. The server's takes no time.
        assert float(row["codec_seconds"]) == about(int(row["raw_bytes"]) / 1e6)
    for run in runs[1:]:
        assert seen_in(run) == seen_in(runs[0])
        assert run.summary["model_sha256"] == runs[0].summary["model_sha256"]
        for table in ("rounds", "transfers", "clients"):
            assert run.rows(table) == runs[0].rows(table)


def test_both_clocks_learn_the_same_model(tmp_path):
    scenario = {"clients": 3, "codec": "topk", "noise": {"name": "awgn", "snr": "30dB"}}
    real = play(tmp_path / "real", "average", clock="real", **scenario)
    virtual = play(tmp_path / "virtual", "average", 2, transport="ideal", **scenario)
    assert virtual.summary["model_sha256"] == real.summary["model_sha256"] is not None


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    compute = {"train": "2s", "evaluate": "1ms/example", "codec": "1kB/s"}
    styles = "clients sleeps gives_up pooled threads pulls_again asks_the_dead"
    return play(tmp_path_factory.mktemp("waits"), styles, clients=4, compute=compute, **FAST)


@pytest.fixture(scope="module")
def calls(run):
    return seen_in(run)["clients"]


def test_work_takes_the_time_that_compute_names(calls):
    assert calls["first"]["seconds"] == about(2 + 2 * DELAY)
    assert calls["evaluate"]["seconds"] == about(0.2 + 2 * DELAY)


def test_a_compute_time_that_has_no_effect_is_reported(run, calls):
    assert calls["uncounted"]["seconds"] == about(2 * DELAY)
    notices = " ".join(run.summary["notices"])
    assert "compute.evaluate is for each example" in notices
    assert "compute.codec has no effect" in notices


def test_the_clock_starts_at_the_import_and_leaves_out_a_clients_other_threads(calls):
    assert calls["since_import"] == 0
    assert calls["thread"]["seconds"] == about(2 + 2 * DELAY)


def test_a_client_reads_the_time_at_which_its_request_came(calls):
    assert calls["read"]["at"] - calls["sent"] == about(DELAY)
    assert calls["time"]["took"] == 0.25
    assert calls["read"]["age"] == about(0)


def test_a_clients_sleep_counts_towards_its_compute_time_and_may_pass_it(calls):
    assert calls["time"]["seconds"] == about(2 + 2 * DELAY)
    assert calls["sleep"]["seconds"] == about(100 + 2 * DELAY)
    assert calls["spin"]["seconds"] == pytest.approx(30 + 2 * DELAY, rel=0.002)


def test_a_call_that_ran_ahead_counts_once_and_one_cut_short_does_not_go_on(calls):
    order = ("first", "second", "time", "sleep", "next", "spin", "write")
    assert [calls[name]["calls"] for name in order] == [1, 2, 3, 4, 5, 6, 7]
    assert calls["read"]["calls"] == 2
    assert calls["late"] == {"seconds": about(10)}


def test_a_request_that_comes_too_late_leaves_no_file(run, calls):
    assert calls["unheard"] == {"seconds": about(0.01)}
    assert (run.folder / "work" / "client-0.txt").read_text() == "."


def test_a_worker_that_dies_costs_one_update(run, calls):
    assert "calls" not in calls["die"]
    assert calls["afresh"]["calls"] == 1
    failed = [row for row in run.rows("clients") if "worker" in row["cause"]]
    assert failed[0]["cause"] == "train: its worker ended (exit status 7)"


def test_the_server_sleeps_and_reads_virtual_time(run):
    seen = seen_in(run)["sleeps"]
    assert seen["passed"] == [86400, 86400, pytest.approx(86400e9, abs=2)]
    assert seen["spun"] == pytest.approx(60, rel=0.002)
    assert sum("so time was moved on" in notice for notice in run.summary["notices"]) == 2


def test_polling_without_a_sleep_moves_time_on_and_keeps_the_apps_own_time_out(run):
    gave_up, answered = seen_in(run)["gives_up"]
    assert 20 <= gave_up < 20.21
    assert answered == about(50 + 2 * DELAY)


@pytest.mark.parametrize("style", ["pulls_again", "asks_the_dead"])
def test_a_loop_that_gets_only_errors_is_moved_on(run, style):
    assert seen_in(run)[style] == about(9 + 2 * DELAY)


def test_threads_wait_side_by_side(run):
    seen, one = seen_in(run), 5 + 2 * DELAY
    assert seen["pooled"] == {"each": [about(one)] * 4, "all": about(2 * one)}
    assert seen["threads"] == [about(10 + one), about(10 + 2 * one)]


def test_without_compute_work_takes_its_cpu_time_but_scoring_none(tmp_path):
    seen = seen_in(play(tmp_path, "measured", **FAST))["measured"]
    assert 0.3 < seen["client"]["seconds"] - 2 * DELAY < 0.4
    assert seen["fork"]["seconds"] - 2 * DELAY > 0.2
    assert 0.19 < seen["server"] < 0.25
    assert seen["scoring"] < 0.02
    assert seen["late"].keys() == {"seconds"}


def test_an_app_that_waits_for_ever_is_stopped_with_its_line(tmp_path):
    run = play(tmp_path, "for_ever", **FAST)
    lines = (APP / "clocks.py").read_text().splitlines()
    number = 1 + next(n for n, line in enumerate(lines) if "The line that is named" in line)
    assert f"clocks.py, line {number}" in run.output
    assert run.summary["status"] == "failed"


def processes_in(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").readlink().is_relative_to(folder):
                found.append(process.name)
        except OSError:
            continue
    return found


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_is_ended_leaves_no_process(tmp_path, ending):
    file = write_scenario(tmp_path, app=APP, clock="virtual", config={"styles": "endless"}, **FAST)
    run = Run(tmp_path / "out", 0, "")
    command = [*COMMAND, "run", file, "--out", run.folder, "--workers", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: (run.folder / "rounds.csv").exists() and run.rows("rounds"))
            assert len(processes_in(run.folder)) >= 2
        finally:
            os.kill(process.pid, ending)
    wait_for(lambda: not processes_in(run.folder), 10)
    assert run.summary["status"] == "interrupted"
    assert (run.folder / "model.safetensors").exists() == (ending == signal.SIGINT)
