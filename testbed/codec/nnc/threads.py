"""Sharing slices among the threads that the user allows. The bits never depend on their number."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController

Each = Callable[..., list[Any]]
"""Like `map`, but it returns a list."""

_POOLS = ThreadpoolController().select(user_api="blas")


class _OneBlasThread:
    """Holds while any thread codes, as BLAS's sums differ with more. Gives the earlier limit."""

    def __init__(self) -> None:
        self._lock, self._limit = threading.Lock(), ExitStack()
        self._users = self._allowed = 0

    def __enter__(self) -> int:
        with self._lock:
            if not self._users:
                self._allowed = min((p.num_threads for p in _POOLS.lib_controllers), default=1)
                self._limit.enter_context(_POOLS.limit(limits=1))
            self._users += 1
            return self._allowed

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.close()


_ONE_BLAS_THREAD = _OneBlasThread()


@contextmanager
def threads(slices: int) -> Iterator[Each]:
    """As many as NumPy's BLAS may use."""
    with _ONE_BLAS_THREAD as allowed, ExitStack() as stack:
        apply: Callable[..., Iterator[Any]] = map
        if min(allowed, slices) > 1:
            apply = stack.enter_context(ThreadPoolExecutor(allowed)).map
        yield lambda *arguments: list(apply(*arguments))
