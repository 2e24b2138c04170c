"""Gathers the commands, and turns errors into messages and exit statuses."""

import io
import os
import sys
from contextlib import suppress
from importlib import metadata
from typing import Annotated

import typer
import typer.core

from testbed.cli import codec
from testbed.cli.doctor import doctor
from testbed.cli.predict import predict
from testbed.cli.report import report
from testbed.cli.run import run
from testbed.cli.sweep import sweep
from testbed.cli.up import down, up
from testbed.cli.validate import schema, validate
from testbed.core.cache import choose_compile_cache
from testbed.core.errors import InputError, RunError, shortages_explained

typer.core.HAS_RICH = False  # Typer 0.20 escapes the help for rich even where that is turned off.

app = typer.Typer(
    help="Run a Flower app over real sockets through emulated wireless links.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    suggest_commands=False,  # Click does that too.
)
for command in (run, sweep, report, validate, doctor, up, down, predict, schema):
    app.command()(command)
app.add_typer(codec.app, name="codec")


def _print_version(asked: bool) -> None:
    if asked:
        print(metadata.version("wireless-fl-testbed"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _complain(error: Exception) -> None:
    with suppress(OSError):
        print(f"error: {error}", file=sys.stderr)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # A log on a full disk. Python would try again, and exit with status 120.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A path need not be valid UTF-8.
    try:
        with shortages_explained():
            choose_compile_cache()
            app(prog_name="testbed")
    except (InputError, RunError) as error:
        _complain(error)
        sys.exit(2 if isinstance(error, InputError) else 1)
