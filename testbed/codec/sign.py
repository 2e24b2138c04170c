"""The baseline of one bit a value."""

import math
from collections.abc import Mapping

import numpy as np

from testbed.codec.base import Coded, Context, Floats, Shape
from testbed.codec.baseline import Baseline
from testbed.codec.bits import SHORT_BYTES, pack_bits, read_shorts, unpack_bits, write_shorts
from testbed.codec.layout import split_values


class ScaledSign(Baseline):
    """EF-SignSGD (Karimireddy et al., 2019): signs, times each array's mean magnitude."""

    seeded = False

    def compress(self, arrays: Mapping[str, Floats], context: Context) -> Coded:
        means = np.array([np.abs(array).mean(dtype=np.float64) for array in arrays.values()])
        signs = np.concatenate([array < 0 for array in arrays.values()], axis=None)
        return self._as_decoded(write_shorts(means) + pack_bits(signs), arrays, context)

    def decompress(
        self, data: memoryview, shapes: Mapping[str, Shape], context: Context
    ) -> Mapping[str, Floats]:
        means = read_shorts(data, len(shapes)).repeat([math.prod(s) for s in shapes.values()])
        negative = unpack_bits(data[SHORT_BYTES * len(shapes) :], len(means))
        return split_values(np.where(negative, -means, means), shapes)
