"""Flower's private names stay in one module, and a release that lacks one is refused."""

import ast
import os
import subprocess
import sys

import pytest

from tests.support import ROOT, call_testbed, write_scenario

PUBLIC = {"flwr.app", "flwr.common", "flwr.clientapp", "flwr.clientapp.mod"}
PUBLIC |= {"flwr.clientapp.typing", "flwr.serverapp", "flwr.serverapp.strategy", "flwr.server"}
PUBLIC |= {f"flwr.server.{name}" for name in ("strategy", "workflow", "client_proxy", "criterion")}


def flower_imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.startswith("flwr."))
        elif isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("flwr"):
            yield node.module


def test_only_one_module_knows_private_names():
    files = set((ROOT / "testbed").rglob("*.py")) - {ROOT / "testbed/flower/private.py"}
    found = {(file.name, name) for file in files for name in flower_imports(file)}
    assert {pair for pair in found if pair[1] not in PUBLIC} == set()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("import flwr.server.server as s; del s.fit_clients", "has no flwr.server.server.fit_"),
        (
            "from flwr.serverapp.strategy import FedAvg; FedAvg.configure_train = lambda *_: []",
            "does not call sample_nodes",
        ),
        (
            "from testbed.flower.private import recorddict_compat as c, _find;"
            "del c.fitins_to_recorddict; _find.cache_clear()",
            "has no recorddict_compat.fitins_to_recorddict",
        ),
    ],
)
def test_a_release_that_lacks_a_name_is_refused(change, words):
    code = f"{change}\nfrom testbed.flower import private; private.check()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "InputError: Flower 1." in done.stderr and words in done.stderr


def test_the_command_says_so_and_leaves_no_results(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import flwr.server.server as s; del s.fit_clients")
    scenario = write_scenario(tmp_path, app="payload")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = call_testbed("run", scenario, "--out", tmp_path / "out", env=environment)
    assert done.returncode == 2 and "pip install 'flwr==" in done.stderr
    assert "Traceback" not in done.stderr and not (tmp_path / "out").exists()
