"""The compressor on its own: `testbed.encode` and `testbed.decode`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import ValidationError

from testbed.codec import stream
from testbed.codec.base import Array, Codec, Context, StreamError
from testbed.codec.header import read_header
from testbed.codec.registry import CODECS, build
from testbed.core.delivery import Buffer
from testbed.core.errors import InputError
from testbed.core.plugins import Choice
from testbed.core.settings import explain

DEFAULT_CODEC = "nnc"
_CODEC_NOTE = "codec"


def encode(
    arrays: Mapping[str, Any],
    codec: str = DEFAULT_CODEC,
    *,
    context: Context | None = None,
    **options: Any,
) -> bytes:
    """Compresses named arrays, or tensors on the CPU, as in `encode(update, error=0.1)`.

    `context` is what the decoder will be given too. Raises InputError for a bad option or array.
    """
    return pack(arrays, {"name": codec} | options, context).to_bytes()


def decode(
    data: Buffer, codec: str | None = None, *, context: Context | None = None
) -> dict[str, Array]:
    """The arrays of a stream. Raises InputError if it is damaged.

    A stream names its codec, but one from a file or a module is loaded only if `codec` names it.
    """
    if codec is None:
        codec = notes_of(data).get(_CODEC_NOTE, DEFAULT_CODEC)
        # Listing the installed codecs takes longer than decoding a small stream.
        if codec not in CODECS.bundled and codec not in CODECS.targets():
            raise StreamError(
                f"The stream names the codec {codec!r:.80}, which is not installed. "
                "If the stream is not damaged and you trust that codec, name it."
            )
    # Views of the stream are then read-only too, and so are copied.
    read_only = memoryview(data).toreadonly()
    arrays = stream.unpack(build(_choose(codec)), read_only, context or Context()).arrays
    return {name: np.require(array, requirements=["A", "W"]) for name, array in arrays.items()}


def pack(
    arrays: Mapping[str, Any],
    written: Mapping[str, Any],
    context: Context | None = None,
    notes: Mapping[str, str] | None = None,
) -> stream.Packed:
    """A stream that names its codec, which is given as in a scenario."""
    choice = _choose({"name": DEFAULT_CODEC, **written})
    if not isinstance(arrays, Mapping) or not all(isinstance(name, str) for name in arrays):
        raise InputError("Give the arrays as a mapping from names, such as {'weight': array}.")
    named = {} if choice.name == DEFAULT_CODEC else {_CODEC_NOTE: choice.name}
    arrays = {name: _as_array(name, values) for name, values in arrays.items()}
    return stream.pack(
        build(choice), arrays, context or Context(), notes={**(notes or {}), **named}
    )


def notes_of(data: Buffer) -> dict[str, str]:
    return read_header(memoryview(data).cast("B"))[0].notes


def _choose(written: object) -> Choice[Codec]:
    try:
        return CODECS.choose(written)
    except ValidationError as error:
        raise InputError("\n".join(explain(error))) from error
    except ValueError as error:
        raise InputError(str(error)) from error


def _as_array(name: str, values: Any) -> Array:
    try:
        return np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"'{name}' cannot be made a NumPy array: {error}") from error
