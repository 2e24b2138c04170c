"""How the link's functions are compiled."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from testbed.core.numba_options import NO_REFERENCE_COUNTS

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", **NO_REFERENCE_COUNTS}


def jitable(function: F) -> F:
    """A plain function that compiled code may call too."""
    return register_jitable(**_OPTIONS)(function)


def compile_for(function: F, *examples: object) -> F:
    """The function for arguments like the examples, from numba's cache on disk if it is there."""
    return cast(F, _compiled(function, tuple(map(numba.typeof, examples))).entry_point)


@cache
def _compiled(function: Any, signature: tuple[Any, ...]) -> Any:
    # numba watches only the function's own file, so the cache's name has to cover its callees.
    package = Path(__file__).parent
    sources = sorted([*package.glob("model/*.py"), *package.glob("userspace/*.py")])
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    function.__qualname__ = f"{function.__name__}_{digest[:12]}"
    dispatcher = numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    # The public way first loads the whole compiler, which costs every run 0.35 s and 60 MB.
    # It is left for a numba that lacks these private names, and for code that needs its run-time.
    if NO_REFERENCE_COUNTS:
        with suppress(AttributeError, TypeError):
            if cached := dispatcher._cache._load_overload(signature, dispatcher.targetctx):
                return cached
    dispatcher.compile(signature)
    return dispatcher.overloads[signature]
