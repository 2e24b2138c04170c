"""Codecs that store every value in its place, and so survive holes."""

from collections.abc import Mapping

import numpy as np

from testbed.codec.base import Codec, Coded, Context, Floats, Shape
from testbed.codec.layout import split_values


class _FixedWidth(Codec):
    seeded = False
    stored: np.dtype[np.floating]

    def encode(self, arrays: Mapping[str, Floats], context: Context) -> Coded:
        largest = np.finfo(self.stored).max
        data = b"".join(
            np.clip(array, -largest, largest).astype(self.stored).tobytes()
            for array in arrays.values()
        )
        shapes = {name: array.shape for name, array in arrays.items()}
        return Coded(data, self.decode(memoryview(data), shapes, context))

    def decode(
        self, data: memoryview, shapes: Mapping[str, Shape], context: Context
    ) -> Mapping[str, Floats]:
        return split_values(np.frombuffer(data, self.stored).astype(np.float32), shapes)


class NoCodec(_FixedWidth):
    """Sends arrays as they are."""

    lossless = True
    stored = np.dtype("<f4")


class HalfPrecision(_FixedWidth):
    """Rounds each value to float16."""

    value_bytes = 2
    stored = np.dtype("<f2")
