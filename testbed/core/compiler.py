"""How the inner loops of the link and the codec are compiled by numba, and cached on disk.

Fast-math stays off, so IEEE 754 fixes each sum, product and square root to the bit. The codec's
streams depend on that: every machine must rebuild the same contexts and bases.
"""

import pkgutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy"}
# No loop allocates, so reference counting is off. A numba without this private option is slower.
with suppress(ImportError, AttributeError):
    if hasattr(pkgutil.resolve_name("numba.core.cpu:CPUTargetOptions"), "_nrt"):
        _OPTIONS["_nrt"] = False
_KERNEL: dict[str, Any] = _OPTIONS | {"no_cfunc_wrapper": True}
_INNER: dict[str, Any] = _KERNEL | {"no_cpython_wrapper": True}


def kernel(function: F) -> F:
    """A loop that Python calls. It is compiled on its first call, or loaded from the cache."""
    # numba watches only the function's own file, so the cache's name has to cover its callees.
    function.__qualname__ = f"{function.__name__}_{_digest(function.__module__.split('.')[1]):x}"
    dispatcher = numba.njit(cache=True, nogil=True, **_KERNEL)(function)
    # The public way to a cached loop first loads the whole compiler, for 0.35 s and 60 MB.
    # It is left for a numba that lacks these private names, and for code that needs its run-time.
    if "_nrt" in _OPTIONS:
        with suppress(AttributeError):
            dispatcher._cache.load_overload = dispatcher._cache._load_overload
    return cast(F, dispatcher)


def inline(function: F) -> F:
    """A function that only compiled code calls."""
    return cast(F, numba.njit(forceinline=True, **_INNER)(function))


def noinline(function: F) -> F:
    """Like `inline`, but not copied into its callers, which keeps the first compilation short."""
    return cast(F, numba.njit(**_INNER)(function))


def jitable(function: F) -> F:
    """A plain function that compiled code may call too."""
    return register_jitable(**_OPTIONS)(function)


def compile_for(function: F, *examples: object) -> F:
    """A kernel for arguments like the examples, whose calls skip numba's dispatch by type."""
    return cast(F, _overload(function, tuple(map(numba.typeof, examples))).entry_point)


@cache
def _overload(function: Any, signature: tuple[Any, ...]) -> Any:
    dispatcher = kernel(function)
    dispatcher.compile(signature)
    return dispatcher.overloads[signature]


@cache
def _digest(package: str) -> int:
    """Of the package's folders that hold compiled code, whose constants are compiled in too."""
    root = Path(__file__).parents[1] / package
    texts = {file: file.read_bytes() for file in sorted(root.rglob("*.py"))}
    folders = {f.parent for f, text in texts.items() if b"@jitable" in text or b"@kernel" in text}
    return zlib.crc32(b"".join(text for file, text in texts.items() if file.parent in folders))
