from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from testbed.cli.options import OutOption, ScenarioArgument, SetOption
from testbed.cli.run import run_and_exit
from testbed.core.errors import InputError, RunError

if TYPE_CHECKING:
    from testbed.scenario import Draft


def up(
    scenario: ScenarioArgument = "quickstart", sets: SetOption = None, out: OutOption = None
) -> None:
    """Run one scenario in containers with dashboards, else in namespaces or virtual time."""
    from testbed.experiment.folder import new_folder, refuse_taken
    from testbed.scenario import read

    draft = read(scenario, sets or ())
    with nullcontext(out) if out else new_folder(draft.name) as folder:
        refuse_taken(folder)
        draft, engine_serves = _settle_runtime(draft, folder.resolve())
        port = _start_dashboards(folder.resolve().name) if engine_serves else None
        run_and_exit(draft, folder, metrics_port=port)


def down() -> None:
    """Remove the dashboards and their history. Results folders stay."""
    from testbed.runtime.docker import dashboards, unsupported_reason

    if cause := unsupported_reason() or dashboards.unsupported_reason():
        print(f"No dashboards were stopped. {cause}")
    else:
        dashboards.stop()


def _settle_runtime(draft: "Draft", folder: Path) -> tuple["Draft", bool]:
    """The draft as it can run here, and whether an engine can serve the dashboards."""
    from testbed.runtime import docker
    from testbed.runtime.choice import prefer_containers

    scenario = draft.resolve()
    if scenario.clock == "virtual":
        return draft, not docker.unsupported_reason()
    try:
        runtime, no_docker = prefer_containers(scenario, folder)
    except InputError as refusal:
        if scenario.runtime != "auto":
            raise
        draft = draft.with_value("clock", "virtual")
        try:
            draft.resolve()
        except InputError:
            raise refusal from None
        print(f"{refusal}\nRunning on the virtual clock instead, without dashboards.", flush=True)
        return draft, False
    place = "containers" if runtime.in_containers else "namespaces"
    why = f", without dashboards. {no_docker}" if no_docker else "."
    print(f"Running in {place}{why}", flush=True)
    return draft.with_value("runtime", runtime.name), not no_docker


def _start_dashboards(run: str) -> int | None:
    """The port that Prometheus scrapes. The run goes on without a service that does not start."""
    from testbed.results.prometheus import run_label
    from testbed.runtime.docker import dashboards

    if cause := dashboards.unsupported_reason():
        print(f"Going on without dashboards. {cause}", flush=True)
        return None
    try:
        address = dashboards.start("prometheus")
        port = dashboards.free_metrics_port()
    except RunError as error:
        print(f"Going on without Prometheus: {error}", flush=True)
        return None
    print(f"Prometheus: {address} (`make down` or `testbed down` stops it)", flush=True)
    try:
        address = dashboards.start("grafana")
    except RunError as error:
        print(f"Going on without Grafana: {error}", flush=True)
    else:
        print(f"This run:   {address}/d/testbed-live?{urlencode({'var-run': run_label(run)})}")
        print(f"All runs:   {address}/d/testbed-compare", flush=True)
    return port
