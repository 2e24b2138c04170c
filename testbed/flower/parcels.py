"""Flower's records as the message layer's parcels, and back."""

import io
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

import msgspec
import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from flwr.common import MessageTypeLegacy
from numpy.lib import format as npy
from numpy.typing import NDArray

from testbed.message.parcel import Parcel

_NPY_LENGTH_FIELD = slice(8, 10)  # Of the header, which follows it.
_CACHED_HEADERS = 4096
_CLIPPING_NORM = "clipping_norm"  # Where Flower's clipping mods read their bound.

Arrays = Mapping[str, NDArray[Any]]


class _Form(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """What Flower's Array holds beyond its values. None stands for the values' own."""

    stype: str = "numpy.ndarray"
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    fortran_order: bool = False
    opaque: bool = False
    """The bytes are no plain numbers, so they travel as they are."""


class _Arrays(msgspec.Struct, array_like=True, tag=0):
    usual: _Form
    unusual: dict[str, _Form]


class _Metrics(msgspec.Struct, array_like=True, tag=1):
    values: dict[str, Any]


class _Config(msgspec.Struct, array_like=True, tag=2):
    values: dict[str, Any]


def _as_builtin(value: object) -> object:
    """Flower admits subclasses of its scalar types, such as NumPy's float64."""
    kinds: tuple[type[Any], ...] = (float, int, str, bytes)
    return next(kind(value) for kind in kinds if isinstance(value, kind))


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_as_builtin)
_DECODER = msgspec.msgpack.Decoder(dict[str, _Arrays | _Metrics | _Config])


class Splitter:
    """Takes arrays out of records, without a copy. The same bytes give the same array object."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[bytes, NDArray[Any], bool, bool]] = {}

    def split(self, content: RecordDict) -> tuple[bytes, dict[str, Arrays]]:
        """A description of all that is no array, and the arrays of each record."""
        described: dict[str, _Arrays | _Metrics | _Config] = {}
        records: dict[str, Arrays] = {}
        for name, record in content.items():
            if isinstance(record, ArrayRecord):
                described[name], records[name] = self._split_arrays(record)
            else:
                kind = _Metrics if isinstance(record, MetricRecord) else _Config
                described[name] = kind(dict(record.items()))
        return _ENCODER.encode(described), records

    def _split_arrays(self, record: ArrayRecord) -> tuple[_Arrays, Arrays]:
        arrays, forms = {}, {}
        for name, array in record.items():
            if id(array.data) not in self._seen:  # Holding the bytes keeps their id theirs.
                self._seen[id(array.data)] = (array.data, *_view(array.data))
            _, values, fortran_order, opaque = self._seen[id(array.data)]
            dtype = None if array.dtype == _name_of(values.dtype) else array.dtype
            shape = None if array.dtype and array.shape == values.shape else tuple(array.shape)
            arrays[name] = values
            forms[name] = _Form(array.stype, dtype, shape, fortran_order, opaque)
        usual = next(iter(forms.values()), _Form())
        unusual = {name: form for name, form in forms.items() if form != usual}
        return _Arrays(usual, unusual), arrays


def split(content: RecordDict) -> tuple[bytes, dict[str, Arrays]]:
    return Splitter().split(content)


def request_parcel(
    content: RecordDict, message_type: str, header: bytes, records: Mapping[str, Arrays]
) -> Parcel:
    """With what the message layer must know of a request beside its arrays."""
    norms = (
        config.get(_CLIPPING_NORM)
        for config in content.values()
        if isinstance(config, ConfigRecord)
    )
    norm = next((float(norm) for norm in norms if isinstance(norm, int | float)), None)
    return Parcel(header, records, norm, message_type == MessageTypeLegacy.GET_PARAMETERS)


def join(description: bytes, records: Mapping[str, Arrays]) -> RecordDict:
    """The inverse of `split`. The result shares no memory with the arrays."""
    content = RecordDict()
    for name, described in _DECODER.decode(description).items():
        if isinstance(described, _Arrays):
            record = content[name] = ArrayRecord()
            for key, values in records.get(name, {}).items():
                record[key] = _to_array(values, described.unusual.get(key, described.usual))
        elif isinstance(described, _Metrics):
            content[name] = MetricRecord(described.values)
        else:
            content[name] = ConfigRecord(described.values)
    return content


def values_of(record: ArrayRecord) -> dict[str, NDArray[Any]]:
    """Read-only views of a record's arrays. What is no plain numbers comes as bytes."""
    return {name: _view(array.data)[0] for name, array in record.items()}


def _view(data: bytes) -> tuple[NDArray[Any], bool, bool]:
    """The values in row-major order; whether they were stored otherwise; whether opaque."""
    with suppress(ValueError):  # Raised for all that is no NumPy file.
        start = _NPY_LENGTH_FIELD.stop + int.from_bytes(data[_NPY_LENGTH_FIELD], "little")
        shape, fortran_order, dtype = _read_header(bytes(data[:start]))
        if dtype.kind in "biuf" and dtype.isnative and dtype.itemsize <= 8:
            order: Literal["C", "F"] = "F" if fortran_order else "C"
            values = np.frombuffer(data, dtype, offset=start).reshape(shape, order=order)
            return np.asarray(values, order="C"), fortran_order, False
    return np.frombuffer(data, np.uint8), False, True


def _to_array(values: NDArray[Any], form: _Form) -> Array:
    header = b"" if form.opaque else _write_header(values.shape, form.fortran_order, values.dtype)
    body = (values.T if form.fortran_order else values).ravel().data
    # Array's constructor spends longer on guessing its overload than this does on a small tensor.
    array = Array.__new__(Array)
    vars(array).update(
        dtype=_name_of(values.dtype) if form.dtype is None else form.dtype,
        shape=values.shape if form.shape is None else form.shape,
        stype=form.stype,
        data=b"".join((header, body)),
    )
    return array


@lru_cache
def _name_of(dtype: np.dtype[Any]) -> str:
    return str(dtype)


@lru_cache(_CACHED_HEADERS)
def _read_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    file = io.BytesIO(header)
    if npy.read_magic(file) != (1, 0):
        raise ValueError("Later versions are for structured types alone.")
    return npy.read_array_header_1_0(file)


@lru_cache(_CACHED_HEADERS)
def _write_header(shape: tuple[int, ...], fortran_order: bool, dtype: np.dtype[Any]) -> bytes:
    header = io.BytesIO()
    fields = {"descr": npy.dtype_to_descr(dtype), "fortran_order": fortran_order, "shape": shape}
    npy.write_array_header_1_0(header, fields)
    return header.getvalue()
