"""Our compressor: transforms, trellis-coded quantisation and context-adaptive arithmetic coding.

Start reading at `encoder.py`. Importing this package loads no numba, so that validation is quick.
"""

import fcntl
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from testbed.codec.base import Codec, Coded, Context, Floats, Shape
from testbed.codec.nnc.options import NncOptions


class Nnc(Codec):
    """NNCodec's tools and a transform stage, under an error or a byte budget."""

    Options = NncOptions
    options: NncOptions
    meets_ratio = True
    seeded = False

    @property
    def history_depth(self) -> int:
        return 4 if self.options.hdsp else 2 * (self.options.tca or self.options.has_subspaces)

    def warm_up(self) -> None:
        kernels = np.outer(np.arange(8), np.arange(72)).reshape(8, 8, 3, 3).astype(np.float32)
        plain = Nnc(NncOptions())
        # Of many processes that start cold, one compiles and the others load its cache.
        with Path(__file__).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for context in (Context(), Context(history=[{"": kernels}])):
                coded = plain.encode({"": kernels}, context)
                plain.decode(memoryview(coded.data), {"": kernels.shape}, context)

    def encode(self, arrays: Mapping[str, Floats], context: Context) -> Coded:
        from testbed.codec.nnc.encoder import encode

        return encode(arrays, self.options, context)

    def decode(
        self, data: memoryview, shapes: Mapping[str, Shape], context: Context
    ) -> Mapping[str, Floats]:
        from testbed.codec.nnc.decoder import decode

        return decode(data, shapes, context)
