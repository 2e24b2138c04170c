"""A report's tables for LaTeX, with the rules of the booktabs package."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from testbed.results.files import replace_file
from testbed.results.report.measures import NOT_REACHED
from testbed.results.report.page import Page, Table

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After a row's \\, a [ or a * would be read as its option.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "→": r"$\rightarrow$",
        "…": r"\dots{}",
    }
)
_NUMBER = re.compile(rf"(> )?-?\d|{NOT_REACHED}")
_NOTE_WIDTH = 90


def write_tables(page: Page, folder: Path) -> None:
    """A file for each, named after its section."""
    folder.mkdir(parents=True, exist_ok=True)
    seen: Counter[str] = Counter()
    for section in page.sections:
        stem = "-".join(re.findall(r"[a-z0-9]+", section.title.lower()))
        for table in section.tables:
            seen[stem] += 1
            name = stem if seen[stem] == 1 else f"{stem}-{seen[stem]}"
            replace_file(folder / f"{name}.tex", _tabular(table).encode(errors="replace"))


def _tabular(table: Table) -> str:
    alignment = "".join(
        "r" if all(_NUMBER.match(str(row[column])) for row in table.rows) else "l"
        for column in range(len(table.columns))
    )
    lines = [
        f"\\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _row(table.columns),
        r"\midrule",
        *map(_row, table.rows),
        r"\bottomrule",
        *_notes(table),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _notes(table: Table) -> list[str]:
    """The caption, in rows of the tabular, so that it needs no package and scales with it."""
    return [
        rf"\multicolumn{{{len(table.columns)}}}{{l}}{{\footnotesize {_escaped(line)}}} \\"
        for sentence in re.split(r"(?<=\.) ", table.caption)
        for line in textwrap.wrap(sentence, _NOTE_WIDTH)
    ]


def _row(cells: Iterable[object]) -> str:
    return " & ".join(_escaped(str(cell)) for cell in cells) + r" \\"


def _escaped(text: str) -> str:
    one_line = "".join(character if character.isprintable() else " " for character in text)
    return one_line.translate(_ESCAPES)
