"""`nncodec` with a step for each round.

With one step for all, it sends most of its bytes early, and little once the learning rate is low.
"""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from benchmarks.codec.peer import NNCodec
from testbed.apps.common.federation import learning_rate
from testbed.apps.common.settings import TrainingSettings
from testbed.codec.base import Codec, Coded, Context, Floats, Shape
from testbed.core.settings import Settings
from testbed.scenario import Draft


def scheduled_peers(
    scenario: dict[str, Any], first_qps: Iterable[int]
) -> dict[int, dict[str, Any]]:
    """For each QP, a `codec` whose step falls with the learning rate. A step halves in 4 of QP."""
    settings = TrainingSettings.of(Draft(scenario, "peer", Path()).resolve().run_config)
    rates = [learning_rate(settings, 1 + done) for done in range(settings.num_server_rounds)]
    falls = [round(4 * math.log2(rate / rates[0])) for rate in rates]
    name = f"{__name__}:Scheduled"
    return {qp: {"name": name, "qps": [qp + fall for fall in falls]} for qp in first_qps}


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
