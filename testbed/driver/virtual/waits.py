"""The waits of the ServerApp's threads. One of them moves the clock, and ends them one by one."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from testbed.driver.virtual.app_code import place_of
from testbed.driver.virtual.threads import AppThreads, frames_of_others

_FIRST_PAUSE, _LONGEST_PAUSE = 5e-5, 5e-3
_PATIENCE_SECONDS = 60


@dataclass(slots=True)
class _Wait:
    until: float
    wakeable: bool
    woken: bool = False
    turn: threading.Condition | None = None
    """Made only if another thread leads."""

    def notify(self) -> None:
        if self.turn:
            self.turn.notify()


class Waits:
    """`advance` moves the clock towards a time, and returns its reading."""

    def __init__(self, advance: Callable[[float], float], notice: Callable[[str], None]) -> None:
        self.lock = threading.RLock()
        self.threads = AppThreads(self._let_start)
        self._advance, self._notice = advance, notice
        self._waits: dict[threading.Thread, _Wait] = {}
        self._starters: list[threading.Thread] = []
        self._stirred = threading.Condition(self.lock)
        self._leader: threading.Thread | None = None

    def are_unused(self) -> bool:
        """Whether all threads are in the app's own code."""
        if not self.lock.acquire(blocking=False):
            return False
        self.lock.release()
        return not self._waits

    def wait(self, until: float, wakeable: bool) -> bool:
        """The caller holds the lock. Returns whether it was woken."""
        me = threading.current_thread()
        self._waits[me] = wait = _Wait(until, wakeable)
        self._stirred.notify_all()
        try:
            while me in self._waits:
                if self._leader:
                    wait.turn = wait.turn or threading.Condition(self.lock)
                    wait.turn.wait()
                else:
                    self._lead(me)
        finally:
            self._waits.pop(me, None)
        return wait.woken

    def wake(self) -> None:
        for wait in self._waits.values():
            wait.woken = wait.wakeable

    def _lead(self, me: threading.Thread) -> None:
        self._leader = me
        try:
            while me in self._waits:
                self._settle()
                now, waits = self._advance(-math.inf), self._waits.items()
                while not (over := next((t for t, w in waits if w.woken or w.until <= now), None)):
                    now = self._advance(min(wait.until for _, wait in waits))
                self._waits.pop(over).notify()
        finally:
            self._leader = None
            if heir := next(iter(self._waits.values()), None):
                heir.notify()

    def _let_start(self) -> None:
        """A thread has given another work, and goes on when that pauses, before any time passes."""
        me = threading.current_thread()
        with self.lock:
            self._starters.append(me)
            try:
                self._settle()
            finally:
                self._starters.remove(me)

    def _settle(self) -> None:
        """Until no other thread is at work. Of those that start others, the latest goes first."""
        me, pause, since = threading.current_thread(), _FIRST_PAUSE, time.monotonic()
        self.threads.stir()
        while True:
            later = self._starters and self._starters[-1] is not me
            busy = None if later else self.threads.at_work(self._waits.keys() | self._starters)
            if not (later or busy):
                return
            if busy and time.monotonic() - since > _PATIENCE_SECONDS:
                self._go_on_without(busy)
                since = time.monotonic()
            self._stirred.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _go_on_without(self, thread: threading.Thread) -> None:
        self.threads.ignore(thread)
        if frame := frames_of_others().get(thread.ident):
            self._notice(
                f"A thread of the ServerApp has not paused for {_PATIENCE_SECONDS} s "
                f"({place_of(frame)}). Virtual time went on without it, so the run may not repeat."
            )
