"""The C library and ordered memory access, for compiled code on 64-bit Linux."""

import time
from typing import Any

from numba import types
from numba.extending import intrinsic

from testbed.core.compiler import jitable
from testbed.link.model.state import Table


def _c_function(name: str, *arguments: Any) -> Any:
    return types.ExternalFunction(name, types.intc(*arguments))


_intrinsic: Any = intrinsic
_ADDRESS = types.uintp
_clock_gettime = _c_function("clock_gettime", types.intc, _ADDRESS)
_ppoll = _c_function("ppoll", _ADDRESS, types.ulong, _ADDRESS, _ADDRESS)
sendmmsg = _c_function("sendmmsg", types.intc, _ADDRESS, types.uintc, types.intc)
memmove: Any = types.ExternalFunction(
    "memmove", types.voidptr(types.voidptr, types.voidptr, types.uintp)
)

MONOTONIC, REALTIME = time.CLOCK_MONOTONIC, time.CLOCK_REALTIME
CPU_TIME = time.CLOCK_THREAD_CPUTIME_ID


@jitable
def read_clock(clock: int, timespec: Table) -> float:
    _clock_gettime(clock, timespec.ctypes.data)
    return float(timespec[0] + timespec[1] * 1e-9)


@jitable
def poll(descriptors: Table, count: int, seconds: float, timespec: Table) -> None:
    timespec[0] = int(seconds)
    timespec[1] = int((seconds - int(seconds)) * 1e9)
    _ppoll(descriptors.ctypes.data, count, timespec.ctypes.data, 0)


def _word_at(context: Any, builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, context.get_value_type(types.uint32).as_pointer())


@_intrinsic
def load_acquire(_: Any, address: Any) -> Any:
    """Reads a word that the kernel sets after it has written what the word guards."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load_atomic(_word_at(context, builder, arguments[0]), "acquire", 4)

    return types.uint32(_ADDRESS), generate


@_intrinsic
def clear_release(_: Any, address: Any) -> Any:
    """Zeroes such a word, after all reads of what it guards."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        zero = context.get_constant(types.uint32, 0)
        builder.store_atomic(zero, _word_at(context, builder, arguments[0]), "release", 4)

    return types.void(_ADDRESS), generate
