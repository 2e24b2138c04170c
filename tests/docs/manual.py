"""The manual's pages and their fenced blocks."""

import re

from tests.support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def blocks(page):
    """The language and the text of each."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def only_block(name, language):
    (text,) = (text for kind, text in blocks(ROOT / "docs" / name) if kind == language)
    return text
