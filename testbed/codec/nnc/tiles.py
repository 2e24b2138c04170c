"""Arrays as tiles, the matrices that are coded one by one, and back.

A tile's rows run along the array's shorter side, which is the side that gets a basis. Small
convolution kernels go through a cosine transform first, and are laid out frequency by frequency.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np

from testbed.codec.base import Floats, Shape
from testbed.codec.nnc.linear import mix

SHORTEST_SIDE = 4
"""With fewer rows an array is coded as a vector."""
_TALLEST = 1024  # Taller matrices are cut, so that finding bases takes time in step with size.
_VECTOR_WIDTH = 4096
_WIDEST_KERNEL = 16


@dataclass(frozen=True)
class Tiling:
    """How the arrays of one shape become tiles. Both ends derive it from the shape."""

    shape: Shape
    tiles: tuple[Shape, ...]
    is_matrix: bool = False
    kernel: Shape = ()
    """The last axes, if they get the cosine transform."""
    channels_first: bool = False
    """Whether the first two axes are swapped, as for a batch of activations."""
    transposed: bool = False

    def to_tiles(self, array: Floats) -> list[Floats]:
        """Views of one new array."""
        if self.kernel:
            taps = array.reshape(*self.shape[:2], -1).transpose(self._kernel_axes)
            array = _cosine_transform(taps.copy(), self.kernel, inverse=False)
        if self.is_matrix:
            array = array.reshape(self._matrix_shape)
            array = array.T if self.transposed else array
        return self._cut(np.ascontiguousarray(array) if self.kernel else array.copy())

    def _cut(self, values: Floats) -> list[Floats]:
        if len(self.tiles) == 1:
            return [values.reshape(self.tiles[0])]
        stops = np.cumsum([math.prod(tile) for tile in self.tiles])
        parts = np.split(values.reshape(-1), stops[:-1])
        return [part.reshape(tile) for part, tile in zip(parts, self.tiles, strict=True)]

    def to_array(self, tiles: list[Floats]) -> Floats:
        if self.transposed:
            array = np.empty(self._matrix_shape, np.float32)
            np.concatenate(tiles, out=array.T)
        else:
            array = tiles[0] if len(tiles) == 1 else np.concatenate(tiles, axis=None)
        if self.kernel:
            spectra = array.reshape(self._matrix_shape[0], math.prod(self.kernel), -1)
            taps = _cosine_transform(spectra, self.kernel, inverse=True).reshape(spectra.shape)
            array = np.ascontiguousarray(
                taps.transpose((2, 0, 1) if self.channels_first else (0, 2, 1))
            )
        return array.reshape(self.shape)

    @property
    def _kernel_axes(self) -> Shape:
        return (1, 2, 0) if self.channels_first else (0, 2, 1)

    @cached_property
    def _matrix_shape(self) -> Shape:
        size = sum(math.prod(tile) for tile in self.tiles)
        width = self.tiles[0][1]
        return (width, size // width) if self.transposed else (size // width, width)


@lru_cache(maxsize=4096)
def tiling_of(shape: Shape, transform: bool, transient: bool) -> Tiling:
    size = math.prod(shape)
    sides = [side for side in shape if side > 1] or [1]
    kernel = shape[2:] if transform and 1 < max(shape[2:], default=0) <= _WIDEST_KERNEL else ()
    channels_first = transient and bool(kernel)
    if kernel:
        rows = shape[channels_first]
    else:
        rows = size // sides[-1] if transient and len(shape) == 3 else sides[0]
    short, long = sorted((rows, size // rows))
    if short < SHORTEST_SIDE:
        full, rest = divmod(size, _VECTOR_WIDTH)
        return Tiling(shape, _slabs(full, _VECTOR_WIDTH) + ((1, rest),) * (rest > 0))
    if not transform:
        return Tiling(shape, ((rows, size // rows),), is_matrix=True)
    # A square matrix is turned too: the inputs of a layer are more alike than its outputs.
    return Tiling(shape, _slabs(short, long), True, kernel, channels_first, transposed=rows == long)


def _slabs(rows: int, columns: int) -> tuple[Shape, ...]:
    cuts = -(-rows // _TALLEST)
    return tuple((rows // cuts + (cut < rows % cuts), columns) for cut in range(cuts))


def _cosine_transform(values: Floats, kernel: Shape, inverse: bool) -> Floats:
    """Over the kernel's axes, which lie flattened between the first and the last axis."""
    before = len(values)
    for side in kernel:
        source = values.reshape(before, side, -1)
        values = np.zeros(source.shape, np.float32)
        mix(_cosines(side, inverse), source, values)
        before *= side
    return values


@cache
def _cosines(side: int, inverse: bool) -> Floats:
    """The orthonormal DCT-II, rounded so far that any maths library gives the same."""
    frequency, place = np.ogrid[:side, :side]
    matrix = np.cos(np.pi * frequency * (place + 0.5) / side) * np.sqrt(
        (1 + (frequency > 0)) / side
    )
    matrix = np.round(matrix * 2**24) / 2**24
    return np.ascontiguousarray(matrix.T if inverse else matrix, np.float32)
