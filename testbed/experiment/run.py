"""One run, from an empty folder to its results."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import IO

from testbed.core import linux
from testbed.core.channel import ChannelClosed
from testbed.core.errors import InputError, RunError, shortage_behind, shortages_explained
from testbed.core.events import Event, Sink
from testbed.core.events.run import RunEnded, RunStarted
from testbed.core.text import escaped
from testbed.experiment import provenance
from testbed.experiment.folder import claimed, refuse_taken, reserved_space, writing
from testbed.experiment.interrupts import deferred_interrupts, watchdog
from testbed.experiment.nodes import Launcher
from testbed.experiment.orchestrator import Orchestrator, RunFailed
from testbed.experiment.processes import Processes
from testbed.experiment.simulation import SimulationOptions, simulate
from testbed.results.files import read_json, write_json
from testbed.results.recorder import Recorder
from testbed.runtime.base import Runtime
from testbed.runtime.choice import choose_runtime, refuse_impossible
from testbed.scenario import Scenario


@shortages_explained()
def execute(
    scenario: Scenario,
    folder: Path,
    sinks: Sequence[Sink] = (),
    pcap: bool = False,
    stop: threading.Event | None = None,
    simulation: SimulationOptions | None = None,
) -> RunEnded:
    """Writes all results but the report. Raises InputError, leaving nothing, for bad input.

    Setting `stop` from another thread interrupts it as Ctrl-C does.
    """
    linux.allow_many_files()
    refuse_impossible(scenario)
    simulation = simulation or SimulationOptions()
    simulation.check(scenario)
    if pcap and scenario.clock == "virtual":
        raise InputError("--pcap: the virtual clock has no wire to capture. Write clock: real.")
    refuse_taken(folder)
    folder = folder.resolve()
    runtime = choose_runtime(scenario) if scenario.clock == "real" else None
    stop = stop or threading.Event()
    with claimed(folder, scenario), ExitStack() as stack:
        with writing(folder):
            reserve = stack.enter_context(reserved_space(folder))
            recorder = Recorder(scenario, folder)

        def publish(event: Event) -> None:
            recorder.handle(event)
            pass_on(event)

        def pass_on(event: Event) -> None:
            for each, sink in product((*recorder.take_derived(), event), sinks):
                sink.handle(each)

        ended = RunEnded("failed", "The testbed itself failed.")
        try:
            with shortages_explained(), _failure_explained(publish):
                if runtime:
                    _run(runtime, folder, publish, pcap, stop)
                else:
                    simulate(scenario, folder, publish, stop, simulation)
            ended = RunEnded("completed")
        except KeyboardInterrupt:
            ended = RunEnded("interrupted")
        except ChannelClosed:
            gone = RunEnded("failed", "A node's host ended as it started. See logs/.")
            ended = RunEnded("interrupted") if stop.is_set() else gone
        except RunError as error:
            ended = RunEnded("failed", escaped(str(error)))
        except InputError:
            ended = RunEnded("failed", refused=True)
            raise
        finally:
            ended = _record_end(recorder, folder, ended, reserve)
            pass_on(ended)
    return ended


def _record_end(recorder: Recorder, folder: Path, ended: RunEnded, reserve: IO[bytes]) -> RunEnded:
    """With no room to write the tables once more, they stay as they grew, and the run fails."""
    try:
        recorder.handle(ended)
    except OSError as error:
        if not (shortage := shortage_behind(error)):
            raise
        ended = RunEnded("failed", ended.error or escaped(str(shortage)), ended.refused)
        reserve.close()
        summary = folder / "summary.json"
        with suppress(OSError):
            write_json(summary, read_json(summary) | {"status": "failed", "error": ended.error})
            recorder.handle(ended)
    return ended


def _run(
    runtime: Runtime,
    folder: Path,
    publish: Callable[[Event], None],
    pcap: bool,
    stop: threading.Event,
) -> None:
    """An early end leaves as an exception, so that no host is kept for the next run."""
    scenario = runtime.scenario
    with ExitStack() as stack:
        hosts = stack.enter_context(runtime.hosts(folder))
        inputs = provenance.inputs(scenario)  # Large files take long, so Ctrl-C must reach it.
        stack.enter_context(deferred_interrupts(stop))
        processes = stack.enter_context(closing(Processes(hosts, scenario.topology, folder)))
        launcher = stack.enter_context(closing(Launcher(scenario, hosts, processes, folder)))
        orchestrator = Orchestrator(scenario, processes, launcher, publish, stop)
        stack.enter_context(watchdog(orchestrator.is_stuck, processes.disconnect))
        try:
            try:
                emulator = orchestrator.wire(runtime.in_containers, pcap)
                versions = provenance.versions() | runtime.versions()
                publish(RunStarted(runtime.name, emulator, versions, inputs))
                orchestrator.run()
            finally:
                orchestrator.finish()
            orchestrator.check_closing()
        except RunFailed as stopped:
            raise RunFailed(stopped.failure, orchestrator.rounds_started) from None


@contextmanager
def _failure_explained(publish: Callable[[Event], None]) -> Iterator[None]:
    """Bad input that shows by round 1 is refused. Later, there are results to keep."""
    try:
        yield
    except RunFailed as stopped:
        failure = stopped.failure
        if failure.bad_input and stopped.rounds_started <= 1:
            raise InputError(failure.cause) from None
        publish(failure)
        raise RunError(failure.cause) from None
