"""Ctrl-C at a moment of our choosing, so that no row or event is cut in half."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_WATCH_SECONDS = 0.2


@contextmanager
def deferred_interrupts(asked: threading.Event) -> Iterator[None]:
    """Sets the event at the first signal. A second one interrupts at once."""

    def note(*_: object) -> None:
        if asked.is_set():
            raise KeyboardInterrupt
        asked.set()

    # Only the main thread gets signals, and `nohup` has asked not to hear of a hang-up.
    on_main_thread = threading.current_thread() is threading.main_thread()
    ignored = {signal.SIGHUP} if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else set()
    heard = set(_SIGNALS) - ignored if on_main_thread else set()
    before = {number: signal.signal(number, note) for number in heard}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def watchdog(overdue: Callable[[], bool], act: Callable[[], None]) -> Iterator[None]:
    """Acts from a thread of its own, so that it can free this one from a call that blocks."""
    over = threading.Event()

    def watch() -> None:
        while not over.wait(_WATCH_SECONDS):
            if overdue():
                act()

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
