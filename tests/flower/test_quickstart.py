"""Flower's own PyTorch quickstart, in both API styles, with only its data set replaced."""

import os
import shutil
from pathlib import Path
from string import Template

import pytest

from tests.support import require, run_testbed

NAMES = {"import_name": "quick", "username": "tests", "framework_str": "PyTorch"}
NAMES |= dict.fromkeys(("project_name", "package_name"), "quick")
MODULES = {"client": "client_app", "server": "server_app", "task": "task"}


def write_quickstart(folder, style, apps):
    templates = os.environ.get("FLOWER_TEMPLATES")
    require(templates, "FLOWER_TEMPLATES names no folder; .ci/run shows where to get it")
    shutil.copytree(apps / "offline", folder)
    (folder / "quick").mkdir()
    files = {f"code/{part}.{style}.py.tpl": f"quick/{name}.py" for part, name in MODULES.items()}
    for template, file in {**files, f"pyproject.{style}.toml.tpl": "pyproject.toml"}.items():
        text = Path(templates, template).read_text()
        (folder / file).write_text(Template(text).substitute(NAMES))


@pytest.mark.parametrize(
    ("style", "metric"),
    [("pytorch", "evaluate.eval_loss"), ("pytorch_legacy_api", "evaluate.loss")],
)
def test_it_learns_through_nnc_and_loss(apps, tmp_path, style, metric):
    write_quickstart(tmp_path / "app", style, apps)
    run = run_testbed(tmp_path, app="app", rounds=4, codec="nnc", link={"loss": "20%"})
    summary = run.summary
    assert summary["updates"] == {"expected": 8, "delivered": 8}
    assert summary["uplink"]["dropped"] > 0
    assert summary["uplink"]["payload_bytes"] < 0.05 * summary["uplink"]["raw_bytes"]
    assert summary["metrics"][metric] < 1  # Chance gives 2.3.
