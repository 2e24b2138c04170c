import csv
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

import testbed
from testbed.core.errors import InputError
from testbed.experiment.sweep import local, plan
from testbed.experiment.sweep.plan import plan_sweep
from testbed.experiment.sweep.store import open_store
from testbed.experiment.sweep.values import parse_axes, parse_values
from testbed.scenario import Draft, read
from tests.results.fabricate import draft, record_sweep
from tests.sweep.own_inputs import write_own_inputs


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0.1:0.9:0.1", [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]),
        ("0:20%:10%", ["0%", "10%", "20%"]),
        ("10 ms:30 ms:20 ms", ["10ms", "30ms"]),
        ("1:3:1,8", [1, 2, 3, 8]),
        ("0.5:0.5:0.1", [0.5]),
        ("tcp, ./my.py:Mine,", ["tcp", "./my.py:Mine"]),
        ("none,{name: nnc, error: 0.2}", ["none", {"name": "nnc", "error": 0.2}]),
    ],
)
def test_values(text, values):
    assert parse_values(text, "--vary") == values


@pytest.mark.parametrize(
    ("loss", "vary", "cause"),
    [
        ("0.9:0.1:0.1", [], "backwards"),
        ("0.1:0.9:0", [], "never reaches"),
        ("0.1:0.9", [], "three parts"),
        ("0.1:90%:0.1", [], "mixes units"),
        ("0:1:1e-99", [], "limit of 10,000"),
        ("", [], "no values"),
        ("0:1:0.01", ["clients=1:100:1"], "10,100 runs"),
        ("10:90:10", [], "ambiguous"),
        ("0.1,10%", [], "the same run"),
        ("0.1", ["link.loss=0.2"], "varied twice"),
        (None, ["clinets=1,2"], "Did you mean 'clients'"),
        (None, ["transport=tcp,fontain"], "In the cell transport=fontain"),
        (None, ["transport"], "write key=a,b"),
    ],
)
def test_bad_grids_are_refused(loss, vary, cause):
    with pytest.raises(InputError, match=cause):
        plan_sweep(draft(), {}, parse_axes(loss, vary), {}, None)


def test_flags_add_to_the_block_and_seeds_are_paired():
    block = {
        "vary": {"link.loss": ["10%", "50%"], "clients": [1, 2]},
        "cases": {"a": None, "b": {"transport": "tcp"}},
        "repeats": 2,
    }
    trials = plan_sweep(
        draft(seed=7, sweep=block), {"clients": 3}, {"rounds": [1]}, {}, None
    ).trials
    assert [(trial.case, trial.values["link.loss"], trial.scenario.seed) for trial in trials] == [
        (case, loss, seed) for case in "ab" for loss in (0.1, 0.5) for seed in (7, 8)
    ]
    assert {(trial.scenario.clients, trial.scenario.rounds) for trial in trials} == {(3, 1)}


def test_a_set_below_a_varied_key_is_kept():
    trials = plan_sweep(draft(), {"link.loss": 0.2}, {"link": [{"delay": "1ms"}]}, {}, None).trials
    assert (trials[0].scenario.link.loss, trials[0].scenario.link.delay) == (0.2, 0.001)


@pytest.mark.parametrize("vary", [{"link.loss": ["10%", 0.2]}, {"app": ["payload", "digits"]}])
def test_the_stored_scenario_plans_the_same_runs(vary):
    first = plan_sweep(draft(), {"clients": 3}, vary, {}, 2)
    again = plan_sweep(Draft(first.document, "stored", Path("/")), {}, {}, {}, None)
    assert [c.scenario.written() for c in again.trials] == [
        c.scenario.written() for c in first.trials
    ]


def test_no_result_is_reused_once_an_input_has_changed(tmp_path, monkeypatch):
    scenario = write_own_inputs(tmp_path)

    def folder(**sets):
        return plan_sweep(read(scenario), sets, {}, {}, None).trials[0].folder

    folders = [folder(), folder(clients=3)]
    assert folder() == folders[0]
    for name, line in (("app/own_app.py", "#"), ("plugin.py", "#"), ("drive.down", "2")):
        with (tmp_path / name).open("a") as file:
            print(line, file=file)
        folders.append(folder())
    monkeypatch.setattr(plan, "software", lambda: {"testbed": "next"})
    assert len({*folders, folder()}) == 6


def test_a_changed_sweep_keeps_the_earlier_one(tmp_path):
    first = record_sweep(tmp_path, {"clients": [1, 2]})
    table = (tmp_path / "sweep.csv").read_text()
    with open_store(tmp_path, plan_sweep(draft(), {}, {"clients": [2, 3]}, {}, None)) as store:
        assert [row["clients"] for row in store.rows()] == [2]
        assert store.earlier.read_text() == table
    assert all((tmp_path / trial.folder / "summary.json").exists() for trial in first.trials)


def test_a_run_whose_summary_cannot_be_read_is_set_aside_whole(tmp_path):
    grid = record_sweep(tmp_path, {})
    (trial,) = grid.trials
    (tmp_path / trial.folder / "summary.json").write_text("edited")
    with open_store(tmp_path, grid) as store:
        store.clear(trial)
    assert len(list(tmp_path.glob("*.earlier-*/rounds.csv"))) == 1


def test_a_table_that_a_spreadsheet_saved_loads_or_is_named(tmp_path):
    record_sweep(tmp_path, {"clients": [1, 2]})
    expected, table = testbed.load(tmp_path, "rounds"), tmp_path / "sweep.csv"
    testbed.load(tmp_path).iloc[:, ::-1].to_csv(table, index=False)
    assert testbed.load(tmp_path, "rounds").equals(expected)
    table.write_text("")
    with pytest.raises(InputError, match=r"sweep\.csv is not as testbed wrote it"):
        testbed.load(tmp_path)


def test_an_image_is_built_once_and_where_ctrl_c_reaches_it(tmp_path, monkeypatch):
    threads = []

    def interrupted_build():
        threads.append(threading.current_thread())
        raise KeyboardInterrupt

    monkeypatch.setattr(
        local, "choose_runtime", lambda _: SimpleNamespace(prepare=interrupted_build)
    )
    with pytest.raises(KeyboardInterrupt):
        testbed.sweep({"app": "payload"}, repeats=3, out=tmp_path)
    assert threads == [threading.main_thread()]


def test_a_folder_in_use_or_with_other_results_is_refused(tmp_path):
    grid = plan_sweep(draft(), {}, {}, {}, None)
    with open_store(tmp_path / "a", grid), pytest.raises(InputError, match="another sweep"):
        open_store(tmp_path / "a", grid).__enter__()
    (tmp_path / "summary.json").write_text("{}")
    with pytest.raises(InputError, match="never overwritten"):
        open_store(tmp_path, grid).__enter__()


def test_names_stay_text_in_folders_and_tables(tmp_path):
    cases = ["../../up", "=cmd|' /C calc'!A0", "None", "007", "日本", "中国"]
    grid = record_sweep(tmp_path, {"rounds": [5]}, dict.fromkeys(cases))
    assert {(tmp_path / trial.folder).resolve().parent for trial in grid.trials} == {tmp_path}
    with (tmp_path / "sweep.csv").open() as file:
        assert list(csv.DictReader(file))[1]["case"].startswith("'=")
    runs = testbed.load(tmp_path)
    assert list(runs["case"]) == cases
    assert (runs["rounds"][0], runs["summary.rounds"][0]) == (5, 3)


@pytest.mark.parametrize(("cores", "jobs"), [(2, 1), (11, 1), (64, 10)])
def test_by_default_every_process_of_a_run_has_a_core(monkeypatch, cores, jobs):
    monkeypatch.setattr(local, "usable_cores", lambda: cores)
    trials = plan_sweep(draft(), {}, {"clients": [1, 4]}, {}, None).trials
    assert local.LocalRunner(trials).jobs == jobs
