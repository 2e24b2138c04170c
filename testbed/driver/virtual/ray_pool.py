"""The pool's workers on a Ray cluster that is already running.

Each is an actor that keeps a local worker. So the app starts in a fresh interpreter, as it does
here, and an app that ends its process can be told from a node that is lost.
"""

import io
import logging
import math
import os
import socket
import tempfile
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from testbed.core.errors import InputError, RunError
from testbed.driver.virtual.pool import LocalWorker, NodeLost, Worker, WorkerDied, WorkerPool
from testbed.scenario import Scenario, bundle
from testbed.scenario.app import BUNDLED_APPS

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
try:
    import ray as ray  # For others too, so that they get the same error.
except ModuleNotFoundError:
    raise InputError("--ray: Ray is missing. Run: pip install 'wireless-fl-testbed[ray]'") from None


_CONNECT_SECONDS = 10
_POLL_SECONDS = 1
_CLEAN_UP_SECONDS = 5
_SECONDS_WITHOUT_CORES = 300  # An autoscaler may still be starting a node.


class _Order(msgspec.Struct):
    entry: str
    argument: Any
    paths: list[str]
    variables: dict[str, str]
    code: str
    bundled_apps: str = str(BUNDLED_APPS)
    """Each node has them where its own testbed is installed."""


class _Answer(msgspec.Struct):
    result: bytes
    log: bytes = b""
    death: str = ""
    error: str = ""


class RayPool(WorkerPool):
    """`argument` is MessagePack, in which the scenario's paths are moved to each node's copy.

    With no number of `workers`, there is one for each `threads` cores of the cluster.
    """

    def __init__(
        self,
        entry: str,
        argument: bytes,
        workers: int,
        log_folder: Path | str,
        address: str,
        scenario: Scenario,
    ) -> None:
        inputs = bundle.pack_inputs(scenario)
        connect(address)
        resources = ray.cluster_resources()
        largest = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
        cores = min(scenario.threads, largest or scenario.threads)
        workers = workers or max(int(resources.get("CPU", 0) // cores), 1)
        gpus = 1 / math.ceil(workers / resources["GPU"]) if resources.get("GPU") else 0
        # The second thread of an actor is for ending a call.
        actor: Any = ray.remote(_Host)
        self._actor = actor.options(num_cpus=cores, num_gpus=gpus, max_concurrency=2)
        paths = [str(path) for path in bundle.paths_of(scenario)]
        variables = {
            name: value
            for name, value in os.environ.items()
            if name == "PYTHONHASHSEED" or name.endswith("_NUM_THREADS")
        }
        order = _Order(entry, msgspec.Raw(argument), paths, variables, bundle.code_hash())
        self._start = [ray.put(msgspec.msgpack.encode(order)), ray.put(inputs)]
        super().__init__(entry, argument, workers, log_folder)

    def close(self) -> None:
        """Ray ends the actors when this process leaves the cluster, as it does on exit."""
        super().close()
        endings = [worker.ending for worker in self._workers if isinstance(worker, _RayWorker)]
        ray.wait(endings, num_returns=len(endings), timeout=_CLEAN_UP_SECONDS)

    def _new_worker(self, number: int) -> Worker:
        return _RayWorker(self._actor.remote(), self._start, self._log(number))


class _RayWorker:
    def __init__(self, actor: Any, start: list[Any], log: Path) -> None:
        self._actor, self._log = actor, log
        self._started = actor.start.remote(*start)
        self.ending: Any = None

    def wait_until_ready(self) -> None:
        had_cores_at = time.monotonic()
        while not ray.wait([self._started], timeout=_POLL_SECONDS)[0]:
            if self.ending:
                raise WorkerDied("its worker was stopped")
            if ray.cluster_resources().get("CPU"):
                had_cores_at = time.monotonic()
            elif time.monotonic() - had_cores_at > _SECONDS_WITHOUT_CORES:
                raise RunError("--ray: the cluster has no cores. Start a node with --num-cpus.")
        self._result_of(self._started)

    def call(self, job: bytes) -> bytes:
        return self._result_of(self._actor.call.remote(job))

    def kill(self) -> None:
        self.ending = self.ending or self._actor.end.remote()

    def _result_of(self, reference: Any) -> bytes:
        try:
            answer = msgspec.msgpack.decode(ray.get(reference), type=_Answer)
        except ray.exceptions.RayError as error:
            cause = str(error).strip().rpartition("\n")[2]
            if isinstance(error, ray.exceptions.RayTaskError) or _could_not_be_made(error):
                raise RunError(f"Ray could not run a worker: {cause}") from None
            raise NodeLost(f"its Ray node was lost ({cause})") from None
        if answer.log:
            with self._log.open("ab") as file:
                file.write(answer.log)
        if answer.error:
            raise RunError(answer.error)
        if answer.death:
            raise WorkerDied(answer.death)
        return answer.result


def _could_not_be_made(error: Exception) -> bool:
    """As on a node without the testbed. Another try would fail in the same way."""
    return isinstance(error, ray.exceptions.RayActorError) and error.actor_init_failed


class _Host:
    """The actor, on the other machine."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="testbed-", ignore_cleanup_errors=True)
        self._place = Path(self._folder.name).resolve()
        self._log = (self._place / "log").open("a+b")
        self._worker: LocalWorker

    def start(self, packed_order: bytes, inputs: bytes) -> bytes:
        order = msgspec.msgpack.decode(packed_order, type=_Order)
        if order.code != bundle.code_hash():
            return msgspec.msgpack.encode(_Answer(b"", error=bundle.OTHER_CODE))
        root = self._place / "inputs"
        zipfile.ZipFile(io.BytesIO(inputs)).extractall(root)
        (self._place / "work").mkdir()
        os.chdir(self._place / "work")
        places = bundle.places_below(root, order.paths) | {order.bundled_apps: str(BUNDLED_APPS)}
        argument = msgspec.msgpack.encode(bundle.moved(order.argument, places))
        self._worker = LocalWorker(order.entry, argument, self._place / "log", order.variables)
        return self._answer(self._worker.wait_until_ready)

    def call(self, job: bytes) -> bytes:
        return self._answer(lambda: self._worker.call(job))

    def end(self) -> None:
        with suppress(AttributeError):  # It never started.
            self._worker.kill()
        self._folder.cleanup()
        ray.actor.exit_actor()

    def _answer(self, work: Callable[[], bytes | None]) -> bytes:
        try:
            answer = _Answer(work() or b"")
        except WorkerDied as error:
            answer = _Answer(b"", death=str(error))
        answer.log = self._log.read()
        return msgspec.msgpack.encode(answer)


def connect(address: str) -> None:
    """Never starts a cluster, as Ray would for `local` or an empty address."""
    try:
        if address != "auto":
            _probe(address)
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"--ray: cannot reach a cluster at '{address}': {str(error).rstrip('.')}. "
            "Give the HOST:PORT that `ray start --head` printed, or auto."
        ) from None


def _probe(address: str) -> None:
    """Ray itself would go on trying a wrong address for minutes."""
    parts = urlsplit(address if "//" in address else f"//{address}")
    if not (parts.hostname and parts.port):
        raise ValueError("it names no host and port")
    socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
