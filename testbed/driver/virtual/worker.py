"""A worker: answers the requests of any client, on a clock that starts with each job."""

import faulthandler
import os
import pickle
import resource
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, wraps
from types import FrameType
from typing import Any

import msgspec

from testbed.core.delivery import Send
from testbed.core.events import Event
from testbed.core.events.learning import ClientBusy, Notice
from testbed.driver.virtual import app_time
from testbed.driver.virtual.app_code import place_of
from testbed.driver.virtual.early_reading import EarlyReading
from testbed.driver.virtual.jobs import HUNG, LOAD, UNLOAD, Job, Orders, Result, dumps, shippable
from testbed.driver.virtual.spin import Spin
from testbed.driver.virtual.standstill import Standstill
from testbed.driver.virtual.threads import waits_without_end
from testbed.flower.driver import Overdue
from testbed.flower.preload import preload
from testbed.runtime.child import describe_failure

_CHECK_SECONDS = 0.25
_STANDSTILL_SECONDS = 10
# A call that is past its deadline in real time may only be slower here than `compute` says.
_TIMES_THE_LONGEST, _LEAST_PATIENCE, _FIRST_PATIENCE = 100, 30, 600
_GRACE_SECONDS = 2
_LONGEST_TIMER = 1e5
_NOBODYS_RESULTS = ("__pycache__", ".cache", ".lock", os.devnull)


class _TooEarly(BaseException):
    """The call must be made again when its request has come."""


def start(argument: bytes) -> Callable[[bytes], bytes]:
    orders = msgspec.msgpack.decode(argument, type=Orders)
    driver = _WorkerDriver(orders.first.threads)
    app_time.install(orders.first.app_folder, in_all_threads=False)
    try:
        preload(orders.first.app_folder)
        from testbed.flower.client import Client, Responder
        from testbed.flower.loading import unload
        from testbed.flower.seeding import once_imported

        once_imported("torch", driver.watch_torch)
        responder = Responder(orders.order(0), driver)
        app_time.stamp_messages(driver.stamp)
    except Exception as error:
        failed = dumps(Result(failure=describe_failure(error)))
        return lambda _: failed
    loaded = dumps(driver.result)

    def answer(job: Job) -> Result:
        client = Client(orders.order(job.client))
        if job.state:
            vars(client).update(pickle.loads(job.state))
        result = driver.begin(job)
        try:
            responder.answer(client, job.delivery, driver)
        except _TooEarly:
            return result
        result.seconds = driver.now()
        result.state = dumps({k: v for k, v in vars(client).items() if k != "order"})
        return result

    def handle(job: bytes) -> bytes:
        if job == LOAD:
            return loaded
        if job == UNLOAD:
            unload()
            return b""
        try:
            return dumps(answer(pickle.loads(job)))
        except Exception as error:
            traceback.print_exc()
            return dumps(Result(failure=describe_failure(error)))
        finally:
            responder.collect_garbage()

    return handle


def _cpu_seconds() -> float:
    """With that of the processes that the app has seen to their end, such as a data loader's."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class _WorkerDriver:
    """Also the client's port, and the app's clock."""

    def __init__(self, threads: int) -> None:
        self.result, self._threads = Result(), threads
        self._job: Job
        self._passed = self._cpu_at_start = 0.0
        self._measures = self._in_call = False
        self._longest: dict[str, float] = {}
        sys.addaudithook(self._audit)
        # Compiled code hears no signal, so this one ends the worker. Its log then shows where.
        faulthandler.register(HUNG, chain=True)

    def begin(self, job: Job) -> Result:
        self._job, self.result = job, Result()
        self._measures, self._passed = job.decoding is None, job.decoding or 0.0
        self._reveal, self._has_read_early = partial(self._refuse_early_call, job), False
        self._cpu_at_start = _cpu_seconds()
        return self.result

    def now(self) -> float:
        return self._passed + (_cpu_seconds() - self._cpu_at_start if self._measures else 0)

    def report(self, event: Event) -> None:
        if not isinstance(event, ClientBusy):
            self.result.events.append(event)

    def begin_work(self) -> float:
        return 0.0

    def end_work(self, begun: float, node: int, round: int, part: str) -> None:
        """Waiting for this machine's CPU takes no virtual time."""

    def hold(self, until: float) -> None:
        self._passed += max(until - self.now(), 0.0)

    def send(self, send: Send) -> None:
        own = {recipient: [bytes(piece)] for recipient, piece in send.own.items()}
        shared = [shippable(send.shared)]
        self.result.send = replace(send, shared_pieces=shared, own_pieces=own)

    def cancel(self, message: int) -> None:
        self.result.cancelled.append(message)

    @contextmanager
    def limit(self, deadline: float) -> Iterator[None]:
        self._deadline, self._called_at = deadline, time.monotonic()
        self._spin = Spin(lambda text: self.report(Notice(0, text)))
        self.result.offline_for = max(0.0, self._job.delivery.deadline - deadline)
        self._standstill = Standstill(_STANDSTILL_SECONDS)
        longest = self._longest.get(self._job.kind)
        patience = (
            max(longest * _TIMES_THE_LONGEST, _LEAST_PATIENCE) if longest else _FIRST_PATIENCE
        )
        self._patience, allowed = patience, min(max(deadline, 1e-3), _LONGEST_TIMER)
        signal.signal(signal.SIGALRM, self._check)
        try:
            most_cpu = allowed if self._measures else max(allowed, patience) * self._threads
            signal.setitimer(signal.ITIMER_PROF, most_cpu + _GRACE_SECONDS * self._threads)
            app_time.clock, self._in_call = self, True
            signal.setitimer(signal.ITIMER_REAL, min(allowed, _STANDSTILL_SECONDS), _CHECK_SECONDS)
            yield
        except Exception:
            self.result.timely |= self._has_read_early  # Compiled code may have refused a reading.
            raise
        finally:
            app_time.clock, self._in_call = None, False
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.setitimer(signal.ITIMER_PROF, 0)
        kind, seconds = self._job.kind, time.monotonic() - self._called_at
        self._longest[kind] = max(self._longest.get(kind, 0.0), seconds)

    def read(self, caller: FrameType) -> float:
        if not self._measures and (step := self._spin.step(caller)):
            self.sleep(step, caller)
        return self.stamp()

    def stamp(self) -> float:
        return self._job.start + self.now()

    def present(self, reading: float) -> Any:
        if not self._job.ahead:
            return reading
        self._has_read_early = True
        return EarlyReading(reading, self._reveal)

    def sleep(self, seconds: float, caller: FrameType) -> None:
        self.hold(min(self.now() + seconds, self._deadline))
        if self.now() >= self._deadline - 1e-9:
            self._interrupt(caller)

    def _refuse_early_call(self, job: Job) -> None:
        if job is self._job:
            self.result.timely = True
            if job.ahead:
                raise _TooEarly

    def watch_torch(self) -> None:
        """It writes its files past Python's `open`."""
        torch: Any = sys.modules["torch"]
        save = torch.save

        @wraps(save)
        def watched(obj: object, f: object, *args: Any, **kwargs: Any) -> Any:
            if self._in_call and isinstance(f, str | os.PathLike):
                self._reveal()
            return save(obj, f, *args, **kwargs)

        torch.save = watched

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """A request that never arrives must leave no file behind."""
        if event == "open" and self._in_call and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            file = arguments[0]
            if not (isinstance(file, int) or any(part in str(file) for part in _NOBODYS_RESULTS)):
                self._reveal()

    def _check(self, _: int, frame: FrameType | None) -> None:
        """Until a call has used up its time in real time too, only a sure hang ends it."""
        if not (self._in_call and frame):
            return
        if self.result.overdue or self.now() >= self._deadline:
            self._interrupt(frame)
        seconds = time.monotonic() - self._called_at
        late = seconds >= self._deadline
        in_vain = late or (waits_without_end(frame) and threading.active_count() == 1)
        if self._standstill.holds(frame, in_vain, late) or (late and seconds > self._patience):
            self.result.stuck = True
            text = f"A ClientApp did not return ({place_of(frame)}), and counts as late."
            self.report(Notice(0, text))
            self._interrupt(frame)

    def _interrupt(self, frame: FrameType) -> None:
        if not self.result.overdue:
            place = place_of(frame)
            print(f"Client {self._job.client} is at its deadline in {place}.", file=sys.stderr)
        self.result.overdue = True
        raise Overdue
