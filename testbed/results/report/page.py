"""What a report consists of, and the one HTML file that it becomes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import jinja2

from testbed.results.charts import Chart
from testbed.results.drawing import save
from testbed.results.files import replace_file

MAX_TABLE_ROWS = 500


@dataclass(frozen=True)
class Figure:
    title: str
    chart: Chart
    caption: str


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""


@dataclass(frozen=True)
class Section:
    title: str
    figures: Sequence[Figure] = ()
    tables: Sequence[Table] = ()
    setting: str = ""
    """The part of a sweep that its figures show, such as 'packet loss 40%'."""


@dataclass(frozen=True)
class Page:
    title: str
    findings: Sequence[str]
    """The main one first."""
    warnings: Sequence[str] = ()
    sections: Sequence[Section] = field(default_factory=list)
    settings: Mapping[str, str] = field(default_factory=dict)
    """Those that differ from the defaults."""


def write_page(page: Page, folder: Path, pdf: bool) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    html = _template().render(
        page=page,
        svg=lambda chart: save(chart, folder / "figures", pdf),
        formats=["svg", "pdf", "csv"] if pdf else ["svg", "csv"],
        max_rows=MAX_TABLE_ROWS,
    )
    replace_file(folder / "report.html", html.encode(errors="replace"))
    return folder / "report.html"


@cache
def _template() -> jinja2.Template:
    source = Path(__file__).with_name("page.html").read_text("utf-8")
    return jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
