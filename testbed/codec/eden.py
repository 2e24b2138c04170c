"""EDEN (Vargaftik et al., 2022): a random rotation, Lloyd-Max quantisation and an unbiasing scale.

    bits a value, each array's root mean square, each slice's scale; then each slice's bits

The arrays are rotated together, each in the unit of its own root mean square. So they all get the
same relative error, and a lost packet takes a little from each and no array as a whole.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cache
from statistics import NormalDist
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from testbed.codec.base import Array, Coded, Context, Floats, Shape, StreamError
from testbed.codec.baseline import Baseline, as_floats
from testbed.codec.bits import SHORT_BYTES, pack_bits, read_shorts, unpack_bits, write_shorts
from testbed.codec.layout import split_values
from testbed.codec.rotation import rotate
from testbed.core.settings import Settings

_MOST_BITS = 8
_THOUSANDTHS = np.dtype("<u2")
_LONGEST_SLICE = 2**18  # It stays in the cache.
_LEAST_VALUES = 32  # Fewer have too few rotations to be unbiased, and are padded.
_LLOYD_STEPS = 100


class Eden(Baseline):
    """EDEN (Vargaftik et al., 2022): unbiased, and it survives lost packets."""

    class Options(Settings):
        bits: Annotated[float, Field(ge=0.001, le=_MOST_BITS)] = 1.0
        """For each value. Below 1, only that share of the rotated values is sent."""

    error_feedback = False
    conceals_holes = True

    def compress(self, arrays: Mapping[str, Floats], context: Context) -> Coded:
        thousandths = round(1000 * self.options.bits)
        powers = [np.square(array, dtype=np.float64).mean() for array in arrays.values()]
        units = write_shorts(np.sqrt(powers), up=True)
        pairs = zip(arrays.values(), read_shorts(units), strict=True)
        values = np.concatenate([array / (unit or 1) for array, unit in pairs], axis=None)
        values = np.pad(values, (0, max(_LEAST_VALUES - len(values), 0)))
        scales, bits = [], []
        for place, parts in _slices(len(values), thousandths):
            rotated = rotate(values[None, place], context.seed + place.start)[0].astype(np.float64)
            power, product = np.mean(rotated * rotated), 0.0
            for part, width in parts:
                centroids = _centroids(width)
                edges = (centroids[1:] + centroids[:-1]) / 2 * math.sqrt(power)
                indexes = edges.searchsorted(rotated[part]).astype(np.uint8)
                product += (centroids[indexes] * rotated[part]).sum()
                bits.append(np.unpackbits(indexes[:, None], 1, width, "little"))
            scales.append(power * len(rotated) / product if product else 0.0)
        head = np.array(thousandths, _THOUSANDTHS).tobytes() + units
        head += np.array(scales, "<f4").tobytes()
        data = head + pack_bits(np.concatenate(bits, axis=None))
        return self._as_decoded(data, arrays, context, vital_bytes=len(head))

    def decompress(
        self, data: memoryview, shapes: Mapping[str, Shape], context: Context
    ) -> Mapping[str, Floats]:
        thousandths, start = int(np.frombuffer(data, _THOUSANDTHS, 1)[0]), _THOUSANDTHS.itemsize
        sizes = [math.prod(shape) for shape in shapes.values()]
        units, start = read_shorts(data[start:], len(sizes)), start + SHORT_BYTES * len(sizes)
        values = np.zeros(max(sum(sizes), _LEAST_VALUES))
        slices = list(_slices(len(values), thousandths))
        scales = np.frombuffer(data, "<f4", len(slices), start)
        if not (0 < thousandths <= 1000 * _MOST_BITS and np.isfinite(scales).all()):
            raise StreamError("The stream is damaged: it holds a number that is out of range.")
        bits, came, at = (
            unpack_bits(data),
            _arrived_bits(data, context),
            8 * (start + scales.nbytes),
        )
        arrived = sent = 0
        for (place, parts), scale in zip(slices, scales, strict=True):
            rotated = np.zeros(place.stop - place.start, np.float32)
            for part, width in parts:
                span = slice(at, at := at + width * (part.stop - part.start))
                indexes = np.packbits(bits[span].reshape(-1, width), 1, "little")[:, 0]
                whole = came[span].reshape(-1, width).all(axis=1)
                rotated[part] = _centroids(width)[indexes] * whole
                arrived, sent = arrived + int(whole.sum()), sent + whole.size
            values[place] = rotate(rotated[None], context.seed + place.start, backward=True)[0]
            values[place] *= scale
        # One factor for the message: a slice that was lost as a whole is made up for on average.
        values = values[: sum(sizes)] * units.repeat(sizes) * (sent / max(arrived, 1))
        return split_values(as_floats(values), shapes)


def _slices(size: int, thousandths: int) -> Iterator[tuple[slice, list[tuple[slice, int]]]]:
    """Values that are rotated together, and the bits for each part of the result."""
    count = -(-size // _LONGEST_SLICE)
    width, share = divmod(thousandths, 1000)
    for index in range(count):
        place = slice(size * index // count, size * (index + 1) // count)
        length = place.stop - place.start
        finer = max(length * share // 1000, 0 if width else _LEAST_VALUES)
        parts = [(slice(0, finer), width + 1), (slice(finer, length), width)]
        yield place, [(part, bits) for part, bits in parts if bits and part.start < part.stop]


def _arrived_bits(data: memoryview, context: Context) -> NDArray[np.bool_]:
    came = np.full(len(data), context.arrived is None)
    for start, stop in context.arrived or ():
        came[start:stop] = True
    return came.repeat(8)


@cache
def _centroids(bits: int) -> Array:
    """Lloyd-Max's for a standard normal, rounded so far that any maths library gives the same."""
    normal, half = NormalDist(), 2 ** (bits - 1)
    # The best points for many bits have the density's cube root, which is a wider normal's.
    points = np.array([3**0.5 * normal.inv_cdf(0.5 + (n + 0.5) / 2 / half) for n in range(half)])
    for _ in range(_LLOYD_STEPS):
        edges = [0, *(points[1:] + points[:-1]) / 2, math.inf]
        points = -np.diff(list(map(normal.pdf, edges))) / np.diff(list(map(normal.cdf, edges)))
    points = np.round(points * 2**12) / 2**12
    return np.concatenate([-points[::-1], points])
