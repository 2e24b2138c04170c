"""Times the ideal transport from the ServerApp, which shares its process."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from testbed.driver.virtual.ideal import IdealNetwork


@contextmanager
def metered(note: str) -> Iterator[None]:
    spent: list[float] = []

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            began = time.thread_time()
            result = method(*arguments)
            spent.append(time.thread_time() - began)
            return result

        return call

    for name in ("send", "cancel", "step", "next_event", "counters"):
        setattr(IdealNetwork, name, timed(getattr(IdealNetwork, name)))
    yield
    Path(note).write_text(str(sum(spent)))
