"""Sharing slices among the threads that the user allows. The bits never depend on their number."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController

Each = Callable[..., list[Any]]
"""Like `map`, but it returns a list."""

_POOLS = ThreadpoolController().select(user_api="blas")
_POOLS_LOCK = threading.Lock()  # Or two threads could each restore the other's limit.


@contextmanager
def threads(slices: int) -> Iterator[Each]:
    """As many as NumPy's BLAS may use. It gets one meanwhile, as its sums differ with more."""
    with _POOLS_LOCK:
        allowed = min((pool.num_threads for pool in _POOLS.lib_controllers), default=1)
        if allowed == 1:
            yield lambda *arguments: list(map(*arguments))
            return
        with _POOLS.limit(limits=1), ThreadPoolExecutor(allowed) as executor:
            apply = executor.map if slices > 1 else map
            yield lambda *arguments: list(apply(*arguments))
