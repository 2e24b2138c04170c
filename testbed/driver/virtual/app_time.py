"""Gives an app's own code the virtual clock, through the `time` module. Libraries keep theirs."""

import math
import os
import site
import sys
import sysconfig
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, Protocol

import testbed

EPOCH = 1_767_225_600
"""What `time.time` adds to the clock: 1 January 2026, fixed so that runs repeat."""
START = 1.0
"""The clock's first reading."""
_TICKS = 2**22  # In a second. A float holds every such tick of `time.time` exactly.
_LONGEST_SLEEP = 9e9  # Python refuses more.
_READINGS_OF_A_SPIN = 10_000
_PACKAGE = Path(testbed.__file__).parent
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib") + os.sep, "<frozen ")
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages())


class Clock(Protocol):
    def read(self, caller: FrameType) -> float: ...

    def present(self, reading: float) -> float:
        """As the app gets it."""

    def sleep(self, seconds: float, caller: FrameType) -> None: ...


clock: Clock | None = None
"""While there is none, the app too has the real one."""
_only_thread: int | None = None
_app_folders = [str(_PACKAGE / "apps") + os.sep]


def install(app_folder: str, in_all_threads: bool) -> None:
    """Call it before the app is imported, which may bind the functions to names of its own."""
    global clock, _only_thread
    clock, _only_thread = _ImportClock(), None if in_all_threads else threading.get_ident()
    _app_folders.append(app_folder + os.sep)
    time.sleep = _Replacement(time.sleep, _sleep)
    for name, origin in {"time": EPOCH, "monotonic": 0, "perf_counter": 0}.items():
        for suffix, reading in {"": _seconds(origin), "_ns": _nanoseconds(origin)}.items():
            setattr(time, name + suffix, _Replacement(getattr(time, name + suffix), reading))
    os.register_at_fork(after_in_child=lambda: globals().update(clock=None))


def stamp_messages(now: Callable[[], float]) -> None:
    """So that a message's `created_at` can be set against `time.time`."""
    from testbed.flower import private

    private.replace("now", lambda: datetime.fromtimestamp(EPOCH + now(), UTC))


@cache
def is_apps(file: str) -> bool:
    """Whether code is the user's: in the app's folder, or else not installed."""
    for folder in _app_folders:
        if file.startswith(folder):
            return "-packages" + os.sep not in file.removeprefix(folder)
    libraries = (*_STANDARD_LIBRARY, *_INSTALLED, f"{_PACKAGE}{os.sep}")
    return not (file.startswith(libraries) or "-packages" + os.sep in file)


def is_standard(file: str) -> bool:
    return file.startswith(_STANDARD_LIBRARY) and "-packages" + os.sep not in file


def place_of(frame: FrameType) -> str:
    """The app's line that has led to a frame."""
    own: FrameType | None = frame
    while own and not is_apps(own.f_code.co_filename):
        own = own.f_back
    frame = own or frame
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}"


class Spin:
    """Code that reads a clock which stands still would loop for ever, so the clock gives way."""

    def __init__(self) -> None:
        self._readings, self.seconds = 0, 0.0

    def step(self) -> float:
        """For one more reading. The steps grow, so a loop ends at most 0.1% late."""
        self._readings += 1
        if self._readings < _READINGS_OF_A_SPIN:
            return 0.0
        step = max(self.seconds / 1000, 1e-6)
        self.seconds += step
        return step


class _ImportClock:
    """So that a time which the app notes as it is imported can be set against later ones."""

    def __init__(self) -> None:
        self._now, self._spin = START, Spin()

    def read(self, caller: FrameType) -> float:
        self._now += self._spin.step()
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
