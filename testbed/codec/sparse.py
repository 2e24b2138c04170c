"""Baselines that send the largest values of each array, and Golomb-Rice codes for their places."""

import math
import struct
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from testbed.codec.base import Array, Coded, Context, Floats, Shape, StreamError
from testbed.codec.baseline import Baseline
from testbed.codec.bits import pack_bits, unpack_bits
from testbed.codec.layout import split_values
from testbed.core.settings import Settings
from testbed.core.units import Fraction

Places = NDArray[np.int64]
Share = Annotated[Fraction, Field(gt=0)]

_LEAST_KEPT = 32  # A small share of a bias, or of BatchNorm's statistics, would be none of it.
_PLACES = struct.Struct("<IIB")  # How many; bytes of their unary parts; plain bits of each.
_LLOYD_STEPS = 10


def largest(values: Floats, count: int) -> Places:
    """The sorted places of so many of the largest magnitudes, without any zeros."""
    sizes = np.abs(values).reshape(-1)
    threshold = np.partition(sizes, -count)[-count]
    chosen = sizes > threshold
    if threshold:
        chosen[np.flatnonzero(sizes == threshold)[: count - np.count_nonzero(chosen)]] = True
    return np.flatnonzero(chosen)


class _Sparse(Baseline):
    seeded = False

    class Options(Settings):
        keep: Share = 0.01
        """The share of each array's values that is sent."""

    def compress(self, arrays: Mapping[str, Floats], context: Context) -> Coded:
        places, values, start = [], [], 0
        for array in arrays.values():
            count = min(max(round(self.options.keep * array.size), _LEAST_KEPT), array.size)
            kept = largest(array, count)
            kept, rounded = self._round(kept, array.reshape(-1)[kept])
            places.append(kept + start)
            values.append(rounded)
            start += array.size
        data = _write_places(np.concatenate(places)) + self._write_values(values)
        shapes = {name: array.shape for name, array in arrays.items()}
        return Coded(data, _scatter(np.concatenate(places), np.concatenate(values), shapes))

    def decompress(
        self, data: memoryview, shapes: Mapping[str, Shape], context: Context
    ) -> Mapping[str, Floats]:
        places, rest = _read_places(data)
        stops = np.cumsum([math.prod(shape) for shape in shapes.values()])
        owners = stops.searchsorted(places, "right")
        return _scatter(places, self._read_values(rest, owners, len(shapes)), shapes)

    @abstractmethod
    def _round(self, places: Places, values: Floats) -> tuple[Places, Floats]:
        """What becomes of one array's largest values."""

    @abstractmethod
    def _write_values(self, values: list[Floats]) -> bytes: ...

    @abstractmethod
    def _read_values(self, data: memoryview, owners: Places, arrays: int) -> Array:
        """`owners` has the index of each value's array."""


class TopK(_Sparse):
    """The largest values, as float32."""

    def _round(self, places: Places, values: Floats) -> tuple[Places, Floats]:
        return places, values

    def _write_values(self, values: list[Floats]) -> bytes:
        return np.concatenate(values).astype("<f4").tobytes()

    def _read_values(self, data: memoryview, owners: Places, arrays: int) -> Array:
        return np.frombuffer(data, "<f4", len(owners))


class SparseTernary(_Sparse):
    """Sparse ternary compression (Sattler et al.): signs, and one magnitude for each array."""

    _LEVELS = 1

    def _round(self, places: Places, values: Floats) -> tuple[Places, Floats]:
        return places, np.copysign(_mean(np.abs(values)), values)

    def _write_values(self, values: list[Floats]) -> bytes:
        levels = [self._levels(kept) for kept in values]
        return np.array(levels, "<f4").tobytes() + pack_bits(np.concatenate(values) < 0)

    def _levels(self, values: Floats) -> tuple[float, ...]:
        return (np.abs(values).max(initial=0),)

    def _read_values(self, data: memoryview, owners: Places, arrays: int) -> Array:
        levels = np.frombuffer(data, "<f4", arrays * self._LEVELS).reshape(arrays, -1)
        negative = unpack_bits(data[levels.nbytes :], len(owners))
        return np.where(negative, -levels[owners, -1], levels[owners, 0])


class FedZip(SparseTernary):
    """FedZip (Malekijoo et al.): the largest values in three clusters, one of them at zero."""

    class Options(Settings):
        keep: Share = 0.1
        """The share of each array's values that is clustered."""

    _LEVELS = 2

    def _round(self, places: Places, values: Floats) -> tuple[Places, Floats]:
        rounded = np.zeros_like(values)
        for sign in (1, -1):
            sizes, centre = sign * values, np.float32(0)
            for _ in range(_LLOYD_STEPS):
                members = sizes > centre / 2
                centre, last = _mean(sizes[members]), centre
                if centre == last:
                    break
            rounded[members] = sign * centre
        return places[rounded != 0], rounded[rounded != 0]

    def _levels(self, values: Floats) -> tuple[float, ...]:
        return values.max(initial=0), -values.min(initial=0)


def _mean(values: Floats) -> np.float32:
    return np.float32(values.sum(dtype=np.float64) / max(len(values), 1))


def _scatter(places: Places, values: Array, shapes: Mapping[str, Shape]) -> dict[str, Floats]:
    flat = np.zeros(sum(math.prod(shape) for shape in shapes.values()), np.float32)
    flat[places] = values
    return split_values(flat, shapes)


def _write_places(places: Places) -> bytes:
    """The gaps' unary parts and then their plain bits, so that NumPy can do each at once."""
    gaps = np.diff(places, prepend=-1) - 1
    bits = min(range(32), key=lambda bits: (gaps >> bits).sum() + bits * len(gaps))
    ends = np.cumsum((gaps >> bits) + 1)
    unary = np.zeros(ends.max(initial=0), np.bool_)
    unary[ends - 1] = True
    planes = [pack_bits(gaps >> bit & 1) for bit in range(bits)]
    return b"".join([_PLACES.pack(len(gaps), -(-len(unary) // 8), bits), pack_bits(unary), *planes])


def _read_places(data: memoryview) -> tuple[Places, memoryview]:
    if len(data) < _PLACES.size:
        raise StreamError("The stream is cut short. Copy it again.")
    count, unary_bytes, bits = _PLACES.unpack_from(data)
    start = _PLACES.size + unary_bytes
    ends = np.flatnonzero(unpack_bits(data[_PLACES.size : start], 8 * unary_bytes))
    gaps = np.diff(ends, prepend=-1) - 1 << bits
    for bit in range(bits):
        gaps |= unpack_bits(data[start:], count).astype(np.int64) << bit
        start += -(-count // 8)
    return np.cumsum(gaps + 1) - 1, data[start:]
