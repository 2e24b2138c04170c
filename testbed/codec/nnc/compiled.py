"""How the inner loops are compiled and cached.

They use only +, -, *, / and square roots, in a fixed order and without fast-math. IEEE 754 fixes
those results to the bit, so every machine and thread count rebuilds the same contexts and bases.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from testbed.core.numba_options import NO_REFERENCE_COUNTS

F = TypeVar("F", bound=Callable[..., Any])

# No loop allocates, so reference counting of arrays is off.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, **NO_REFERENCE_COUNTS}
_INNER: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
_SOURCES = (file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
_DIGEST = zlib.crc32(b"".join(text for text in _SOURCES if b"nnc.compiled import" in text))


def kernel(function: F) -> F:
    """A loop that Python calls."""
    # numba watches only the function's own file, and would miss a change to what it calls.
    function.__qualname__ += f"_{_DIGEST:x}"
    return cast(F, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def seldom(function: F) -> F:
    """Like `inner`, but not copied into its callers, which keeps the first compilation short."""
    return cast(F, numba.njit(**_INNER)(function))


def inner(function: F) -> F:
    """A function that only compiled code calls."""
    return cast(F, numba.njit(forceinline=True, **_INNER)(function))
