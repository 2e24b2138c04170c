"""`nncodec` with a step for each round.

With one step for all, it sends most of its bytes early, and little once the learning rate is low.
"""

from collections.abc import Mapping

from benchmarks.codec.peer import NNCodec
from testbed.codec.base import Codec, Coded, Context, Floats, Shape
from testbed.core.settings import Settings


class Scheduled(Codec):
    class Options(Settings):
        qps: list[int]
        """For each round's change."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._peer = NNCodec(NNCodec.Options())

    def warm_up(self) -> None:
        self._peer.warm_up()

    def encode(self, arrays: Mapping[str, Floats], context: Context) -> Coded:
        if context.base:
            # The server sends a round's change with the next round's requests.
            qp = self.options.qps[context.round - 1 - (context.client is None)]
            self._peer.options = NNCodec.Options(qp=qp)
        return self._peer.encode(arrays, context)

    def decode(
        self, data: memoryview, shapes: Mapping[str, Shape], context: Context
    ) -> Mapping[str, Floats]:
        return self._peer.decode(data, shapes, context)
