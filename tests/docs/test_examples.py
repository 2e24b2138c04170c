"""Runs every example in the manual, cut to one short round and two cells, and checks its links."""

import contextlib
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import testbed
from testbed import api
from testbed.apps.v2x.description import BUNDLED
from testbed.cli.main import app
from testbed.experiment.sweep import driver
from testbed.runtime import docker
from testbed.runtime.namespaces import WarmHost
from testbed.scenario import Draft, yaml_text
from testbed.scenario.app import BUNDLED_APPS
from tests.apps.drives import drives, ucc_like
from tests.support import ROOT, public_data, require

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^```(sh|yaml|toml|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# (\S+\.(?:yaml|toml|py))\n")
SHORTER = {"local-epochs": 0.05, "local-steps": 1, "train-images": 200, "test-rows": 20}
SHORTER |= {"evaluate-rows": 8, "score-features": False}
DATA_SETS = {"cifar": "cifar10-subset", "split": "cifar10-subset"}
UCC_LOG = "B_2019.12.16_11.49.59.csv"


@pytest.fixture(scope="module")
def warm_host():
    with WarmHost():
        yield


@pytest.fixture
def desk(tmp_path, monkeypatch, warm_host):
    """A folder with the files that the manual takes the reader to have."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(BUNDLED_APPS / "digits", "my-app", ignore=shutil.ignore_patterns("*.npz"))
    Path("drive.down").write_text("".join(f"{ms}\n" for ms in range(1, 40_000)))
    Path("drive.csv").write_text("Timestamp,DL_bitrate\n0,9000\n1,12000\n2,7000\n")
    weights = np.random.default_rng(0).normal(size=(64, 32)).astype(np.float32)
    save_file({"weight": weights}, "update.safetensors")
    ucc_like().to_csv(UCC_LOG)
    names = {"when": "timestamp", "cell": "cell_id", "ping": "ping_ms"}
    drives(cells=5).rename(columns=names).to_csv("drives.csv")

    resolve, run_sweep = Draft.resolve, driver.run_sweep

    def resolve_short(draft):
        scenario = resolve(draft)
        if scenario.app.name in DATA_SETS:
            public_data(DATA_SETS[scenario.app.name])
        if scenario.run_config.get("dataset") == "ucc":
            made_up = {
                "dataset": "own",
                "table": tmp_path / UCC_LOG,
                "description": BUNDLED / "ucc.toml",
            }
            for key, value in made_up.items():
                draft = draft.with_value(f"config.{key}", str(value))
        if scenario.runtime == "docker" or scenario.limits_resources:
            require(not docker.obstacle(), docker.obstacle())
        for key in SHORTER.keys() & scenario.run_config.keys():
            draft = draft.with_value(f"config.{key}", SHORTER[key])
        return resolve(draft.with_value("rounds", 1))

    def run_two_cells(plan, options):
        return run_sweep(replace(plan, cells=plan.cells[:2]), options)

    monkeypatch.setattr(Draft, "resolve", resolve_short)
    for module in (driver, api):
        monkeypatch.setattr(module, "run_sweep", run_two_cells)


def run_command(line):
    words = shlex.split(line, comments=True)
    if words[:1] == ["make"]:
        # These install, or take minutes; each one's own program has a test.
        subprocess.run(["make", "--dry-run", "-C", ROOT, *words[1:]], check=True)
    elif words:
        assert words[0] == "testbed", line
        with contextlib.ExitStack() as stack:
            if ">" in words:
                *words, _, file = words
                stack.enter_context(
                    contextlib.redirect_stdout(stack.enter_context(Path(file).open("w")))
                )
            assert not app(words[1:], standalone_mode=False), line


def run_scenario(text):
    rounds = testbed.run({"app": "payload"} | yaml_text.parse(text), quiet=True)
    assert len(rounds) == 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, desk):
    names = {}
    for language, text in BLOCK.findall(page.read_text()):
        if named := FILE_NAME.match(text):
            Path(named[1]).write_text(text)
        elif language == "yaml":
            run_scenario(text)
        elif language == "python":
            exec(text, names)
        else:
            for line in text.replace("\\\n", " ").splitlines():
                run_command(line)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
