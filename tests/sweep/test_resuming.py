"""A run is reused if, and only if, nothing that it may have read has changed."""

import os
import shlex
import subprocess
import zipfile
from io import BytesIO

import pytest

import testbed
from testbed.experiment.sweep.plan import plan_sweep
from testbed.scenario import bundle, read
from tests.experiment.tiny_app import write_tiny_app
from tests.support import COMMAND

READ = [
    "app/.env",
    "app/.config/model.yaml",
    "app/drive.log",
    "app/weights.out",
    "library/package/__init__.py",
    "library/package/deep/model.py",
    "images/0/1.png",
    "labels.csv",
    "data/mnist/train.gz",
    "shards/0.csv",
]


@pytest.fixture
def scenario(tmp_path, monkeypatch):
    settings = {"clients": 2, "rounds": 1, "node_config": {"shard": "shards/{client}.csv"}}
    file = write_tiny_app(tmp_path, **settings)
    for name in READ:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("1")
    for name in ("library", "images", "labels.csv"):
        (tmp_path / "app" / name).symlink_to(tmp_path / name)
    (tmp_path / "images/loop").symlink_to(tmp_path / "images")
    monkeypatch.setenv("TESTBED_DATA", str(tmp_path / "data"))
    return file


def planned(scenario):
    return plan_sweep(read(scenario), {}, {}, {}, None)


def folder_of(scenario):
    return planned(scenario).trials[0].folder


@pytest.mark.parametrize("name", READ)
def test_a_change_of_any_file_counts(tmp_path, scenario, name):
    before = folder_of(scenario)
    (tmp_path / name).write_text("2")
    assert folder_of(scenario) != before
    (tmp_path / name).write_text("1")
    assert folder_of(scenario) == before
    (tmp_path / name).unlink()
    assert folder_of(scenario) != before


def test_a_large_file_counts_by_its_size_and_time(tmp_path, scenario):
    large = tmp_path / "data/huge.bin"
    large.touch()
    os.truncate(large, 10**12)  # Sparse. Reading it would take hours.
    before = folder_of(scenario)
    assert folder_of(scenario) == before
    os.utime(large, (1, 1))
    assert folder_of(scenario) != before
    large.unlink()


def test_what_tools_write_does_not_count(tmp_path, scenario):
    before = folder_of(scenario)
    for name in (".git/index", "__pycache__/a.pyc", ".venv/pyvenv.cfg", ".tiny.py.swp"):
        (tmp_path / "app" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "app" / name).write_text("1")
    assert folder_of(scenario) == before


def test_secrets_and_linked_data_do_not_go_to_ray(tmp_path, scenario):
    plan = planned(scenario)
    packed = zipfile.ZipFile(BytesIO(bundle.pack_inputs(plan.trials[0].scenario))).namelist()
    assert sorted(name.partition("/app/")[2] for name in packed) == [
        "drive.log",
        "labels.csv",
        "library/package/__init__.py",
        "library/package/deep/model.py",
        "pyproject.toml",
        "tiny.py",
        "weights.out",
    ]
    left = [str(file.relative_to(tmp_path / "app")) for file in plan.left_behind()]
    assert left == [".config/model.yaml", ".env", "images/0/1.png"]
    assert plan.without_those_files().trials[0].folder != plan.trials[0].folder


def test_it_resumes_past_its_own_logs_results_and_downloads(tmp_path, scenario):
    app = tmp_path / "app"
    with (app / "tiny.py").open("a") as file:
        file.write("open(os.environ['TESTBED_DATA'] + '/downloaded', 'a').close()\n")
    command = shlex.join([*COMMAND, "sweep", str(scenario), "--no-run-reports", "--out=results"])

    def sweep(redirection):
        subprocess.run(f"{command} {redirection}", shell=True, check=True, cwd=app)
        return testbed.load(app / "results")["folder"][0]

    (app / "first.log").write_text("A note of the user's.\n")
    first = sweep("2>&1 | tee -a first.log")
    assert sweep("> second.log 2> second.err") == first
    assert "1 already done" in (app / "second.log").read_text()
    assert "changed" not in (app / "first.log").read_text()
    (tmp_path / "data/downloaded").write_text("edited")
    assert sweep("> third.log") != first
