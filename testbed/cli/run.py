from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from testbed.cli.options import (
    LOOPBACK,
    MetricsAddressOption,
    MetricsPortOption,
    OutOption,
    ScenarioArgument,
    SetOption,
)
from testbed.core.errors import RunError, shortage_behind
from testbed.core.events.link import StartClock

if TYPE_CHECKING:
    from testbed.core.events import Event, Sink
    from testbed.scenario import Draft


def run(
    scenario: ScenarioArgument,
    sets: SetOption = None,
    out: OutOption = None,
    pcap: Annotated[bool, typer.Option("--pcap", help="Write a capture of each link.")] = False,
    workers: Annotated[
        int | None,
        typer.Option(metavar="N", help="Virtual clock: processes that train. Default: one a core"),
    ] = None,
    ray: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Virtual clock: train on this Ray cluster."),
    ] = None,
    metrics_port: MetricsPortOption = None,
    metrics_address: MetricsAddressOption = LOOPBACK,
) -> None:
    """Run one scenario."""
    from testbed.scenario import read

    run_and_exit(read(scenario, sets or ()), out, pcap, metrics_port, metrics_address, workers, ray)


class _ReportLoader:
    """Imports the report's libraries while the simulator works, and this process has time."""

    def handle(self, event: "Event") -> None:
        if isinstance(event, StartClock):
            import_module("testbed.results.report")


def run_and_exit(
    draft: "Draft",
    out: Path | None,
    pcap: bool = False,
    metrics_port: int | None = None,
    metrics_address: str = LOOPBACK,
    workers: int | None = None,
    ray: str | None = None,
) -> None:
    scenario = draft.resolve()

    from testbed.experiment.folder import new_folder
    from testbed.experiment.run import execute
    from testbed.experiment.simulation import SimulationOptions
    from testbed.results.progress import Progress

    with ExitStack() as stack:
        folder = out or stack.enter_context(new_folder(draft.name))
        sinks: list[Sink] = [Progress(scenario, folder)]
        if scenario.clock == "virtual":
            sinks.append(_ReportLoader())
        if metrics_port:
            from testbed.results.prometheus import serving

            exporter = stack.enter_context(serving(metrics_port, metrics_address))
            sinks.append(exporter.sink(scenario, folder.resolve().name))
        ended = execute(scenario, folder, sinks, pcap, simulation=SimulationOptions(workers, ray))

        from testbed.results.report import build_report

        try:
            build_report([folder])
        except Exception as error:
            # The run's own error says more than that its report found no room.
            if not (ended.error and shortage_behind(error)):
                raise
    if ended.status == "failed":
        raise RunError(ended.error)
    if ended.status == "interrupted":
        raise KeyboardInterrupt
