"""Loading an app, seeding it, and what is said when it cannot be loaded."""

import random
import subprocess
import sys

import numpy as np
import pytest
from flwr.serverapp import ServerApp

from testbed.core.errors import InputError
from testbed.flower.loading import load
from testbed.flower.preload import libraries_of
from testbed.flower.private import load_app
from testbed.flower.seeding import Seeder
from tests.support import run_testbed

PYPROJECT = """
[project]
dependencies = ["flwr", "absent-library>=2"]
[tool.flwr.app.components]
serverapp = "{reference}"
clientapp = "{reference}"
"""


@pytest.fixture
def write_app(tmp_path, monkeypatch):
    def write(source, reference="my_job.main:app", **modules):
        (tmp_path / "my_job").mkdir()
        for name, text in {"__init__": "", "main": source, **modules}.items():
            (tmp_path / "my_job" / f"{name}.py").write_text(text)
        (tmp_path / "pyproject.toml").write_text(PYPROJECT.format(reference=reference))
        return tmp_path

    monkeypatch.setattr(sys, "path", list(sys.path))
    # Flower 1.30 would take the last folder out of a path that has been restored since.
    monkeypatch.setitem(load_app.__globals__, "_current_sys_path", None)
    yield write
    for name in [name for name in sys.modules if name.startswith("my_job")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("source", "reference", "words"),
    [
        ("import absent_library", "my_job.main:app", "pip install 'absent-library>=2'"),
        ("\nfrom os import nothing", "my_job.main:app", r"ImportError.*main\.py, line 2"),
        ("def broken(:", "my_job.main:app", r"SyntaxError.*main\.py, line 1"),
        ("raise SystemExit(2)", "my_job.main:app", "SystemExit"),
        ("", "my_job.mian:app", "no module 'my_job.mian'"),
        ("", "my_job.main:app", "attribute app"),
        ("", "my_job.main", "package.module:app"),
        ("app = 3", "my_job.main:app", "Name the app's ServerApp"),
    ],
)
def test_an_app_that_cannot_be_loaded_gets_the_cause(write_app, source, reference, words):
    with pytest.raises(InputError, match=f"pyproject.toml: serverapp.*{words}"):
        load(ServerApp, write_app(source, reference))


def test_a_missing_dependency_is_bad_input_to_the_command(write_app, tmp_path):
    run = run_testbed(tmp_path / "run", status=2, app=write_app("import absent_library"))
    assert "'absent_library'" in run.output
    assert "Traceback" not in run.output


def test_libraries_are_found_without_running_the_app(write_app):
    task = "import torch.nn\nraise SystemExit\ndef later():\n    import wandb\n    torch.optim.SGD"
    folder = write_app("import numpy\nfrom . import task\nfrom my_job.main import x", task=task)
    assert libraries_of(folder) == (["numpy", "torch.nn"], True)


@pytest.fixture(autouse=True)
def own_import_hooks(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))


def test_torch_is_seeded_even_if_the_app_imports_it_late():
    code = """
from testbed.flower.seeding import Seeder
seeder = Seeder(0, 0, 1)
seeder.reseed(1)
import torch
first = torch.rand(1)
seeder.reseed(1)
assert first == torch.rand(1)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def draws(seeder, *occasion):
    seeder.reseed(*occasion)
    return random.random(), np.random.random()


def test_streams_depend_on_seed_client_and_round_alone():
    cases = [(0, 0, 1), (1, 0, 1), (0, 1, 1), (0, 0, 2), (0, 0, 1)]
    streams = [draws(Seeder(seed, client, 1), round) for seed, client, round in cases]
    assert streams[0] == streams[-1]
    assert len({value for stream in streams for value in stream}) == 8


def test_a_generator_that_the_app_seeds_on_import_keeps_that_seed():
    seeder = Seeder(0, 0, 1)
    with seeder.importing():
        np.random.seed(42)
        random.random()
    first, second = draws(seeder, 1), draws(seeder, 2)
    assert first[1] == second[1] == np.random.RandomState(42).random()
    assert first[0] != second[0]
