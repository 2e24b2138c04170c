"""What the codecs from the literature have in common."""

from abc import abstractmethod
from collections.abc import Mapping

import numpy as np

from testbed.codec.base import Array, Codec, Coded, Context, Floats, Shape
from testbed.codec.layout import split_values

_LARGEST = float(np.finfo(np.float32).max)


class Baseline(Codec):
    """A code for updates. A whole model is sent as it is, since such a code would leave none."""

    def encode(self, arrays: Mapping[str, Floats], context: Context) -> Coded:
        if context.kind == "model":
            return Coded(b"".join(a.astype("<f4").tobytes() for a in arrays.values()), arrays)
        return self.compress(arrays, context)

    def decode(
        self, data: memoryview, shapes: Mapping[str, Shape], context: Context
    ) -> Mapping[str, Floats]:
        if context.kind == "model":
            return split_values(np.frombuffer(data, "<f4").astype(np.float32), shapes)
        return self.decompress(data, shapes, context)

    @abstractmethod
    def compress(self, arrays: Mapping[str, Floats], context: Context) -> Coded: ...

    @abstractmethod
    def decompress(
        self, data: memoryview, shapes: Mapping[str, Shape], context: Context
    ) -> Mapping[str, Floats]: ...

    def _as_decoded(
        self, data: bytes, arrays: Mapping[str, Floats], context: Context, vital_bytes: int = 0
    ) -> Coded:
        shapes = {name: array.shape for name, array in arrays.items()}
        return Coded(data, self.decompress(memoryview(data), shapes, context), vital_bytes)


def as_floats(values: Array) -> Floats:
    """Within the range of float32."""
    return np.asarray(np.clip(values, -_LARGEST, _LARGEST), np.float32)
