"""Gives an app's own code the virtual clock, through the `time` module. Libraries keep theirs."""

import math
import os
import sys
import threading
import time
import timeit
from collections.abc import Callable
from datetime import UTC, datetime
from types import FrameType
from typing import Any, Protocol

from testbed.driver.virtual.app_code import add_folder, is_apps
from testbed.driver.virtual.spin import Spin

EPOCH = 1_767_225_600
"""What `time.time` adds to the clock: 1 January 2026, fixed so that runs repeat."""
START = 1.0
"""The clock's first reading."""
_TICKS = 2**22  # In a second. A float holds every such tick of `time.time` exactly.
_LONGEST_SLEEP = 9e9  # Python refuses more.


class Clock(Protocol):
    def read(self, caller: FrameType) -> float: ...

    def present(self, reading: float) -> float:
        """As the app gets it."""

    def sleep(self, seconds: float, caller: FrameType) -> None: ...


clock: Clock | None = None
"""While there is none, the app too has the real one."""
_only_thread: int | None = None


def install(app_folder: str, in_all_threads: bool) -> None:
    """Call it before the app is imported, which may bind the functions to names of its own."""
    global clock, _only_thread
    clock, _only_thread = _ImportClock(), None if in_all_threads else threading.get_ident()
    add_folder(app_folder)
    time.sleep = _Replacement(time.sleep, _sleep)
    for name, origin in {"time": EPOCH, "monotonic": 0, "perf_counter": 0}.items():
        for suffix, reading in {"": _seconds(origin), "_ns": _nanoseconds(origin)}.items():
            setattr(time, name + suffix, _Replacement(getattr(time, name + suffix), reading))
    timeit.default_timer = time.perf_counter
    os.register_at_fork(after_in_child=lambda: globals().update(clock=None))


def stamp_messages(now: Callable[[], float]) -> None:
    """So that a message's `created_at` can be set against `time.time`."""
    from testbed.flower import private

    private.replace("now", lambda: datetime.fromtimestamp(EPOCH + now(), UTC))


class _ImportClock:
    """So that a time which the app notes as it is imported can be set against later ones."""

    def __init__(self) -> None:
        self._now, self._spin = START, Spin()

    def read(self, caller: FrameType) -> float:
        self._now += self._spin.step(caller)
        return self._now

    def present(self, reading: float) -> float:
        return reading

    def sleep(self, seconds: float, caller: FrameType) -> None:
        time.sleep(seconds)  # It can only wait for something real.
        self._now += seconds


class _Replacement:
    """No function, since that would turn into a method where a class holds it."""

    def __init__(self, real: Callable[..., Any], virtual: Callable[..., Any]) -> None:
        self._real, self._virtual = real, virtual
        self.__name__ = self.__qualname__ = real.__name__
        self.__module__, self.__doc__ = "time", real.__doc__

    def __call__(self, *arguments: Any) -> Any:
        caller = sys._getframe().f_back
        in_app = caller and is_apps(caller.f_code.co_filename)
        if in_app and clock and _only_thread in (None, threading.get_ident()):
            return self._virtual(clock, caller, *arguments)
        return self._real(*arguments)

    def __reduce__(self) -> str:
        return self.__name__


def _sleep(clock: Clock, caller: FrameType, seconds: float) -> None:
    if not 0 <= seconds < _LONGEST_SLEEP:
        time.sleep(seconds)  # The real one, for its error.
    elif seconds:
        clock.sleep(math.ceil(seconds * _TICKS) / _TICKS, caller)
    else:
        clock.read(caller)


def _seconds(origin: int) -> Callable[[Clock, FrameType], float]:
    return lambda clock, caller: clock.present(origin + round(clock.read(caller) * _TICKS) / _TICKS)


def _nanoseconds(origin: int) -> Callable[[Clock, FrameType], float]:
    return lambda clock, caller: clock.present(origin * 10**9 + round(clock.read(caller) * 1e9))
