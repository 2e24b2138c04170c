"""The programs of `make reproduce-fountain` and `make reproduce-noise`, from plan to figures.

Their hundreds of runs take half an hour, so one short run of each sweep stands in for its others.
This shows that the programs work, and says nothing of their findings.
"""

import runpy
import shutil
import threading
from pathlib import Path

import pytest

from testbed.experiment.run import execute
from testbed.experiment.sweep import run as sweep_run
from testbed.experiment.sweep.local import LocalRunner
from testbed.scenario import Draft


@pytest.fixture
def reproduce(tmp_path, monkeypatch):
    one_at_a_time = threading.Lock()

    def copy_a_short_run(runner, cell, folder, sinks, stop):
        short = tmp_path / "short" / folder.parent.name
        with one_at_a_time:
            if not short.exists():
                settings = cell.scenario.written() | {"rounds": 2, "link": {}}
                ended = execute(Draft(settings, "short", tmp_path).resolve(), short)
                assert ended.status == "completed", ended.error
        shutil.copytree(short, folder)

    def run(name):
        monkeypatch.setattr("sys.argv", [name])
        runpy.run_module(f"reproductions.{name}", run_name="__main__")
        return Path("results", f"reproduce-{name}")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(LocalRunner, "run", copy_a_short_run)
    monkeypatch.setattr(sweep_run, "build_report", lambda folders: folders[0])  # Tested elsewhere.
    return run


def test_reproduce_fountain(reproduce):
    out = reproduce("fountain")
    drawn = {file.stem[:4] for file in (out / "figures").glob("fig*.svg")}
    assert drawn == {f"fig{number}" for number in range(3, 9)}
    assert "| 8a | packets, 8 clients | 90% | -72% | +0% |" in (out / "tables.md").read_text()


@pytest.mark.filterwarnings("ignore:invalid value")  # Equal runs leave no shortfall to divide by.
def test_reproduce_noise(reproduce, capsys):
    out = reproduce("noise")
    drawn = {file.stem for file in (out / "figures").glob("*.svg")}
    assert {"convex", "digits-iid-full", "holes", "weighting"} <= drawn
    assert "late slope" in capsys.readouterr().out
