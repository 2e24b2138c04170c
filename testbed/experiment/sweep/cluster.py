"""Trials on a Ray cluster that is already running."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from testbed.core.errors import RunError
from testbed.core.events import Sink
from testbed.driver.virtual.ray_pool import connect, ray
from testbed.experiment.sweep import ray_bundle
from testbed.experiment.sweep.local import cores_for
from testbed.experiment.sweep.plan import Trial
from testbed.scenario import bundle

_RETRIES = 3
_POLL_SECONDS = 0.2


class RayRunner:
    jobs = 256
    """Only how many trials are handed over: Ray starts each when a node has the cores for it."""

    def __init__(self, address: str, trials: Sequence[Trial]) -> None:
        kinds = {
            bundle.paths_of(trial.scenario): trial.scenario for trial in trials if not trial.repeat
        }
        packed = {paths: bundle.pack_inputs(scenario) for paths, scenario in kinds.items()}
        self._own_connection = not ray.is_initialized()
        if self._own_connection:
            connect(address)
        self._inputs = {paths: ray.put(files) for paths, files in packed.items()}
        alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self._largest_node = max(resources.get("CPU", 0) for resources in alive)
        self._task: Any = ray.remote(ray_bundle.run_order)

    def prepare(self) -> None:
        pass

    def run(self, trial: Trial, folder: Path, sinks: Sequence[Sink], stop: threading.Event) -> None:
        cores = cores_for(trial.scenario)
        task = self._task.options(
            # No node has a core yet where an autoscaler is still to start the first.
            num_cpus=min(cores, self._largest_node or cores),
            max_retries=_RETRIES,
            # Ray's workers start at niceness 15, which leaves no room for apps to yield to modems.
            runtime_env={"env_vars": {"RAY_worker_niceness": "0"}},
            retry_exceptions=[InterruptedError],
        )
        inputs = self._inputs[bundle.paths_of(trial.scenario)]
        result = task.remote(ray_bundle.pack_order(trial.scenario), inputs)
        while not ray.wait([result], timeout=_POLL_SECONDS)[0]:
            if stop.is_set():
                ray.cancel(result, force=True)
                return
        try:
            packed = ray.get(result)
        except ray.exceptions.RayError as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise RunError(f"Ray could not run it: {cause}") from None
        ray_bundle.unpack_result(packed, trial.scenario, folder, sinks)

    def close(self) -> None:
        if self._own_connection:
            ray.shutdown()
