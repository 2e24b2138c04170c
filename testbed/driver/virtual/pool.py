"""Worker processes that turn jobs into results, both as bytes."""

import gc
import os
import pkgutil
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Protocol

_LENGTH = struct.Struct("<Q")
_ATTEMPTS = 4
# Ends its process group once its input closes. A thread in the worker would need the GIL for that,
# and the signal on a parent's death exists only on Linux.
_WATCHDOG = ["/bin/sh", "-c", "read line; kill -s KILL 0"]


class WorkerDied(Exception):
    """The job has no result. The text says how its worker ended."""


class NodeLost(WorkerDied):
    """The worker's machine went away, which is not the job's fault."""


class Worker(Protocol):
    def wait_until_ready(self) -> None: ...

    def call(self, job: bytes) -> bytes: ...

    def kill(self) -> None:
        """From any thread, and more than once: the other two methods then raise WorkerDied."""


class LocalWorker:
    """A fresh interpreter, in a process group that does not outlive this process."""

    def __init__(self, entry: str, argument: bytes, log: Path, variables: dict[str, str]) -> None:
        self._argument = argument
        self._socket, far = socket.socketpair()
        self._killing = threading.Lock()
        self._watchdog = subprocess.Popen(_WATCHDOG, stdin=subprocess.PIPE, process_group=0)
        with far, log.open("ab") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-Pu", "-m", __name__, entry, str(far.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[far.fileno()],
                env=os.environ | variables,
                process_group=self._watchdog.pid,
            )
        threading.Thread(target=self._end_its_helpers, daemon=True).start()

    def wait_until_ready(self) -> None:
        self.call(self._argument)

    def call(self, job: bytes) -> bytes:
        try:
            _write(self._socket, job)
            return _read(self._socket)
        except (EOFError, OSError):
            self.kill()
            status = self._process.wait()
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            hint = ", as when memory runs out" if status == -signal.SIGKILL else ""
            raise WorkerDied(f"its worker ended ({how}{hint})") from None

    def kill(self) -> None:
        with self._killing:
            if self._watchdog.returncode is None:  # Until it is reaped, its id is nobody else's.
                with suppress(ProcessLookupError, PermissionError):  # macOS, for only zombies.
                    os.killpg(self._watchdog.pid, signal.SIGKILL)
                self._watchdog.communicate()
                self._process.kill()  # It may have left the group.
                self._process.wait()

    def _end_its_helpers(self) -> None:
        """One that it forked would keep the socket open, and so hide its death."""
        self._process.wait()
        self.kill()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def __del__(self) -> None:
        self._socket.close()


@dataclass
class _Task:
    job: bytes | Callable[[], bytes]
    future: Future[bytes] = field(default_factory=Future)
    attempts_left: int = _ATTEMPTS


class WorkerPool:
    """Each worker calls `entry(argument)` once, and then the function that it returns for each job.

    A future is `running()` only once a worker that is ready has its job.
    """

    def __init__(self, entry: str, argument: bytes, workers: int, log_folder: Path | str) -> None:
        self._entry, self._argument, self._log_folder = entry, argument, Path(log_folder)
        self._log_folder.mkdir(parents=True, exist_ok=True)
        self._tasks: SimpleQueue[_Task | None] = SimpleQueue()
        self._lock = threading.RLock()  # A future's callbacks run under it.
        self._closed = False
        self._running: dict[Future[bytes], Worker] = {}
        self._workers = [self._new_worker(number) for number in range(workers)]
        self._last_job: bytes | None = None
        self._ready: set[threading.Thread] = set()
        for number in range(workers):
            threading.Thread(target=self._serve, args=[number], daemon=True).start()

    def submit(self, job: bytes | Callable[[], bytes]) -> Future[bytes]:
        """Jobs start in order. The future raises WorkerDied if its worker ends, to be replaced.

        A function makes its job when a worker is free, so that those which wait take no memory.
        """
        self._tasks.put(task := _Task(job))
        return task.future

    def kill(self, future: Future[bytes]) -> None:
        """Cancels a job that waits, or ends the worker of one that runs."""
        with self._lock:
            if not future.cancel() and not future.done():
                future.set_exception(WorkerDied("its worker was stopped"))
                if worker := self._running.pop(future, None):
                    worker.kill()

    def finish(self, job: bytes, seconds: float) -> None:
        """Gives each worker that is ready a last job, and waits so long for all. Close it then."""
        self._last_job, end = job, time.monotonic() + seconds
        self._take_no_more()
        for thread in list(self._ready):
            thread.join(end - time.monotonic())

    def close(self) -> None:
        """Ends the workers, and with them the jobs that are left."""
        self._take_no_more()
        for worker in self._workers:
            worker.kill()

    def _take_no_more(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
        with suppress(Empty):
            while task := self._tasks.get_nowait():
                self.kill(task.future)
        for _ in self._workers:
            self._tasks.put(None)

    def _new_worker(self, number: int) -> Worker:
        gpus = _gpus()
        variables = {"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)]} if gpus else {}
        return LocalWorker(self._entry, self._argument, self._log(number), variables)

    def _log(self, number: int) -> Path:
        return self._log_folder / f"worker-{number}.log"

    def _serve(self, number: int) -> None:
        worker: Worker | None = self._workers[number]
        while not self._closed:
            try:
                if not worker:
                    with self._lock:
                        if self._closed:
                            return
                        worker = self._workers[number] = self._new_worker(number)
                worker.wait_until_ready()
            except NodeLost:
                pass
            except Exception as error:  # It costs a job, so that the caller hears of it.
                if task := self._next_task(None):
                    self._finish(task, None, error)
            else:
                self._ready.add(threading.current_thread())
                while (task := self._next_task(worker)) and self._run(task, worker):
                    pass
                if not task and self._last_job:
                    with suppress(Exception):  # The run has its results.
                        worker.call(self._last_job)
                self._ready.remove(threading.current_thread())
            if worker:
                worker.kill()
            worker = None

    def _next_task(self, worker: Worker | None) -> _Task | None:
        while task := self._tasks.get():
            with self._lock:
                future = task.future
                if future.running() or (
                    not future.done() and future.set_running_or_notify_cancel()
                ):
                    if worker:
                        self._running[future] = worker
                    return task
        return None

    def _run(self, task: _Task, worker: Worker) -> bool:
        """Returns whether the worker is good for another job."""
        try:
            job = task.job if isinstance(task.job, bytes) else task.job()
            return self._finish(task, worker.call(job), None)
        except Exception as error:
            self._finish(task, None, error)
            return False

    def _finish(self, task: _Task, result: bytes | None, error: Exception | None) -> bool:
        """Returns False if the job was killed meanwhile."""
        with self._lock:
            self._running.pop(task.future, None)
            task.attempts_left -= 1
            if task.future.done():
                return False
            if result is not None:
                task.future.set_result(result)
            elif isinstance(error, NodeLost) and task.attempts_left and not self._closed:
                self._tasks.put(task)
            else:
                task.future.set_exception(error)
            return True


def _gpus() -> list[str]:
    """As CUDA numbers them. Asking a library would load it into the simulator."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu.strip() for gpu in visible.split(",") if gpu.strip()]
    return [str(number) for number, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]


def _write(connection: socket.socket, data: bytes) -> None:
    connection.sendall(_LENGTH.pack(len(data)))
    connection.sendall(data)


def _read(connection: socket.socket) -> bytes:
    (size,) = _LENGTH.unpack(_read_all(connection, _LENGTH.size))
    return _read_all(connection, size)


def _read_all(connection: socket.socket, size: int) -> bytes:
    """In one call if it can, since after each this thread must win back the GIL."""
    data = b""
    while len(data) < size:
        if not (piece := connection.recv(min(size - len(data), 1 << 30), socket.MSG_WAITALL)):
            raise EOFError
        data += piece
    return data


def _work(entry: str, connection: socket.socket) -> None:
    connection.set_inheritable(False)
    gc.disable()  # Imports make many objects, and little garbage.
    handle = pkgutil.resolve_name(entry)(_read(connection))
    gc.freeze()
    gc.enable()
    _write(connection, b"")
    while connection.recv(1, socket.MSG_PEEK):
        _write(connection, handle(_read(connection)))


if __name__ == "__main__":
    _to_pool = socket.socket(fileno=int(sys.argv.pop()))
    try:
        _work(sys.argv.pop(), _to_pool)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)  # A thread that the app left running must not keep a broken worker alive.
