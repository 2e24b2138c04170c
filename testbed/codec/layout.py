"""Names, shapes and types of arrays, and which arrays must arrive exactly."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np

from testbed.codec.base import Array, Arrays, Shape, StreamError
from testbed.core.errors import InputError

_GLANCE = 16  # So many values nearly always show that an array holds fractions.


class Entry(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


def is_float(array: Array) -> bool:
    """Whether the type is one that a codec may round: float16, bfloat16, float32 or float64."""
    return array.dtype.char in "efd" or (array.dtype.kind == "V" and array.dtype.name == "bfloat16")


def is_exact(array: Array) -> bool:
    """Whether it must arrive unchanged: all but floats, and floats that hold only whole numbers."""
    if not is_float(array):
        return True
    if array.size and float(array.flat[0]) % 1 > 0:
        return False
    return _is_whole(array.flat[:_GLANCE]) and _is_whole(array)


def _is_whole(values: Array) -> bool:
    with np.errstate(invalid="ignore"):
        return not (np.floor(values) < values).any()


def raw_bytes(array: Array) -> memoryview:
    """The values in C order, without a copy if they already lie so."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def split_values(values: Array, shapes: Mapping[str, Shape]) -> dict[str, Array]:
    """Views of a flat array, one after the other, in the given shapes."""
    arrays, start = {}, 0
    for name, shape in shapes.items():
        stop = start + math.prod(shape)
        arrays[name] = values[start:stop].reshape(shape)
        start = stop
    if start != len(values):
        raise StreamError(f"The stream holds {len(values)} values where {start} belong.")
    return arrays


def layout_of(arrays: Arrays) -> list[Entry]:
    return [Entry(name, array.dtype, array.shape) for name, array in arrays.items()]


def write_layout(layout: list[Entry]) -> bytes:
    """Column by column, which deflates best."""
    names, shapes = names_and_shapes(layout)
    return msgspec.msgpack.encode((names, spell_types(layout), shapes))


def names_and_shapes(layout: list[Entry]) -> tuple[list[str], list[Shape]]:
    return [entry.name for entry in layout], [entry.shape for entry in layout]


def spell_types(layout: list[Entry]) -> list[str]:
    types = {entry.dtype: entry.name for entry in layout}
    spellings = {dtype: _spell(dtype, name) for dtype, name in types.items()}
    return [spellings[entry.dtype] for entry in layout]


def read_layout(data: bytes) -> list[Entry]:
    names, spellings, shapes = msgspec.msgpack.decode(
        data, type=tuple[list[str], list[str], list[tuple[int, ...]]]
    )
    return build_layout(names, shapes, spellings)


def build_layout(names: list[str], shapes: list[Shape], spellings: list[str]) -> list[Entry]:
    types = {spelling: dtype_of(spelling) for spelling in set(spellings)}
    if any(dtype.hasobject for dtype in types.values()) or any(min(s) < 0 for s in shapes if s):
        raise ValueError("an impossible type or shape")
    return [Entry(n, types[t], s) for n, t, s in zip(names, spellings, shapes, strict=True)]


def dtype_of(spelling: str) -> np.dtype[Any]:
    if spelling[:1].isalpha():
        import ml_dtypes  # noqa: F401 (it is slow to load, and teaches NumPy its types' names)
    return np.dtype(spelling)


def _spell(dtype: np.dtype[Any], name: str) -> str:
    if dtype.hasobject or dtype.names:
        raise InputError(f"Array '{name}' holds objects or records. Use an array of numbers.")
    # NumPy knows the types of ml_dtypes, such as bfloat16, only by name.
    return dtype.name if dtype.type.__module__ == "ml_dtypes" else dtype.str
