"""Runs the trials that a sweep's folder does not hold yet."""

import threading
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from testbed.core import linux
from testbed.core.errors import InputError, RunError, shortages_explained
from testbed.core.events import Sink
from testbed.experiment.interrupts import deferred_interrupts
from testbed.experiment.sweep.local import LocalRunner, Runner
from testbed.experiment.sweep.plan import Plan, Trial
from testbed.experiment.sweep.progress import SweepProgress
from testbed.experiment.sweep.store import Store, open_store
from testbed.results.files import FORMAT, read_json, write_json
from testbed.results.report import build_report
from testbed.runtime.namespaces import WarmHost
from testbed.scenario import Scenario

MAX_JOBS = 256

Summary = dict[str, Any]


@dataclass(frozen=True)
class Options:
    out: Path | None = None
    jobs: int | None = None
    ray: str | None = None
    run_reports: bool = True
    quiet: bool = False
    watcher: Callable[[Scenario, str], Sink] | None = None
    """Makes one more sink for a run, given its name."""


@dataclass(frozen=True)
class Outcome:
    folder: Path
    failed: int
    interrupted: bool


@shortages_explained()
def run_sweep(plan: Plan, options: Options) -> Outcome:
    if options.jobs is not None and not 1 <= options.jobs <= MAX_JOBS:
        raise InputError(f"--jobs: {options.jobs} is out of range. Write 1 to {MAX_JOBS}.")
    linux.allow_many_files()
    if left_behind := plan.left_behind() if options.ray else []:
        plan = plan.without_those_files()
    with ExitStack() as stack:
        runner = stack.enter_context(closing(_runner(plan, options.ray, options.jobs)))
        store = stack.enter_context(open_store(options.out or plan.default_folder, plan))
        plan = store.plan
        for run in (store.folder / trial.folder for trial in plan.trials if store.holds(trial)):
            if options.run_reports and not (run / "report.html").exists():
                build_report([run])
        # One repeat of every cell comes first: drift then touches all cells alike, and a sweep
        # that is cut short still shows the whole grid.
        waiting = sorted((t for t in plan.trials if not store.holds(t)), key=lambda t: t.repeat)
        if waiting:
            runner.prepare()
        jobs = min(options.jobs or runner.jobs, len(waiting)) or 1
        where = f"on Ray at {options.ray}" if options.ray else f"{jobs} at a time"
        progress = SweepProgress(store, len(plan.trials), where, options.quiet)
        progress.name_files_left_behind(left_behind)
        workers = _Workers(runner, store, options)
        ended = workers.run(waiting, jobs)
        with deferred_interrupts(workers.stop), progress, closing(ended):
            for number, (trial, summary) in enumerate(ended):
                store.add(trial, summary)
                if not number:
                    store.allow_downloads()
                progress.finished(trial, summary)
        store.put_in_order()
        interrupted = not all(map(store.holds, plan.trials))
        progress.conclude(build_report([store.folder]), interrupted)
        failed = sum(row["status"] == "failed" for row in store.rows())
        return Outcome(store.folder, failed, interrupted)


def _runner(plan: Plan, ray: str | None, jobs: int | None) -> Runner:
    if ray is None:
        return LocalRunner(plan.trials, jobs)
    from testbed.experiment.sweep.cluster import RayRunner

    return RayRunner(ray, plan.trials)


class _Workers:
    """Threads will do: a run's work is all in processes of its own, which end with this one."""

    def __init__(self, runner: Runner, store: Store, options: Options) -> None:
        self.stop = threading.Event()
        self._runner = runner
        self._store = store
        self._options = options
        self._waiting: deque[Trial | None] = deque()
        self._ended: SimpleQueue[tuple[Trial, Summary] | None] = SimpleQueue()

    def run(self, trials: list[Trial], jobs: int) -> Generator[tuple[Trial, Summary], None, None]:
        """Each trial that completes or fails, as it does. None ends a worker, and says so."""
        self._waiting.extend([*trials, *[None] * jobs])
        with ThreadPoolExecutor(jobs) as pool:
            workers = [pool.submit(self._work) for _ in range(jobs)]
            try:
                for _ in workers:
                    yield from iter(self._ended.get, None)
            finally:
                self.stop.set()
        for worker in workers:
            worker.result()

    def _work(self) -> None:
        try:
            with WarmHost():
                while not self.stop.is_set() and (trial := self._waiting.popleft()):
                    if summary := self._attempt(trial):
                        self._ended.put((trial, summary))
        except BaseException:
            self.stop.set()  # Such as a full disk, which the other trials would meet too.
            raise
        finally:
            self._ended.put(None)

    def _attempt(self, trial: Trial) -> Summary | None:
        """None if it was stopped."""
        folder, watcher = self._store.folder.resolve() / trial.folder, self._options.watcher
        sinks = [watcher(trial.scenario, f"{folder.parent.name}/{folder.name}")] if watcher else []
        self._store.clear(trial)
        try:
            self._runner.run(trial, folder, sinks, self.stop)
        except (InputError, RunError) as error:
            failure = {"format": FORMAT, "status": "failed", "error": str(error)}
            folder.mkdir(exist_ok=True)
            write_json(folder / "summary.json", failure)
            return failure
        summary = read_json(folder / "summary.json") if folder.exists() else None
        if not summary or summary["status"] == "interrupted":
            return None
        if self._options.run_reports:
            build_report([folder])
        return summary
