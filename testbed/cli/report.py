from pathlib import Path
from typing import Annotated, Literal

import typer


def report(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Folders of runs or sweeps.")
    ],
    target: Annotated[
        str | None,
        typer.Option(metavar="[METRIC=]VALUE", help="The goal for time and bytes to target."),
    ] = None,
    direction: Annotated[
        Literal["maximize", "minimize"] | None,
        typer.Option(help="For a target whose metric's name does not say which is better."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Where to write. Default: the folder itself; for several, results/"
        ),
    ] = None,
    pdf: Annotated[bool, typer.Option("--pdf", help="Save each figure as PDF too.")] = False,
    latex: Annotated[
        bool, typer.Option("--latex", help="Save each table in tables/, for LaTeX's booktabs.")
    ] = False,
) -> None:
    """Rebuild the report of a run or a sweep, or compare several."""
    from testbed.results.report import build_report

    print(f"Report: {build_report(folders, target, out, pdf, direction, latex)}")
