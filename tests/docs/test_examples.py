"""Runs every example in the manual, cut to one short round and two cells."""

import contextlib
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import typer
from safetensors.numpy import save_file

import testbed
from testbed import api
from testbed.apps.v2x.description import BUNDLED
from testbed.cli.main import app
from testbed.experiment.sweep import run as sweep_run
from testbed.runtime.namespaces import WarmHost
from testbed.scenario import Draft, yaml_text
from testbed.scenario.app import BUNDLED_APPS
from testbed.scenario.draft import bundled_names
from tests.apps.drives import drives, ucc_like
from tests.docs.manual import PAGES, blocks
from tests.support import ROOT, public_data

FILE_NAME = re.compile(r"# (\S+\.(?:yaml|toml|py))\n")
SHORTER = {"local-epochs": 0.05, "local-steps": 1, "train-images": 200, "test-rows": 20}
SHORTER |= {"evaluate-rows": 8, "score-features": False}
DATA_SETS = {"cifar": "cifar10-subset", "split": "cifar10-subset"}
UCC_LOG = "B_2019.12.16_11.49.59.csv"
# Examples that need a server or take minutes: a pattern, the file that runs them, and its words.
RUN_ELSEWHERE = {
    r"make up\b": ("tests/docker/test_up.py", 'make("up"'),
    r"make install$": ("Makefile", "up: install"),
    r"make test\b": (".ci/run", "make test"),
    r"make reproduce-fountain": ("tests/docs/test_reproductions.py", 'reproduce("fountain")'),
    r"make reproduce-noise": ("tests/docs/test_reproductions.py", 'reproduce("noise")'),
    r"make reproduce-nncodec": ("tests/reproductions/test_nncodec.py", "reproduce-nncodec.md"),
    r"testbed run quickstart --set runtime=docker$": (".ci/check-wheel", "--set runtime=docker"),
    r"testbed .* --metrics-port": ("tests/dashboards/test_prometheus.py", "--metrics-port"),
    r"testbed sweep .* --ray": ("tests/sweep/two_nodes.py", '"--ray", ADDRESS'),
    r"resources:": ("tests/docker/test_containers.py", '"reference/containers.md"'),
    r"last_over_time": ("tests/dashboards/test_prometheus.py", '"reference/dashboards.md"'),
}
# The manual's commands and the reproductions run the others.
SCENARIOS_IN_NO_COMMAND = ["cell-edge", "tunnel", "cifar", "split"]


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

    resolve, run_sweep = Draft.resolve, sweep_run.run_sweep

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
        for key in SHORTER.keys() & scenario.run_config.keys():
            draft = draft.with_value(f"config.{key}", SHORTER[key])
        return resolve(draft.with_value("rounds", 1).with_value("compute", None))

    def run_two_cells(plan, options):
        return run_sweep(replace(plan, trials=plan.trials[:1] + plan.trials[1:][-1:]), options)

    monkeypatch.setattr(Draft, "resolve", resolve_short)
    for module in (sweep_run, api):
        monkeypatch.setattr(module, "run_sweep", run_two_cells)


def is_run_elsewhere(example):
    for pattern, (file, words) in RUN_ELSEWHERE.items():
        if re.match(pattern, example):
            assert words in (ROOT / file).read_text(), f"{file} no longer runs: {example}"
            return True
    return False


def check_words(program, *words):
    if program == "make":
        subprocess.run(["make", "--dry-run", "-C", ROOT, *words], check=True)
    else:
        typer.main.get_command(app).commands[words[0]].make_context(words[0], list(words[1:]))


def run_command(line):
    words = shlex.split(line, comments=True)
    if is_run_elsewhere(line):
        check_words(*words)
    elif words[:1] == ["source"]:
        assert words[1:] == [".venv/bin/activate"]
    elif words:
        assert words[0] == "testbed", f"No test runs: {line}"
        with contextlib.ExitStack() as stack:
            if ">" in words:
                *words, _, file = words
                stack.enter_context(
                    contextlib.redirect_stdout(stack.enter_context(Path(file).open("w")))
                )
            assert not app(words[1:], standalone_mode=False), line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_run(page, desk):
    names = {}
    for language, text in blocks(page):
        if named := FILE_NAME.match(text):
            Path(named[1]).write_text(text)
        elif language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                run_command(line)
        elif language == "python":
            exec(text, names)
        elif language != "text" and not is_run_elsewhere(text):
            assert language == "yaml", f"No test runs: {text}"
            assert len(testbed.run({"app": "payload"} | yaml_text.parse(text), quiet=True)) == 1


@pytest.mark.parametrize("name", SCENARIOS_IN_NO_COMMAND)
def test_a_bundled_scenario_runs(name, desk):
    assert testbed.run(name, quiet=True)["updates_delivered"][0] > 0


def test_no_bundled_scenario_is_left_out():
    commands = [text for page in PAGES for language, text in blocks(page) if language == "sh"]
    studies = (ROOT / "reproductions/noise/learning.py").read_text()
    named = re.findall(
        r'(?:testbed (?:run|sweep) |Study\(")([\w-]+)', "".join([*commands, studies])
    )
    assert set(bundled_names()) - set(named) == set(SCENARIOS_IN_NO_COMMAND)
