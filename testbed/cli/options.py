"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

ScenarioArgument = Annotated[
    str, typer.Argument(metavar="SCENARIO", help="A scenario file, or the name of a bundled one.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set a dotted key to a YAML value."),
]
LossOption = Annotated[
    str | None,
    typer.Option(metavar="VALUES", help="Vary link.loss: 0.1:0.9:0.1, or a list like 10%,50%."),
]
VaryOption = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUES", help="Vary a dotted key over a list or a range."),
]
RepeatsOption = Annotated[
    int | None, typer.Option(metavar="N", help="Runs of each cell, with paired seeds.")
]
OutOption = Annotated[
    Path | None,
    typer.Option("--out", metavar="DIR", help="The results folder. Default: a new one in results/"),
]
MetricsPortOption = Annotated[
    int | None,
    typer.Option(
        "--metrics-port", min=1, max=65535, metavar="PORT", help="Serve Prometheus metrics here."
    ),
]
MetricsAddressOption = Annotated[
    str, typer.Option("--metrics-address", metavar="ADDRESS", help="Where that port listens.")
]
LOOPBACK = "127.0.0.1"
