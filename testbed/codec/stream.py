"""Any arrays through any codec and back, with their names, order, shapes and types."""

import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from testbed.codec import guards
from testbed.codec.base import Array, Arrays, Codec, Context, Floats, Ranges, StreamError
from testbed.codec.header import (
    MAX_EXPANSION,
    Header,
    Way,
    deflate_header,
    prefix,
    read_header,
    size_with_prefix,
    verify,
)
from testbed.codec.layout import (
    Entry,
    build_layout,
    is_exact,
    is_float,
    layout_of,
    names_and_shapes,
    raw_bytes,
    read_layout,
    spell_types,
    write_layout,
)
from testbed.core.delivery import Buffer

_SAMPLE_BYTES = 4096


@dataclass(frozen=True)
class Packed:
    head: list[Buffer]
    """The header and the exact arrays, which must arrive."""
    body: list[Buffer]
    """The other values. Some codecs survive holes in it."""
    decoded: dict[str, Array]
    """What the receiver will hold, bit for bit."""

    @property
    def size(self) -> int:
        return sum(len(piece) for piece in (*self.head, *self.body))

    def to_bytes(self) -> bytes:
        return b"".join((*self.head, *self.body))


@dataclass(frozen=True)
class Unpacked:
    arrays: dict[str, Array]
    """Those that travelled as they are share the memory of the stream."""
    missing: dict[str, NDArray[np.bool_]] = field(default_factory=dict)
    """For each array with holes, which of its values did not arrive."""


def pack(
    codec: Codec,
    arrays: Arrays,
    context: Context | None = None,
    exact: Collection[str] | None = None,
    holes: bool = False,
    notes: Mapping[str, str] | None = None,
) -> Packed:
    """`exact` names the floats to keep lossless; by default, those that hold only whole numbers.

    With `holes` the checksum covers the header alone, so that a part of the body can be unpacked.
    """
    context, layout = context or Context(), layout_of(arrays)
    header = Header(notes=dict(notes or {}), body_is_checked=not holes)
    known = layout_of(context.base or context.like)
    if not layout or names_and_shapes(layout) != names_and_shapes(known):
        header.layout = write_layout(layout)
    elif layout != known:  # As when a server has averaged BatchNorm's counters into floats.
        header.types = spell_types(layout)
    ways, floors = bytearray(len(layout)), bytearray(len(layout))
    lossy: dict[str, Floats] = {}
    for index, (name, array) in enumerate(arrays.items()):
        if not is_float(array) or (is_exact(array) if exact is None else name in exact):
            ways[index] = Way.RAW if codec.lossless else _exact_way(array)
        elif codec.lossless:
            continue
        elif prepared := _prepare(array, _base_of(layout[index], context)):
            lossy[name], floors[index], patch = prepared
            if patch:
                header.patches[index] = patch
        else:
            ways[index] = _exact_way(array)

    def travelling(wanted: Way) -> list[Buffer]:
        return [raw_bytes(a) for a, way in zip(arrays.values(), ways, strict=True) if way == wanted]

    header.ways, header.floors = bytes(ways).rstrip(b"\0"), bytes(floors).rstrip(b"\0")
    header.inline = b"".join(travelling(Way.INLINE))
    array_bytes = sum(array.nbytes for array in arrays.values())
    deflated, raw = deflate_header(header, array_bytes), travelling(Way.RAW)
    decoded = dict(arrays)
    body = travelling(Way.BODY) if codec.lossless else []
    if lossy:
        head_bytes = size_with_prefix(deflated) + sum(map(len, raw))
        coded = codec.encode(lossy, replace(context, raw_bytes=array_bytes, head_bytes=head_bytes))
        body = [coded.data]
        if holes and coded.vital_bytes:
            data = memoryview(coded.data)
            raw, body = [*raw, data[: coded.vital_bytes]], [data[coded.vital_bytes :]]
        decoded |= _restore(coded.decoded, layout, header, context)
    start = prefix(deflated, [] if holes else raw + body, None if codec.lossless else context)
    return Packed([start, deflated, *raw], body, decoded)


def unpack(
    codec: Codec,
    data: Buffer,
    context: Context | None = None,
    body: Buffer | None = None,
    arrived: Ranges | None = None,
) -> Unpacked:
    """From a whole stream, or from its head and its `body` with the byte ranges that `arrived`."""
    context, stream = context or Context(), memoryview(data).cast("B")
    header, start = read_header(stream)
    rest = [stream[start:], b"" if body is None else body] if header.body_is_checked else []
    verify(stream[:start], rest, None if codec.lossless else context)
    try:
        layout = (
            read_layout(header.layout) if header.layout else layout_of(context.base or context.like)
        )
        if header.types:
            layout = build_layout(*names_and_shapes(layout), header.types)
        ways = header.ways.ljust(len(layout), b"\0")
        travelling: dict[int, list[Entry]] = {way: [] for way in Way}
        for entry, way in zip(layout, ways, strict=bool(layout)):
            travelling[way].append(entry)
        stop = start + sum(entry.nbytes for entry in travelling[Way.RAW])
        values = stream[stop:] if body is None else memoryview(body).cast("B")
        if codec.conceals_holes and body is not None:
            vital, values = len(stream) - stop, memoryview(b"".join((stream[stop:], values)))
            if arrived is not None:
                shifted = [(first + vital, last + vital) for first, last in arrived]
                context, arrived = replace(context, arrived=[(0, vital), *shifted]), None
        if header.layout and sum(entry.nbytes for entry in layout) > start * MAX_EXPANSION:
            raise ValueError("it claims more values than it can hold")

        arrays = {entry.name: np.zeros(entry.shape, entry.dtype) for entry in travelling[Way.ZERO]}
        arrays |= _cut(stream[start:stop], travelling[Way.RAW])
        arrays |= _cut(bytearray(header.inline), travelling[Way.INLINE])
        if codec.lossless:
            arrays |= _cut(values, travelling[Way.BODY])
        elif shapes := {entry.name: entry.shape for entry in travelling[Way.BODY]}:
            arrays |= _restore(codec.decode(values, shapes, context), layout, header, context)
    except (ValueError, TypeError, LookupError, OverflowError, msgspec.MsgspecError) as error:
        raise StreamError(f"The stream is damaged: {error}") from error
    missing = {} if arrived is None else _missing(codec, travelling[Way.BODY], arrived)
    return Unpacked({entry.name: arrays[entry.name] for entry in layout}, missing)


def _exact_way(array: Array) -> Way:
    data = raw_bytes(array)
    sample = data[:_SAMPLE_BYTES]
    if not any(sample) and not np.frombuffer(data, np.uint8).any():
        return Way.ZERO
    if len(data) <= _SAMPLE_BYTES or len(zlib.compress(sample, 1)) < 0.8 * len(sample):
        return Way.INLINE
    return Way.RAW


def _base_of(entry: Entry, context: Context) -> Array | None:
    base = context.base.get(entry.name) if context.kind == "difference" else None
    return base if base is not None and base.shape == entry.shape else None


def _prepare(array: Array, base: Array | None) -> tuple[Floats, int, guards.Patch | None] | None:
    """What the codec gets, the floor and the patch. None if there is nothing to round."""
    if not array.size:
        return None
    values, patch = array, None
    if array.dtype != np.float32 or not array.flags.c_contiguous:
        with np.errstate(over="ignore", invalid="ignore"):
            values = array.astype(np.float32, order="C")
    lowest, highest = float(values.min()), float(values.max())
    if not abs(highest - lowest) < np.inf:
        values, patch = guards.cut_out_nonfinite(array, values)
        lowest, highest = float(values.min()), float(values.max())
    if lowest == highest == 0:
        return None
    return values, guards.floor_of(values, lowest, base), patch


def _restore(
    decoded: Mapping[str, Floats], layout: list[Entry], header: Header, context: Context
) -> dict[str, Array]:
    floors = header.floors.ljust(len(layout), b"\0")
    return {
        entry.name: guards.restore(
            decoded[entry.name],
            entry.dtype,
            floors[index],
            _base_of(entry, context),
            header.patches.get(index),
        )
        for index, entry in enumerate(layout)
        if entry.name in decoded
    }


def _cut(data: Buffer, entries: list[Entry]) -> dict[str, Array]:
    arrays, start = {}, 0
    for name, dtype, shape in entries:
        arrays[name] = np.ndarray(shape, dtype, data, start)
        start += arrays[name].nbytes
    if start != len(data):
        raise ValueError(f"it holds {len(data)} bytes where {start} belong")
    return arrays


def _missing(codec: Codec, entries: list[Entry], arrived: Ranges) -> dict[str, NDArray[np.bool_]]:
    """A value has arrived if one run of touching ranges covers all its bytes."""
    runs: list[list[int]] = []
    for start, stop in arrived:
        if runs and start <= runs[-1][1]:
            runs[-1][1] = max(stop, runs[-1][1])
        else:
            runs.append([start, stop])
    starts, stops = np.array(runs, np.int64).reshape(-1, 2).T
    missing, offset = {}, 0
    for entry in entries:
        width = codec.value_bytes or entry.dtype.itemsize
        end = offset + entry.size * width
        mask = np.ones(entry.size, np.bool_)
        for start, stop in runs[stops.searchsorted(offset, "right") : starts.searchsorted(end)]:
            mask[max(0, -((offset - start) // width)) : (stop - offset) // width] = False
        if mask.any():
            missing[entry.name] = mask.reshape(entry.shape)
        offset = end
    return missing
