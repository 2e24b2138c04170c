"""The ServerApp's threads. Virtual time may pass only while none of them has work to do."""

import sys
import threading
import time
from collections.abc import Callable, Container
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import wraps
from pathlib import Path
from types import FrameType
from typing import Any

from testbed.driver.virtual.app_code import is_apps, is_standard

_OURS = ("testbed.driver.", "testbed.flower.")
_IDLE_SECONDS = 0.02
_IDLE = 0.5  # Of a core. Looking at the threads needs less.


class AppThreads:
    """Holds for the rest of the process. `settle` is called whenever a thread is given work.

    So threads get to the Grid in the order in which they were started, and a run repeats.
    """

    def __init__(self, settle: Callable[[], None]) -> None:
        self._threads = [threading.current_thread()]
        self._rests: dict[threading.Thread, tuple[object, float, float, bool]] = {}
        self._settle = settle
        threading.Thread.start = self._watching(threading.Thread.start)  # type: ignore[method-assign]
        ThreadPoolExecutor.submit = self._watching(ThreadPoolExecutor.submit)  # type: ignore[method-assign]

    def at_work(self, waiting: Container[threading.Thread]) -> threading.Thread | None:
        """One that is neither the caller, nor `waiting`, nor blocked."""
        me = threading.current_thread()
        for _ in range(2):  # One may start or wake another that has been looked at.
            others = [each for each in self._threads if each is not me and each not in waiting]
            if not others:
                break
            alive, frames = set(threading.enumerate()), frames_of_others()
            for thread in others:
                if thread.ident and thread not in alive:
                    self.ignore(thread)
                    return thread
                if thread.ident not in frames or not self._rests_at(thread, frames[thread.ident]):
                    return thread
        return None

    def ignore(self, thread: threading.Thread) -> None:
        with suppress(ValueError):
            self._threads.remove(thread)
        self._rests.pop(thread, None)

    def frames(self) -> list[FrameType]:
        """Where each other thread is, the main one first."""
        frames = frames_of_others()
        return [frames[each.ident] for each in self._threads if each.ident in frames]

    def _rests_at(self, thread: threading.Thread, frame: FrameType) -> bool:
        if _is_runnable(thread) or frame.f_globals.get("__name__", "").startswith(_OURS):
            self._rests.pop(thread, None)
            return False
        if (blocked := is_blocked(frame)) is not None:
            return blocked
        # Elsewhere, as at a lock, it shows only in that nothing moves.
        place, now, cpu = (id(frame), frame.f_lasti), time.monotonic(), time.process_time()
        seen, since, cpu_since, rests = self._rests.get(thread, (None, now, cpu, False))
        if seen != place or (not rests and now - since >= _IDLE_SECONDS):
            rests = seen == place and cpu - cpu_since < _IDLE * (now - since)
            self._rests[thread] = place, now, cpu, rests
        return rests

    def stir(self) -> None:
        """A thread has run, and may have released one that was seen to rest."""
        self._rests.clear()

    def _watching(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def watched(owner: Any, *args: Any, **kwargs: Any) -> Any:
            caller, is_thread = sys._getframe(1), isinstance(owner, threading.Thread)
            if not _acts_for_the_app(caller, is_thread and owner.daemon):
                return method(owner, *args, **kwargs)
            if is_thread:
                self._threads.append(owner)
            result = method(owner, *args, **kwargs)
            # An executor starts its threads with a lock held that all executors share.
            if not (is_thread and caller.f_globals["__name__"].startswith("concurrent.")):
                self._settle()
            return result

        return watched


def frames_of_others() -> dict[int | None, FrameType]:
    """The caller's own frame would make a cycle, which keeps all the others' locals alive."""
    return {
        ident: at for ident, at in sys._current_frames().items() if ident != threading.get_ident()
    }


def _is_runnable(thread: threading.Thread) -> bool:
    """On a busy machine, one that seems to rest may wait for a CPU. Only Linux tells."""
    with suppress(OSError):
        status = Path(f"/proc/self/task/{thread.native_id}/stat").read_bytes()
        return status.rpartition(b")")[2].startswith((b" R", b" D"))
    return False


def _acts_for_the_app(frame: FrameType | None, daemon: bool) -> bool:
    """Flower's threads ask clients, too, apart from a daemon that only lists them."""
    while frame and (is_standard(frame.f_code.co_filename) or frame.f_globals is globals()):
        frame = frame.f_back
    if not frame:
        return False
    in_flower = frame.f_globals.get("__name__", "").startswith("flwr.server.")
    return is_apps(frame.f_code.co_filename) or (in_flower and not daemon)


def is_blocked(frame: FrameType) -> bool | None:
    """For the standard library's waits, which show whether they are over. None for all else."""
    module, names = frame.f_globals.get("__name__"), frame.f_code.co_qualname
    if (module, names) == ("threading", "Condition.wait"):
        own = frame.f_locals
        return "gotit" in own and own["waiter"] in own["self"]._waiters
    if module == "threading" and names in ("Thread._wait_for_tstate_lock", "Thread.join"):
        return frame.f_locals["self"] in threading.enumerate()
    if (module, names) == ("concurrent.futures.thread", "_worker"):
        own = frame.f_locals
        return "work_item" not in own and own["work_queue"].empty()
    return None


def waits_without_end(frame: FrameType) -> bool:
    return bool(is_blocked(frame)) and frame.f_locals.get("timeout") in (None, -1)
