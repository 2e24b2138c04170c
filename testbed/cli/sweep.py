from contextlib import ExitStack
from typing import Annotated

import typer

from testbed.cli.options import (
    LOOPBACK,
    LossOption,
    MetricsAddressOption,
    MetricsPortOption,
    OutOption,
    RepeatsOption,
    ScenarioArgument,
    SetOption,
    VaryOption,
)


def sweep(
    scenario: ScenarioArgument,
    loss: LossOption = None,
    vary: VaryOption = None,
    sets: SetOption = None,
    repeats: RepeatsOption = None,
    jobs: Annotated[
        int | None,
        typer.Option(metavar="N", help="Runs side by side. Default: as many as keep timing true"),
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the cells on this Ray cluster.")
    ] = None,
    out: OutOption = None,
    run_reports: Annotated[
        bool, typer.Option(help="Give each run a report of its own, besides the sweep's.")
    ] = True,
    metrics_port: MetricsPortOption = None,
    metrics_address: MetricsAddressOption = LOOPBACK,
) -> None:
    """Run a grid of scenarios. The same command again resumes."""
    from testbed.experiment.sweep.plan import plan_sweep
    from testbed.experiment.sweep.run import Options, run_sweep
    from testbed.experiment.sweep.values import parse_axes
    from testbed.scenario.draft import parse_sets, read

    axes = parse_axes(loss, vary or ())
    plan = plan_sweep(read(scenario), parse_sets(sets or ()), axes, {}, repeats)
    with ExitStack() as stack:
        watcher = None
        if metrics_port:
            from testbed.results.prometheus import serving

            watcher = stack.enter_context(serving(metrics_port, metrics_address)).sink
        outcome = run_sweep(plan, Options(out, jobs, ray, run_reports, watcher=watcher))
    raise typer.Exit(130 if outcome.interrupted else int(outcome.failed > 0))
