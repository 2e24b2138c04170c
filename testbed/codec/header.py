"""The start of every stream: version, checksum, and how each array travels.

    magic (2 bytes), version (1), CRC-32 of all that follows (4), header length (1, or 5 if it is
    long), the deflated header, arrays that travel RAW, and then the body

A release may add versions, and must go on reading all earlier ones. In version 1, the length takes
4 bytes and the header is never empty. Version 2 adds slices and rotation to `nnc`, and version 3
adds its subspaces and `Header.types`, and its CRC covers the version too.
"""

import struct
import zlib
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple

from testbed.codec.base import Context, StreamError
from testbed.codec.guards import Patch
from testbed.codec.layout import raw_bytes
from testbed.core.delivery import Buffer

MAGIC = b"\xc0\xde"
VERSION = 3
_PREFIX = struct.Struct("<2sBI")
_LONG = 255  # In place of a length, it says that four bytes follow.
_RAW_DEFLATE = -15
MAX_EXPANSION = 2**16
"""Array bytes for each byte of a stream's head. A head is padded to keep within it."""


class Way(IntEnum):
    BODY = 0
    """In the body: through the codec, or as it is if the codec is lossless."""
    ZERO = 1
    """All zero, so not sent."""
    RAW = 2
    """As it is, after the header."""
    INLINE = 3
    """As it is, inside the header and so deflated."""


class Header(msgspec.Struct, array_like=True):
    layout: bytes = b""
    """Empty if it is one that the context has."""
    ways: bytes = b""
    """A Way for each array. Zeros at the end are left out, here and in `floors`."""
    floors: bytes = b""
    inline: bytes = b""
    patches: dict[int, Patch] = {}
    notes: dict[str, str] = {}
    """For whoever packed the stream: files keep the codec's name and their metadata here."""
    body_is_checked: bool = True
    types: list[str] = []
    """Of each array, if nothing else sets the layout apart from the context's."""


def without_defaults(fields: Sequence[Any], defaults: Sequence[Any]) -> Sequence[Any]:
    """The first fields of a struct that travels as an array. Its reader fills in the rest."""
    count = len(fields)
    while count and fields[count - 1] == defaults[count - 1]:
        count -= 1
    return fields[:count]


def write_length(length: int) -> bytes:
    return bytes([length]) if length < _LONG else bytes([_LONG]) + length.to_bytes(4, "little")


def read_length(data: memoryview, start: int) -> tuple[int, int]:
    """The length, and where what it measures starts."""
    if data[start] < _LONG:
        return data[start], start + 1
    return int.from_bytes(data[start + 1 : start + 5], "little"), start + 5


def deflate_header(header: Header, array_bytes: int) -> bytes:
    if not (fields := without_defaults(astuple(header), astuple(Header()))):
        return b""
    plain = msgspec.msgpack.encode(fields)
    deflated = zlib.compress(plain, 9 if len(plain) < 2**14 else 1, _RAW_DEFLATE)
    return deflated.ljust(array_bytes // MAX_EXPANSION + 1 if header.layout else 0, b"\0")


def prefix(deflated: bytes, checked: Iterable[Buffer], context: Context | None) -> bytes:
    length = write_length(len(deflated))
    checksum = _checksum([bytes([VERSION]), length, deflated, *checked], context)
    return _PREFIX.pack(MAGIC, VERSION, checksum) + length


def size_with_prefix(deflated: bytes) -> int:
    return _PREFIX.size + len(write_length(len(deflated))) + len(deflated)


def read_header(data: memoryview) -> tuple[Header, int]:
    """The header, not yet checked, and where it ends."""
    if data[: len(MAGIC)] != MAGIC[: len(data)] or not data:
        raise StreamError("This is not a codec stream: it does not start as one.")
    if len(data) <= _PREFIX.size:
        raise StreamError("The stream is cut short. Copy it again.")
    _, version, _ = _PREFIX.unpack_from(data)
    if not 1 <= version <= VERSION:
        raise StreamError(
            f"The stream has format version {version}, and this release reads up to {VERSION}. "
            "It is damaged, or it needs a newer testbed."
        )
    length, start = read_length(data, _PREFIX.size)
    if version == 1:
        start = _PREFIX.size + 4
        length = int.from_bytes(data[_PREFIX.size : start], "little")
    if not length:
        return Header(), start
    try:
        plain = zlib.decompress(data[start : start + length], _RAW_DEFLATE)
        return msgspec.msgpack.decode(plain, type=Header), start + length
    except (zlib.error, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise StreamError(
            "The stream is damaged or cut short: its header is unreadable."
        ) from error


def verify(head: memoryview, checked_body: Iterable[Buffer], context: Context | None) -> None:
    _, version, expected = _PREFIX.unpack_from(head)
    checked_version = bytes([version]) if version >= 3 else b""
    if _checksum([checked_version, head[_PREFIX.size :], *checked_body], context) != expected:
        raise StreamError(
            "The stream fails its checksum: it is damaged or cut short, "
            "or it was coded against another base or history, or with another seed."
        )


def _checksum(pieces: Iterable[Buffer], context: Context | None) -> int:
    checksum = zlib.crc32(_fingerprint(context)) if context else 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return checksum


def _fingerprint(context: Context) -> bytes:
    """A sum of each shared array's words: ten times as fast as their CRC, and enough to differ."""
    sums = [
        np.frombuffer(raw_bytes(array), "<u4", array.nbytes // 4).sum(dtype=np.uint32)
        for arrays in (context.base, *context.history)
        for array in arrays.values()
    ]
    return np.array(sums, "<u4").tobytes() + (b"%d" % context.seed if context.seed else b"")
