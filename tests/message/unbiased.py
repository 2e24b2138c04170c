"""An unbiased codec whose error is larger than its input."""

import numpy as np

from testbed.codec.base import Codec, Coded
from testbed.codec.layout import split_values


class RandomK(Codec):
    """Sends one value in eight, chosen at random, times eight."""

    error_feedback = False

    def encode(self, arrays, context):
        values = np.concatenate([array.ravel() for array in arrays.values()])
        seed = values.view(np.uint32).sum(dtype=np.uint32)
        data = seed.tobytes() + values[self._kept(seed, len(values), context)].tobytes()
        shapes = {name: array.shape for name, array in arrays.items()}
        return Coded(data, self.decode(memoryview(data), shapes, context))

    def decode(self, data, shapes, context):
        values = np.zeros(sum(int(np.prod(shape)) for shape in shapes.values()), np.float32)
        kept = self._kept(np.frombuffer(data[:4], np.uint32), len(values), context)
        values[kept] = np.frombuffer(data[4:], np.float32) * (len(values) / len(kept))
        return split_values(values, shapes)

    def _kept(self, seed, size, context):
        order = np.random.default_rng(seed).permutation(size)
        return order if context.kind == "model" else order[: size // 8]


NAME = f"{__file__}:RandomK"
