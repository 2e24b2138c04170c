"""The `nncodec` package as an outside codec: `codec: benchmarks.codec.peer:NNCodec`.

Install it with `pip install --no-deps nncodec==2.1.3`.

Its temporal contexts come from the sender's own earlier differences, so unlike other codecs it
keeps state. Each difference must therefore arrive, and in order: use it on a link that loses no
message, and on the virtual clock with one worker.
"""

import copy
import secrets
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock

import numpy as np
from pydantic import Field

from testbed.codec.base import Codec, Coded, Context, Floats, Shape, StreamError
from testbed.core.settings import Settings

_WHOLE_MODEL_QP = -38
_SENDER_BYTES = 3


@cache
def library() -> ModuleType:
    # These import wandb, torchvision and cv2, and take no part in coding a mapping of arrays.
    for module in ("tensorflow_model", "pytorch_model", "use_case_init"):
        sys.modules[f"nncodec.framework.{module}"] = MagicMock()
    from nncodec import nnc

    return nnc


def _empty_history() -> dict[str, Any]:
    """The arguments in which `nncodec` keeps a sender's past, for `tca` and for `hdsp`."""
    library()
    from nncodec.nnc_core.hdsp.hdsp_tool import HdspTool

    last = {"parameters": {}, "parameter_id": {}, "put_node_depth": {}, "device_id": 0}
    return {"approx_param_base": last, "hdsp_tool": HdspTool(True)}


class NNCodec(Codec):
    """With the settings that give it its fewest bytes for an error."""

    class Options(Settings):
        qp: int = -32
        """The step size."""
        nonweight_qp: int | None = None
        """The step size for vectors. By default `qp`."""
        opt_qp: bool = False
        """Finer steps for smaller layers."""
        use_dq: bool = True
        """Trellis-coded quantisation."""
        lambda_scale: float = Field(0.75, ge=0)
        """The weight of bits against error."""
        tca: bool = True
        """Temporal contexts, in each message that they make smaller."""

    seeded = False

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._histories: defaultdict[object, dict[str, Any]] = defaultdict(_empty_history)
        self._counts: Counter[bytes] = Counter()
        self._latest: dict[bytes, tuple[bytes, Mapping[str, Floats]]] = {}
        """By sender. The clients of one worker all decode the server's message."""

    def warm_up(self) -> None:
        library()

    def compress(self, arrays: Mapping[str, Floats], **changes: Any) -> bytes:
        settings = self.options.written() | changes
        settings.setdefault("nonweight_qp", settings["qp"])
        stream = library().compress(
            # The stream around it carries the names, so it is not charged for them.
            {str(index): np.atleast_1d(array) for index, array in enumerate(arrays.values())},
            bitstream_path=None,
            return_bitstream=True,
            qp_density=2,
            param_opt=True,
            row_skipping=True,
            **settings,
        )
        return bytes(stream)

    def encode(self, arrays: Mapping[str, Floats], context: Context) -> Coded:
        shapes = {name: array.shape for name, array in arrays.items()}
        if context.base:
            token = np.frombuffer(secrets.token_bytes(_SENDER_BYTES), np.uint8)
            sender = context.memory.setdefault("sender", token).tobytes()
            history = self._histories[sender, *shapes.items()]
            streams = (
                self.compress(arrays, compress_differences=True, tca=tca, **copy.deepcopy(history))
                for tca in sorted({False, self.options.tca})
            )
            data = self._next_label(sender) + min(streams, key=len)
        elif context.kind == "model":
            data = self.compress(arrays, qp=min(self.options.qp, _WHOLE_MODEL_QP), nonweight_qp=-75)
        else:
            data = self.compress(arrays)
        # Decoding is also what advances a history, so the two ends cannot advance it differently.
        return Coded(data, self.decode(memoryview(data), shapes, context))

    def decode(
        self, data: memoryview, shapes: Mapping[str, Shape], context: Context
    ) -> Mapping[str, Floats]:
        if not context.base:
            return self._decompress(data, shapes, {})
        sender = bytes(data[:_SENDER_BYTES])
        if self._latest.get(sender, [b""])[0] != data:
            label = self._next_label(sender)
            if data[: len(label)] != label:
                raise StreamError("nncodec missed a message, which its temporal contexts need.")
            self._counts[sender] += 1
            history = self._histories[sender, *shapes.items()]
            self._latest[sender] = (
                bytes(data),
                self._decompress(data[len(label) :], shapes, history),
            )
        return self._latest[sender][1]

    def _decompress(
        self, data: memoryview, shapes: Mapping[str, Shape], history: dict[str, Any]
    ) -> Mapping[str, Floats]:
        # It advances the history of `hdsp` only if it is asked for the stream's syntax too.
        arrays, _ = library().decompress(
            bytearray(data), update_base_param=True, return_hls=True, **history
        )
        # A difference leaves out the arrays that were rounded to zero.
        return {
            name: np.asarray(arrays.get(str(index), np.zeros(shape)), np.float32).reshape(shape)
            for index, (name, shape) in enumerate(shapes.items())
        }

    def _next_label(self, sender: bytes) -> bytes:
        return sender + bytes([self._counts[sender] % 256])
