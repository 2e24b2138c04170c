"""Bit codes for the baselines, laid out so that NumPy can write and read each part at once."""

import numpy as np
from numpy.typing import NDArray

from testbed.codec.base import Array, Floats, StreamError
from testbed.codec.baseline import as_floats

Integers = NDArray[np.int64]
SHORT_BYTES = 2
_LARGEST_SHORT, _SIGN = 0x7F7F, 0x8000
_WIDEST = 62


def pack_bits(bits: Array) -> bytes:
    return np.packbits(bits).tobytes()


def unpack_bits(data: memoryview, count: int | None = None) -> NDArray[np.uint8]:
    size = -1 if count is None else -(-count // 8)
    return np.unpackbits(np.frombuffer(data, np.uint8, size), count=count)


def write_shorts(values: Array, up: bool = False) -> bytes:
    """As bfloat16, the upper half of float32: to the nearest, or `up` in magnitude."""
    words = as_floats(values).reshape(-1).view(np.uint32)
    sizes = np.minimum((words & 0x7FFFFFFF) + (0xFFFF if up else 0x8000) >> 16, _LARGEST_SHORT)
    return (sizes | words >> 16 & _SIGN).astype("<u2").tobytes()


def read_shorts(data: memoryview | bytes, count: int = -1) -> Floats:
    values = (np.frombuffer(data, "<u2", count).astype(np.uint32) << 16).view(np.float32)
    if not np.isfinite(values).all():
        raise StreamError("The stream is damaged: it holds a number that is not finite.")
    return values


def write_run_lengths(levels: Integers) -> bytes:
    """For each level that is not zero: Elias gamma codes of its distance from the last and of its
    magnitude, and its sign. The count comes first, then all unary parts, and then the other bits.
    """
    places = np.flatnonzero(levels)
    numbers = np.concatenate([np.diff(places, prepend=-1), np.abs(levels[places])])
    bits = [*_write_gamma(np.array([len(places) + 1])), *_write_gamma(numbers), levels[places] < 0]
    return pack_bits(np.concatenate(bits))


def read_run_lengths(data: memoryview, size: int) -> Integers:
    count, bits = _read_gamma(unpack_bits(data), 1)
    numbers, bits = _read_gamma(bits, 2 * (int(count[0]) - 1))
    distances, magnitudes = np.split(numbers, 2)
    levels = np.zeros(size, np.int64)
    levels[distances.cumsum() - 1] = np.where(bits[: len(distances)], -magnitudes, magnitudes)
    return levels


def _write_gamma(numbers: Integers) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    widths = np.frexp(numbers)[1].astype(np.int64) - 1
    unary = np.zeros(widths.sum() + len(numbers), np.bool_)
    unary[(widths + 1).cumsum() - 1] = True
    planes = [numbers[widths > bit] >> bit & 1 for bit in range(widths.max(initial=0))]
    return unary, np.concatenate([numbers[:0], *planes]).astype(np.bool_)


def _read_gamma(bits: NDArray[np.uint8], count: int) -> tuple[Integers, NDArray[np.uint8]]:
    """Also returns the bits after them."""
    ends = np.flatnonzero(bits[: count * (_WIDEST + 1)])[:count]
    widths = np.diff(ends, prepend=-1) - 1
    if len(ends) < count or widths.max(initial=0) > _WIDEST:
        raise StreamError("The stream is damaged: a number has no end.")
    numbers, start = 1 << widths, ends.max(initial=-1) + 1
    for bit in range(widths.max(initial=0)):
        wide = np.flatnonzero(widths > bit)
        numbers[wide] |= bits[start : start + len(wide)].astype(np.int64) << bit
        start += len(wide)
    return numbers, bits[start:]
