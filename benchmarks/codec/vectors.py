"""A baseline for the matrices alone, with vectors at 8 bits.

BatchNorm's statistics are few, and a model suffers if they are thinned out like weights.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from testbed.codec.base import Coded, Context, Floats, Shape
from testbed.codec.baseline import Baseline
from testbed.codec.layout import split_values
from testbed.codec.registry import CODECS, build
from testbed.core.settings import Settings


class SparedVectors(Baseline):
    class Options(Settings):
        codec: dict[str, Any]
        """One with error feedback."""

    seeded = False

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._codec = build(CODECS.choose(options.codec))

    def compress(self, arrays: Mapping[str, Floats], context: Context) -> Coded:
        vectors = [array.reshape(-1) for array in arrays.values() if array.ndim < 2]
        steps = np.array([np.abs(vector).max() / 127 for vector in vectors], np.float32)
        levels = [np.rint(v / step).astype(np.int8) for v, step in zip(vectors, steps, strict=True)]
        rest = self._codec.encode({n: a for n, a in arrays.items() if a.ndim > 1}, context)
        data = b"".join([steps.tobytes(), *(each.tobytes() for each in levels), rest.data])
        return self._as_decoded(data, arrays, context)

    def decompress(
        self, data: memoryview, shapes: Mapping[str, Shape], context: Context
    ) -> Mapping[str, Floats]:
        vectors = {name: shape for name, shape in shapes.items() if len(shape) < 2}
        sizes = [math.prod(shape) for shape in vectors.values()]
        steps = np.frombuffer(data, np.float32, len(sizes))
        levels = np.frombuffer(data, np.int8, sum(sizes), steps.nbytes)
        matrices = {name: shape for name, shape in shapes.items() if name not in vectors}
        rest = self._codec.decode(data[steps.nbytes + levels.nbytes :], matrices, context)
        return {**split_values(levels * np.repeat(steps, sizes), vectors), **rest}
