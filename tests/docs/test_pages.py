"""What can be checked of the manual without running it."""

import re
import subprocess
from importlib import import_module

import pytest
import typer

from testbed.cli.main import app
from testbed.scenario import Scenario
from tests.docs.manual import PAGES, blocks
from tests.support import ROOT

pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))

EXAMPLE = rf"^((make|testbed|python3?|pip|docker|flwr) |\.ci/|({'|'.join(Scenario.model_fields)}):)"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_no_example_hides_in_a_block_that_is_not_run(page):
    for language, text in blocks(page):
        assert language != "text" or not re.search(EXAMPLE, text, re.MULTILINE), text


def test_the_commands_in_sentences_exist(page):
    text = page.read_text()
    for target in set(re.findall(r"`make ([\w-]+)", text)):
        subprocess.run(["make", "--dry-run", "-C", ROOT, target], check=True)
    for package in set(re.findall(r"`python -m ((?:benchmarks|reproductions)\.\w+)", text)):
        import_module(f"{package}.__main__")
    assert set(re.findall(r"`testbed (\w+)", text)) <= set(typer.main.get_command(app).commands)
