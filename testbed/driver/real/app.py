"""The Flower layer's driver on the real clock, for the processes that run an app."""

import faulthandler
import math
import select
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from testbed.core.channel import Channel
from testbed.core.cpu import waited_for_cpu
from testbed.core.events.learning import CpuWaited
from testbed.flower.driver import Overdue

_WORTH_REPORTING_SECONDS = 0.001
_NUDGE_SECONDS = 0.25  # An app may swallow the first interruption.


class AppDriver:
    now = staticmethod(time.monotonic)
    begin_work = staticmethod(waited_for_cpu)

    def __init__(self, control: Channel) -> None:
        self.report = control.send
        self.lock = threading.Condition()
        self.wake = self.lock.notify_all
        self._control = control
        self._handles_alarms = self._interruptible = False

    def end_work(self, begun: float, node: int, round: int, part: str) -> None:
        """Reports the time that the work spent waiting for one of this machine's CPUs."""
        if (seconds := waited_for_cpu() - begun) >= _WORTH_REPORTING_SECONDS:
            self.report(CpuWaited(node, round, part, seconds))

    def wait(self, until: float) -> bool:
        return self.lock.wait(None if until == math.inf else until - self.now())

    @contextmanager
    def limit(self, deadline: float) -> Iterator[None]:
        if not self._handles_alarms:  # Only now, as the app's import may have set a handler.
            self._handles_alarms = True
            signal.signal(signal.SIGALRM, self._interrupt)
            faulthandler.register(signal.SIGALRM, chain=True)  # The log shows where it hung.
        try:
            self._interruptible = True
            signal.setitimer(signal.ITIMER_REAL, max(deadline - self.now(), 1e-6), _NUDGE_SECONDS)
            yield
        finally:
            self._interruptible = False
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _interrupt(self, *_: object) -> None:
        if self._interruptible:
            raise Overdue

    def hold(self, until: float) -> None:
        """The end of the run cuts it short."""
        stop = select.poll()
        stop.register(self._control, select.POLLIN)
        stop.poll(max(0.0, until - self.now()) * 1000)
